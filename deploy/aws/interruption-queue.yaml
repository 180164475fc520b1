AWSTemplateFormatVersion: "2010-09-09"
Description: The queue from which one Bellows reads notices about EC2 instances, and the rules that fill it.

Parameters:
  QueueName:
    Type: String
    Description: The value for --interruption-queue. Each cluster needs a queue of its own.
    AllowedPattern: "[A-Za-z0-9_-]{1,80}"

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: {Ref: QueueName}
      # A scheduled change is announced days ahead, so its message has to outlast an outage of Bellows.
      MessageRetentionPeriod: 345600
      SqsManagedSseEnabled: true

  # The rules match every instance of the account and region. Bellows ignores those that are in none of its groups.
  InstanceRule:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
      Targets:
        - {Id: queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}

  ScheduledChangeRule:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
      Targets:
        - {Id: queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}

  LifecycleHookRule:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - {Id: queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}

  # Whoever can send to the queue can have a node drained, so this grants it to those rules alone.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [{Ref: Queue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: AcceptFromTheRules
            Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - {"Fn::GetAtt": [InstanceRule, Arn]}
                  - {"Fn::GetAtt": [ScheduledChangeRule, Arn]}
                  - {"Fn::GetAtt": [LifecycleHookRule, Arn]}

Outputs:
  QueueUrl:
    Value: {Ref: Queue}
  QueueArn:
    Value: {"Fn::GetAtt": [Queue, Arn]}
