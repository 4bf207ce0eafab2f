// Importing these two by name lets the bundler drop the rest of the SDK, which a dynamic import would keep.
export { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
