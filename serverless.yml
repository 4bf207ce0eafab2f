service: meshwarden

plugins:
  - ./lib/tooling/bundle.js
  - serverless-offline

provider:
  name: aws
  runtime: nodejs24.x
  architecture: arm64
  region: ${opt:region, env:AWS_REGION, 'us-east-1'}
  logRetentionInDays: 90
  versionFunctions: false
  environment:
    VAULT_ADDR: ${env:VAULT_ADDR, ''}
    VAULT_NAMESPACE: ${env:VAULT_NAMESPACE, ''}
    # PEM, if Vault's certificate is not publicly trusted.
    MESHWARDEN_VAULT_CA: ${env:MESHWARDEN_VAULT_CA, ''}
    MESHWARDEN_FINALIZER_LIMIT: ${env:MESHWARDEN_FINALIZER_LIMIT, '1h'}
    MESHWARDEN_FUNCTION_PREFIX: ${self:custom.prefix}

package:
  individually: true
  excludeDevDependencies: false
  patterns: ["!**"]

functions:
  admission:
    handler: dist/admission/index.handler
    package: { patterns: [dist/admission/**] }
    role: AdmissionRole
    memorySize: 1024
    timeout: 6
    events:
      - httpApi: "POST /admission/{cluster}/{token}"

  audit:
    handler: dist/audit/index.handler
    package: { patterns: [dist/audit/**] }
    role: AuditRole
    memorySize: 512
    timeout: 6
    events:
      - httpApi: "POST /audit/{cluster}"

  nebula:
    handler: dist/nebula/index.handler
    package: { patterns: [dist/nebula/**] }
    role: NebulaRole
    memorySize: 1024
    timeout: 55
    # The next sweep is the retry.
    maximumRetryAttempts: 0
    events:
      - schedule: ${self:custom.schedule}

  wireguard:
    handler: dist/wireguard/index.handler
    package: { patterns: [dist/wireguard/**] }
    role: WireguardRole
    memorySize: 1024
    timeout: 55
    # The next sweep is the retry.
    maximumRetryAttempts: 0
    events:
      - schedule: ${self:custom.schedule}

  teleport:
    handler: dist/teleport/index.handler
    package: { patterns: [dist/teleport/**] }
    role: TeleportRole
    memorySize: 1024
    timeout: 55
    # The next sweep is the retry.
    maximumRetryAttempts: 0
    events:
      - schedule: ${self:custom.schedule}

custom:
  prefix: ${self:service}-${sls:stage}-
  schedule: ${env:MESHWARDEN_SCHEDULE, 'rate(1 minute)'}
  serverless-offline:
    host: 127.0.0.1
  functionArn: arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${self:custom.prefix}
  logArn: arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/lambda/${self:custom.prefix}
  # IAM names are global, and Vault knows a function by its role's name.
  rolePrefix: ${self:custom.prefix}${aws:region}-
  trustLambda:
    Version: "2012-10-17"
    Statement:
      - { Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: "sts:AssumeRole" }

resources:
  Resources:
    AdmissionRole:
      Type: AWS::IAM::Role
      Properties:
        RoleName: ${self:custom.rolePrefix}admission
        AssumeRolePolicyDocument: ${self:custom.trustLambda}
        Policies:
          - PolicyName: admission
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                  Resource: { "Fn::Sub": "${self:custom.logArn}admission:*" }
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource:
                    - { "Fn::Sub": "${self:custom.functionArn}nebula" }
                    - { "Fn::Sub": "${self:custom.functionArn}wireguard" }
                    - { "Fn::Sub": "${self:custom.functionArn}teleport" }
    AuditRole:
      Type: AWS::IAM::Role
      Properties:
        RoleName: ${self:custom.rolePrefix}audit
        AssumeRolePolicyDocument: ${self:custom.trustLambda}
        Policies:
          - PolicyName: audit
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                  Resource: { "Fn::Sub": "${self:custom.logArn}audit:*" }
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource:
                    - { "Fn::Sub": "${self:custom.functionArn}nebula" }
                    - { "Fn::Sub": "${self:custom.functionArn}wireguard" }
                    - { "Fn::Sub": "${self:custom.functionArn}teleport" }
    NebulaRole:
      Type: AWS::IAM::Role
      Properties:
        RoleName: ${self:custom.rolePrefix}nebula
        AssumeRolePolicyDocument: ${self:custom.trustLambda}
        Policies:
          - PolicyName: nebula
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                  Resource: { "Fn::Sub": "${self:custom.logArn}nebula:*" }
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource:
                    - { "Fn::Sub": "${self:custom.functionArn}nebula" }
    WireguardRole:
      Type: AWS::IAM::Role
      Properties:
        RoleName: ${self:custom.rolePrefix}wireguard
        AssumeRolePolicyDocument: ${self:custom.trustLambda}
        Policies:
          - PolicyName: wireguard
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                  Resource: { "Fn::Sub": "${self:custom.logArn}wireguard:*" }
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource:
                    - { "Fn::Sub": "${self:custom.functionArn}wireguard" }
    TeleportRole:
      Type: AWS::IAM::Role
      Properties:
        RoleName: ${self:custom.rolePrefix}teleport
        AssumeRolePolicyDocument: ${self:custom.trustLambda}
        Policies:
          - PolicyName: teleport
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                  Resource: { "Fn::Sub": "${self:custom.logArn}teleport:*" }
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource:
                    - { "Fn::Sub": "${self:custom.functionArn}teleport" }
  Outputs:
    RolePrefix:
      Description: The value for --aws-role-prefix of meshwarden connect
      Value: { "Fn::Sub": "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${self:custom.rolePrefix}" }
