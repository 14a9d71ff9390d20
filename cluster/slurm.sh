#!/usr/bin/env bash
# One sweep on a Ray cluster that lasts as long as the allocation. With trustlab's environment active:
#   MLFLOW_TRACKING_URI=https://HOST sbatch --nodes=4 cluster/slurm.sh table2 --workspace /shared/runs
# A minute before its time is up the sweep checkpoints and stops. Submit it again to go on.
#SBATCH --job-name=trustlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail

# The token is new for each job, and reaches the nodes in their environment alone.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
head=$(hostname --ip-address | cut -d ' ' -f 1)
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID"

ray start --head --node-ip-address "$head" --port "$port" --include-dashboard false \
  --num-cpus "$SLURM_CPUS_ON_NODE"
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  # shellcheck disable=SC2016 # Each node counts its own cores.
  srun --nodes "$others" --ntasks "$others" --exclude "$SLURMD_NODENAME" --cpu-bind none \
    bash -c 'ray start --block --address "$0" --num-cpus "$SLURM_CPUS_ON_NODE"' "$head:$port" &
fi

# Nodes are used as they join. Slurm ends Ray's processes with the job.
RAY_ADDRESS="$head:$port" exec trustlab run "$@"
