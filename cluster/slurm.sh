#!/usr/bin/env bash
# One sweep on a Ray cluster that lasts as long as the allocation. With trustlab's environment active:
#   MLFLOW_TRACKING_URI=https://HOST sbatch --nodes=4 cluster/slurm.sh table2 --workspace /shared/runs
# Two minutes before its time is up the sweep checkpoints, and the job requeues itself to go on: at most
# REQUEUES times, by default 20.
#SBATCH --job-name=trustlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

late='' sweep=''
trap 'late=yes; [ -z "$sweep" ] || kill -TERM "$sweep"' USR1

address() { # Debian gives a host's own name a loopback address.
  { hostname --ip-address; hostname --all-ip-addresses; } | tr ' ' '\n' |
    awk '/^[0-9.]+$/ && !/^127\./ && !found++'
}
node() { # Ray gives up if a busy node is slow to start it.
  set -- ray start --node-ip-address "$(address)" --num-cpus "$SLURM_CPUS_ON_NODE" \
    --object-store-memory 200000000 "$@"
  "$@" || "$@" || "$@"
}

# The token is new for each job, and reaches the nodes in their environment alone.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR="${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID"
export -f address node
restarts=${SLURM_RESTART_COUNT:-0}
port=$((20000 + (SLURM_JOB_ID + restarts) % 10000))

node --head --port "$port" --include-dashboard false
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  # shellcheck disable=SC2016 # Each node expands it.
  srun --nodes "$others" --ntasks "$others" --exclude "$SLURMD_NODENAME" --cpu-bind none --export ALL \
    --no-kill --kill-on-bad-exit=0 --wait 0 bash -c 'node --block --address "$0"' "$(address):$port" &
fi

# Nodes are used as they join. Slurm ends Ray's processes with the job.
status=130
if [ -z "$late" ]; then
  RAY_ADDRESS="$(address):$port" trustlab run "$@" &
  sweep=$!
  while kill -0 "$sweep" 2>/dev/null; do wait "$sweep" || true; done # A signal cuts a wait short.
  wait "$sweep" && status=0 || status=$?
  sweep=''
fi
if [ -n "$late" ] && ((status > 128 && restarts < ${REQUEUES:-20})); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
