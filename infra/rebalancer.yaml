AWSTemplateFormatVersion: "2010-09-09"
Description: Layover's rebalancer, with its schedule and the topic that wakes it.

# ARNs are spelled out because MiniStack forgets attributes when it updates a nested stack.

Metadata:
  cfn-lint: {config: {ignore_checks: [W3002]}} # sam packages the local code path

Parameters:
  QueueArns: {Type: String}
  KmsKeys: {Type: String}
  AlarmTopic: {Type: String, Description: Empty for no alarm.}
  Stack: {Type: String}
  Table: {Type: String}
  LogGroup: {Type: String}
  Architecture: {Type: String}
  MemorySize: {Type: Number}

Conditions:
  Monitored: !Not [!Equals [!Ref AlarmTopic, ""]]
  HasKeys: !Not [!Equals [!Ref KmsKeys, ""]]

Outputs:
  WakeTopic:
    Value: !Ref WakeTopic

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: rebalance
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - sqs:GetQueueUrl
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                  - sqs:ChangeMessageVisibility*
                  - sqs:SendMessage*
                  - sqs:DeleteMessage*
                Resource: !Split [",", !Ref QueueArns]
              - Effect: Allow
                Action: [sqs:SendMessage*, sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:GetQueueAttributes]
                Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${Stack}-rebalancer-ticks
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Table}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [r/*]
              - Effect: Allow
                Action: cloudwatch:GetMetricData
                Resource: "*" # the action takes no resource
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${LogGroup}:*
              - !If
                - HasKeys
                - Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Split [",", !Ref KmsKeys]
                  Condition:
                    StringLike:
                      kms:ViaService: sqs.*
                - !Ref AWS::NoValue

  Rebalancer:
    Type: AWS::Lambda::Function
    Metadata: {BuildMethod: makefile, ContextPath: ., WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${Stack}-rebalancer
      Code: ../functions/rebalancer
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: 900
      Role: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${Role}
      LoggingConfig: {LogGroup: !Ref LogGroup}
      Environment:
        Variables:
          LAYOVER_STACK: !Ref Stack
          LAYOVER_TABLE: !Ref Table
          LAYOVER_TICK_QUEUE: !Ref TickQueue

  # The next tick does whatever a retry would.
  NoRetries:
    Type: AWS::Lambda::EventInvokeConfig
    Properties:
      FunctionName: !Ref Rebalancer
      Qualifier: $LATEST
      MaximumRetryAttempts: 0
      MaximumEventAgeInSeconds: 60

  Minute:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: rebalancer
          Arn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${Rebalancer}

  MinutePermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Rebalancer
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${Minute}

  # A schedule fires once a minute at most. Delayed messages here make the samples in between.
  TickQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Sub ${Stack}-rebalancer-ticks
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 120
      VisibilityTimeout: 900

  TickMapping:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: TickQueue
    Properties:
      EventSourceArn: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${Stack}-rebalancer-ticks
      FunctionName: !Ref Rebalancer
      BatchSize: 1

  # Apart from the stack's alarm topic, so that the errors alarm does not run what is failing.
  WakeTopic:
    Type: AWS::SNS::Topic

  WakeSubscription:
    Type: AWS::SNS::Subscription
    Properties:
      TopicArn: !Ref WakeTopic
      Protocol: lambda
      Endpoint: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${Rebalancer}

  WakePermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Rebalancer
      Principal: sns.amazonaws.com
      SourceArn: !Ref WakeTopic

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Monitored
    Properties:
      AlarmName: !Sub ${Stack}-rebalancer-errors
      AlarmDescription: The rebalancer is failing. See docs/runbook.md#errors.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Rebalancer}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
