# nocrek on AWS: a CPU head, and GPU workers that come and go with the work. See docs/cluster.md.
# Deploy cluster/aws.yaml first, and run `ray up ray_cluster.yaml` in this folder.
cluster_name: nocrek
max_workers: 16
idle_timeout_minutes: 10
upscaling_speed: 4
auth_mode: token

provider:
  type: aws
  region: us-west-2
  # Tried in turn, since one zone often runs out of GPUs. Change these with the region.
  availability_zone: us-west-2a,us-west-2b,us-west-2c,us-west-2d
  # Stopped nodes would keep their disks, and the bill for them.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# The launch templates hold the image, the roles and the security group. Without them, Ray's defaults
# would open SSH to the world and give the head full rights to EC2 and S3.
head_node_type: head
available_node_types:
  head:
    # The other cores are for Ray itself and for the drivers of trials.
    resources: {CPU: 2}
    node_config:
      InstanceType: m6i.2xlarge
      LaunchTemplate: {LaunchTemplateName: nocrek-head, Version: $Latest}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      LaunchTemplate: {LaunchTemplateName: nocrek-worker, Version: $Latest}
      # For spot instances, take the next line's # away.
      # InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/nocrek: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/nocrek/cluster/setup.sh
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - bash ~/nocrek/cluster/start.sh head
worker_start_ray_commands:
  - bash ~/nocrek/cluster/start.sh worker "$RAY_HEAD_IP"
