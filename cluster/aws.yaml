# What ray_cluster.yaml needs in an AWS account. Deploy it once, in the same region:
#   aws cloudformation deploy --template-file cluster/aws.yaml --stack-name nocrek --capabilities CAPABILITY_IAM \
#       --parameter-overrides Bucket=my-bucket SshFrom=203.0.113.7/32
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles, a security group and launch templates for a nocrek cluster in the default VPC

Parameters:
  Bucket:
    Type: String
    Description: The one bucket that the nodes may use. It must exist already.
    AllowedPattern: "[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
  SshFrom:
    Type: String
    Description: The addresses from which you run `ray up`.
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])'
    ConstraintDescription: must be a range of /16 or smaller, such as 203.0.113.7/32
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Description: Looked up when the stack is deployed, so all nodes run one image until it is deployed again.
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Resources:
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: nocrek nodes reach each other, and SSH comes from one range
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"
      SourceSecurityGroupId: !GetAtt Nodes.GroupId

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}

  UseTheBucket:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: use-the-bucket
      Roles: [!Ref HeadRole, !Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/*

  # The head may start workers from their template, and end only this cluster's machines.
  ScaleTheCluster:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: scale-the-cluster
      Roles: [!Ref HeadRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"]
            Resource: "*"
          - Effect: Allow
            Action: ["ec2:RunInstances"]
            Resource: "*"
            Condition:
              ArnEquals:
                ec2:LaunchTemplate: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
          - Effect: Allow
            Action: ["ec2:CreateTags"]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {"ec2:CreateAction": RunInstances}
          - Effect: Allow
            Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {"aws:ResourceTag/ray-cluster-name": nocrek}
          - Effect: Allow
            Action: ["iam:PassRole"]
            Resource: !GetAtt WorkerRole.Arn

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref HeadRole]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [!Ref WorkerRole]}

  HeadTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: nocrek-head
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Name: !Ref HeadProfile}
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: true}}
  WorkerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: nocrek-worker
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Name: !Ref WorkerProfile}
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}}
