#!/bin/sh
# Gives a job its own mount, at /run/penstock/JOB_ID/datasets, which only its user can reach.
# If this fails, Slurm drains the node and requeues the job.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

source=storage1:/datasets
job=/run/penstock/$SLURM_JOB_ID

install -d -m 0755 /run/penstock
install -d -m 0700 "$job"
setfacl -m "user:$SLURM_JOB_UID:rx" "$job"
mkdir -p "$job/datasets"
mount -t penstock -o wait=30 "$source" "$job/datasets"
