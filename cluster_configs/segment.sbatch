#!/bin/bash
# sbatch cluster_configs/segment.sbatch images/ -o out.zarr [more flags]
# One node: the command finds the cores and memory that Slurm gave it. For many nodes, add
# --cluster cluster_configs/slurm.yaml, and this job only drives. If time runs out, submit it again.
#SBATCH --job-name=ebem
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=6G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --output=ebem-%j.log

# With exec, the signal reaches the command, which records its finished work and stops.
exec ebem segment --processes "$@"
