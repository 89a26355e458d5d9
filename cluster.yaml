# A Ray cluster on AWS for mindread. docs/guides/cluster.md goes from `ray up` to the results.
# Run `ray up cluster.yaml` from the checkout: it is copied to each node and installed there.
cluster_name: mindread
max_workers: 12
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # No rule is added to the security group that Ray makes, which admits SSH and its own members.

auth:
  ssh_user: ubuntu

setup_commands:
  - &python >-
    test -d ~/venv || (python3 -m pip install --user uv &&
    python3 -m uv venv --seed --python 3.11 ~/venv &&
    echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc)
  - ~/venv/bin/pip install boto3 "$HOME/mindread-source[local]"
head_setup_commands:
  - mkdir -p -m 700 ~/.config/mindread  # for the keys; rsync makes no parent folders
worker_setup_commands: []

head_node_type: head
available_node_types:
  # On demand, since it holds the driver and, unless you use S3, the store.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default image is too old for torch. This is AWS's Ubuntu 22.04 with NVIDIA drivers.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  # These call the APIs, and run local models that have `gpus: 0`.
  cpu:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
  # One 48 GB GPU each, started when an engine asks for one. For `gpus: 4`, use g6e.12xlarge.
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}  # Ray looks up the instance type's GPUs. A number here would override that.
    node_config:
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk
    worker_setup_commands:  # in place of setup_commands
      - *python
      - ~/venv/bin/pip install "$HOME/mindread-source[local,vllm]"

file_mounts:
  ~/mindread-source: .
rsync_exclude: ["**/.git", "**/.venv*"]
rsync_filter: [.gitignore]

# Each call in flight holds a socket, and the default limit is 1,024 open files.
head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536;
    PATH="$HOME/venv/bin:$PATH" ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536;
    PATH="$HOME/venv/bin:$PATH" ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
