// The Serverless Framework plugin that turns `custom` of serverless.yml into a role and alarms for each function.

/**
 * @typedef {{ events: object[], role?: string, destinations?: object }} Lambda
 * @typedef {{ only?: string, MetricName: string, AlarmDescription: string } & Record<string, unknown>} Alarm
 * @typedef {object} Custom
 * @property {string} prefix
 * @property {string} rolePrefix
 * @property {string} metrics
 * @property {Record<string, string[] | undefined>} hints
 * @property {Record<string, Alarm>} alarms
 * @property {Record<string, string | number>} settings
 * @typedef {object} Service
 * @property {Custom} custom
 * @property {Record<string, Lambda>} functions
 * @property {{ vpc?: object }} provider
 * @property {{ Resources?: Record<string, object> }} resources
 */

const ARN = "arn:${AWS::Partition}:";
const HERE = ":${AWS::Region}:${AWS::AccountId}:";
const NETWORK_ACTIONS = [
  "CreateNetworkInterface",
  "DeleteNetworkInterface",
  "DescribeNetworkInterfaces",
  "DescribeSubnets",
  "AssignPrivateIpAddresses",
  "UnassignPrivateIpAddresses",
].map((action) => `ec2:${action}`);

/** @param {string} name */
const titled = (name) => name.charAt(0).toUpperCase() + name.slice(1);
/** @param {unknown} list */
const itemsOf = (list) =>
  String(list)
    .split(/[\s,]+/)
    .filter(Boolean);
/** @param {string[]} Action @param {unknown} Resource */
const allow = (Action, Resource) => ({ Effect: "Allow", Action, Resource });
/** @param {object[]} Statement */
const policy = (Statement) => ({ Version: "2012-10-17", Statement });

/** @param {Service} service */
function expand({ custom, functions, provider, resources }) {
  const [subnetIds, securityGroupIds] = [
    itemsOf(custom.settings.subnets),
    itemsOf(custom.settings.securityGroups),
  ];
  const onFailure = String(custom.settings.failureDestination).trim();
  if ((subnetIds.length === 0) !== (securityGroupIds.length === 0))
    throw new Error("MESHWARDEN_SUBNETS and MESHWARDEN_SECURITY_GROUPS go together: set both");
  if (onFailure && !/^arn:[\w-]+:(sqs|sns):/.test(onFailure))
    throw new Error("MESHWARDEN_FAILURE_DESTINATION: give the ARN of an SQS queue or an SNS topic");
  if (subnetIds.length > 0) provider.vpc = { subnetIds, securityGroupIds };

  const made = (resources.Resources ??= {});
  for (const [name, lambda] of Object.entries(functions)) {
    const isWorker = lambda.events.some((event) => "schedule" in event);
    const destination = isWorker ? onFailure : "";
    if (destination) lambda.destinations = { onFailure: destination };
    lambda.role = `${titled(name)}Role`;
    made[lambda.role] = roleOf(name, custom, destination, subnetIds.length > 0);
    for (const [label, { only = name, ...alarm }] of Object.entries(isWorker ? custom.alarms : {})) {
      if (only === name) made[`${titled(name)}${label}Alarm`] = alarmOf(name, label, alarm, custom);
    }
  }
}

/** @param {string} name @param {Custom} custom @param {string} destination @param {boolean} inVpc */
function roleOf(name, { prefix, rolePrefix, hints }, destination, inVpc) {
  const woken = (hints[name] ?? []).map((other) => ({
    "Fn::Sub": `${ARN}lambda${HERE}function:${prefix}${other}`,
  }));
  // Lambda itself needs these rights. The function's code does not.
  const fromCode = { Null: { "lambda:SourceFunctionArn": "false" } };
  const statements = [
    allow(["logs:CreateLogStream", "logs:PutLogEvents"], {
      "Fn::Sub": `${ARN}logs${HERE}log-group:/aws/lambda/${prefix}${name}:*`,
    }),
    ...(woken.length > 0 ? [allow(["lambda:InvokeFunction"], woken)] : []),
    ...(destination
      ? [allow([destination.includes(":sqs:") ? "sqs:SendMessage" : "sns:Publish"], destination)]
      : []),
    ...(inVpc
      ? [allow(NETWORK_ACTIONS, "*"), { ...allow(NETWORK_ACTIONS, "*"), Effect: "Deny", Condition: fromCode }]
      : []),
  ];
  return {
    Type: "AWS::IAM::Role",
    Properties: {
      RoleName: rolePrefix + name,
      AssumeRolePolicyDocument: policy([
        { Effect: "Allow", Principal: { Service: "lambda.amazonaws.com" }, Action: "sts:AssumeRole" },
      ]),
      Policies: [{ PolicyName: name, PolicyDocument: policy(statements) }],
    },
  };
}

/** @param {string} name @param {string} label @param {object} alarm @param {Custom} custom */
function alarmOf(name, label, alarm, { prefix, metrics, settings }) {
  const topics = itemsOf(settings.alarmTopic);
  return {
    Type: "AWS::CloudWatch::Alarm",
    Properties: {
      AlarmName: `${prefix}${name}-${label}`,
      Namespace: metrics,
      Dimensions: [{ Name: "function", Value: name }],
      Period: Number(settings.alarmPeriod),
      TreatMissingData: "notBreaching",
      AlarmActions: topics,
      OKActions: topics,
      ...alarm,
    },
  };
}

export default class StackPlugin {
  /** @param {{ service: Service }} serverless */
  constructor(serverless) {
    this.hooks = { initialize: () => expand(serverless.service) };
  }
}
