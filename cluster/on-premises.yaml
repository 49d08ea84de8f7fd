# nocrek on machines that you reach by ssh. Fill in the addresses and the user, and see docs/cluster.md.
#   RAY_UP_enable_autoscaler_v2=0 ray up cluster/on-premises.yaml     (in the checkout's top folder)
# Without that variable, `ray up` reports success and no worker ever joins.
cluster_name: nocrek
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # The head gets a copy, with which it reaches the workers. Use a key that opens nothing else.
  ssh_private_key: ~/.ssh/nocrek

file_mounts:
  ~/nocrek: .
  # NAME=value lines for every node, such as the AWS_ variables of your S3 server.
  ~/nocrek.env: ~/nocrek.env
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/nocrek/cluster/setup.sh
head_start_ray_commands:
  - bash ~/nocrek/cluster/start.sh head
worker_start_ray_commands:
  - bash ~/nocrek/cluster/start.sh worker "$RAY_HEAD_IP"
