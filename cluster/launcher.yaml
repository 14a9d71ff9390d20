# Ray's cluster launcher, for machines that you reach by SSH. Fill in the addresses and the user, and then,
# from the project's root:
#   ray get-auth-token --generate && ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml      # a tunnel, since the dashboard listens on the head's loopback
#   trustlab submit table2 --address http://127.0.0.1:8265 --workspace /shared/runs
# ~/.trustlab-env on this machine holds lines such as `export MLFLOW_TRACKING_URI=...` for every node.
cluster_name: trustlab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: USER

min_workers: 2
max_workers: 2

file_mounts:
  ~/trustlab: .
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/.trustlab-env: ~/.trustlab-env
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - chmod 600 ~/.ray/auth_token ~/.trustlab-env
  - python3 -m venv ~/trustlab-venv
  - ~/trustlab-venv/bin/pip install -c ~/trustlab/constraints.txt "$HOME/trustlab[postgres]"
  - echo 'source ~/trustlab-venv/bin/activate; source ~/.trustlab-env; export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' > ~/.trustlab-activate
  - grep -q trustlab-activate ~/.bashrc || echo 'source ~/.trustlab-activate' >> ~/.bashrc

# `ray up` runs these again on nodes that are up, where `ray start` would find its ports taken. The first step
# ends every Ray process of that user there, so give the cluster machines or a user of its own.
head_start_ray_commands:
  - source ~/.trustlab-activate && ray stop
  - source ~/.trustlab-activate && ray start --head --port 6379 --dashboard-host 127.0.0.1 --autoscaling-config ~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - source ~/.trustlab-activate && ray stop
  - source ~/.trustlab-activate && ray start --address "$RAY_HEAD_IP:6379"
