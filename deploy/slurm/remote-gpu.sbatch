#!/bin/bash
# Runs a program on a node with no GPU, and gives it a GPU of another node:
#   sbatch remote-gpu.sbatch python train.py
# cupatch must be on PATH on both.
#SBATCH --job-name=cupatch --time=01:00:00 --ntasks=1 --cpus-per-task=16
#SBATCH hetjob
#SBATCH --ntasks=1 --cpus-per-task=4 --gpus=1
set -euo pipefail

# A token for this job alone. srun passes it on in the environment, which no other user can read.
CUPATCH_TOKEN=$(head -c 32 /dev/urandom | base64)
export CUPATCH_TOKEN
banner=$(mktemp)

# Port 0, since other jobs may share the node. Slurm has already chosen the GPU.
srun --het-group=1 cupatch serve --listen "tls://$SLURM_JOB_NODELIST_HET_GROUP_1:0" >"$banner" &
server=$!
trap 'rm -f "$banner"; kill "$server" 2>/dev/null && wait "$server" || true' EXIT

until grep -q 'cupatch run' "$banner"; do
    if ! kill -0 "$server" 2>/dev/null; then
        echo "The server did not start." >&2
        exit 1
    fi
    sleep 0.5
done
CUPATCH_REMOTE=$(sed -n 's/^Listening on //p' "$banner")
CUPATCH_FINGERPRINT=$(sed -n 's/.*export CUPATCH_FINGERPRINT=//p' "$banner")
export CUPATCH_REMOTE CUPATCH_FINGERPRINT
cupatch status

# This node has no GPU, and a value that Slurm sets here would hide the server's.
srun --het-group=0 env -u CUDA_VISIBLE_DEVICES cupatch run -- "$@"
