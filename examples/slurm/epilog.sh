#!/bin/sh
# Takes down what prolog.sh made, also if the client has crashed or the prolog failed.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

job=/run/penstock/$SLURM_JOB_ID

if grep -qF " $job/datasets " /proc/self/mounts; then
	umount --force --lazy --no-canonicalize "$job/datasets"
fi
rm -df "$job/datasets" "$job"
