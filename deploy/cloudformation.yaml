AWSTemplateFormatVersion: '2010-09-09'
Description: The IAM policy of Plimsoll's controller, and its interruption queue

Parameters:
  ClusterName: {Type: String}
  NodeRoleArns:
    Type: CommaDelimitedList
    Description: The roles that node classes name, or that their instance profiles carry
  ExistingQueueName:
    Type: String
    Default: ''
    Description: An interruption queue that is there already, such as Karpenter's. If this is empty, one is made

Conditions:
  MakesQueue: {'Fn::Equals': [{Ref: ExistingQueueName}, '']}

Resources:
  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Sid: ReadTheRegion
          Effect: Allow
          Action:
          - ec2:DescribeCapacityReservations
          - ec2:DescribeImages
          - ec2:DescribeInstances
          - ec2:DescribeInstanceStatus
          - ec2:DescribeInstanceTypes
          - ec2:DescribeInstanceTypeOfferings
          - ec2:DescribeLaunchTemplates
          - ec2:DescribeNetworkInterfaces
          - ec2:DescribePlacementGroups
          - ec2:DescribeSecurityGroups
          - ec2:DescribeSpotPriceHistory
          - ec2:DescribeSubnets
          - ec2:GetSubnetCidrReservations
          Resource: '*'
          Condition:
            StringEquals: {'aws:RequestedRegion': {Ref: 'AWS::Region'}}
        - Sid: ReadWhatHasNoResource
          Effect: Allow
          Action: [pricing:GetProducts, iam:ListInstanceProfiles]
          Resource: '*'
        - Sid: ReadTheCluster
          Effect: Allow
          Action: [eks:DescribeCluster]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}'}
        - Sid: ReadZonalShifts
          Effect: Allow
          Action: [arc-zonal-shift:GetManagedResource]
          Resource: '*'
          Condition:
            StringEquals:
              arc-zonal-shift:ResourceIdentifier: {'Fn::Sub': 'arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}'}
        # Add any parameter of your own that an ssmParameter term names.
        - Sid: ReadImageAliases
          Effect: Allow
          Action: [ssm:GetParameter]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*'}
        - Sid: LogInToRegistries
          Effect: Allow
          Action: [ecr:GetAuthorizationToken]
          Resource: '*'
        # Add any other repository that a NodePolicy names.
        - Sid: PullPolicies
          Effect: Allow
          Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:ecr:*:${AWS::AccountId}:repository/plimsoll/*'}
        - Sid: LaunchFromWhatExists
          Effect: Allow
          Action: [ec2:CreateFleet, ec2:RunInstances]
          Resource:
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}::image/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*'}
        - Sid: CreateOnlyWithTheClustersTag
          Effect: Allow
          Action: [ec2:CreateFleet, ec2:RunInstances, ec2:CreateLaunchTemplate]
          Resource:
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*'}
          - {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*'}
          Condition:
            StringEquals: {'aws:RequestTag/eks:eks-cluster-name': {Ref: ClusterName}}
        - Sid: TagOnlyWhileCreating
          Effect: Allow
          Action: [ec2:CreateTags]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*'}
          Condition:
            StringEquals:
              aws:RequestTag/eks:eks-cluster-name: {Ref: ClusterName}
              ec2:CreateAction: [CreateFleet, RunInstances, CreateLaunchTemplate]
        - Sid: UseTheClustersTemplates
          Effect: Allow
          Action: [ec2:CreateFleet, ec2:RunInstances, ec2:DeleteLaunchTemplate]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*'}
          Condition:
            StringEquals: {'aws:ResourceTag/eks:eks-cluster-name': {Ref: ClusterName}}
        - Sid: TerminateThePoolsInstances
          Effect: Allow
          Action: [ec2:TerminateInstances]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*'}
          Condition:
            StringEquals: {'aws:ResourceTag/eks:eks-cluster-name': {Ref: ClusterName}}
            StringLike: {'aws:ResourceTag/karpenter.sh/nodepool': '*'}
        - Sid: PassTheNodesRoles
          Effect: Allow
          Action: [iam:PassRole]
          Resource: {Ref: NodeRoleArns}
          Condition:
            StringEquals: {'iam:PassedToService': [ec2.amazonaws.com, ec2.amazonaws.com.cn]}
        - Sid: ReadInstanceProfiles
          Effect: Allow
          Action: [iam:GetInstanceProfile]
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*'}
        - Sid: KeepItsOwnInstanceProfiles
          Effect: Allow
          Action:
          - iam:CreateInstanceProfile
          - iam:TagInstanceProfile
          - iam:AddRoleToInstanceProfile
          - iam:RemoveRoleFromInstanceProfile
          - iam:DeleteInstanceProfile
          Resource: {'Fn::Sub': 'arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/plimsoll/${AWS::Region}/${ClusterName}/*'}
        - Sid: ReadTheInterruptionQueue
          Effect: Allow
          Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage]
          Resource:
            Fn::If:
            - MakesQueue
            - {'Fn::GetAtt': [InterruptionQueue, Arn]}
            - {'Fn::Sub': 'arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}'}

  InterruptionQueue:
    Type: AWS::SQS::Queue
    Condition: MakesQueue
    Properties: {MessageRetentionPeriod: 300, SqsManagedSseEnabled: true}

  InterruptionQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: MakesQueue
    Properties:
      Queues: [{Ref: InterruptionQueue}]
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
        # Whoever can send to the queue can have nodes drained.
        - Effect: Allow
          Principal: {Service: events.amazonaws.com}
          Action: sqs:SendMessage
          Resource: {'Fn::GetAtt': [InterruptionQueue, Arn]}
          Condition:
            ArnEquals:
              aws:SourceArn: [{'Fn::GetAtt': [InstanceEvents, Arn]}, {'Fn::GetAtt': [HealthEvents, Arn]}]

  InstanceEvents:
    Type: AWS::Events::Rule
    Condition: MakesQueue
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
        - EC2 Spot Instance Interruption Warning
        - EC2 Capacity Reservation Instance Interruption Warning
        - EC2 Instance Rebalance Recommendation
        - EC2 Instance State-change Notification
      Targets: [{Id: queue, Arn: {'Fn::GetAtt': [InterruptionQueue, Arn]}}]

  HealthEvents:
    Type: AWS::Events::Rule
    Condition: MakesQueue
    Properties:
      EventPattern: {source: [aws.health], detail-type: [AWS Health Event]}
      Targets: [{Id: queue, Arn: {'Fn::GetAtt': [InterruptionQueue, Arn]}}]

Outputs:
  ControllerPolicyArn: {Value: {Ref: ControllerPolicy}}
  InterruptionQueue:
    Value: {'Fn::If': [MakesQueue, {'Fn::GetAtt': [InterruptionQueue, QueueName]}, {Ref: ExistingQueueName}]}
