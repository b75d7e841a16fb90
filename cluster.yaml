# A Ray cluster on AWS: a CPU head, and up to 8 GPUs that come when a job needs them and go when idle.
# docs/cloud.md has the steps. Edit the two lines marked EDIT.

provider:
  type: aws
  region: us-west-2  # EDIT: any region with g5 instances. The image is looked up by name.
  cache_stopped_nodes: false  # A stopped node's disk is still billed.

initialization_commands:
  - |
    BUCKET=my-codeprint-bucket  # EDIT: the name that you gave to scripts/aws.yaml.
    cat > ~/.codeprint-env <<END
    export CODEPRINT_RUNS=s3://$BUCKET/runs
    export CODEPRINT_RECIPE=base
    export CODEPRINT_DATA=semeval:B
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    source ~/venv/bin/activate 2>/dev/null
    END
    grep -q codeprint-env ~/.bashrc || echo 'source ~/.codeprint-env' >> ~/.bashrc

cluster_name: codeprint
max_workers: 2  # Of 4 GPUs each. Jobs plan for this many.
idle_timeout_minutes: 10

# Ray's security group opens only SSH to the outside, and everything else needs Ray's token.
auth_mode: token
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: codeprint-head}
      <<: &machine
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    resources: {}
    min_workers: 0
    max_workers: 2
    node_config:
      <<: *machine
      InstanceType: g5.12xlarge
      IamInstanceProfile: {Name: codeprint-worker}
      # SPOT: for spot instances, uncomment the next line. They have a quota of their own, and Ray
      # doesn't fall back to on-demand instances when AWS refuses them.
      # InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/codeprint: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# These replace Ray's defaults, which install a nightly build.
setup_commands:
  - test -x ~/uv/bin/uv || python3 -m pip install --quiet --target ~/uv uv==0.14.0
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.11.7 ~/venv
  - cd ~/codeprint && ~/uv/bin/uv pip install --python ~/venv --constraint constraints.txt --editable . boto3
head_setup_commands:
  - mkdir -p ~/.cache/huggingface  # For the hub token. `ray rsync-up` makes no folders.
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - |
    curl -sf $MLFLOW_TRACKING_URI/health ||
      setsid --fork python -m codeprint.tracking.server >> ~/mlflow.log 2>&1 < /dev/null
    curl -sf --retry 60 --retry-delay 2 --retry-connrefused $MLFLOW_TRACKING_URI/health ||
      { tail ~/mlflow.log; false; }
  # A job without --working-dir runs in the folder where the head was started. Nodes are asked for
  # one at a time, so that a quota with room for only one still gives that one.
  - >-
    cd ~/codeprint && ulimit -n 65536 && export AUTOSCALER_MAX_LAUNCH_BATCH=1 &&
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - >-
    cd ~/codeprint && ulimit -n 65536 &&
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
