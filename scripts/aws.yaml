AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What cluster.yaml needs in an AWS account: a bucket, and roles for the head and the workers.
  Ray's own role reaches every bucket, and can't give the workers a role.

Parameters:
  Name:
    Type: String
    Description: The name of the new bucket.

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref Name
      LifecycleConfiguration:
        Rules:  # A worker that dies during a checkpoint leaves parts, unseen but billed.
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:GetBucketLocation]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Name}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Name}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: [!Ref UseBucket]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: [!Ref UseBucket]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances, ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              - Effect: Allow  # An account's first spot request creates this role.
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
              - Effect: Allow  # To look up the image.
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:*::parameter/aws/service/deeplearning/*

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: codeprint-head, Roles: [!Ref HeadRole]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: codeprint-worker, Roles: [!Ref WorkerRole]}
