#!/bin/sh
# The scheduler and the job, which submit their own workers. In the root of a clone, with the
# environment active that has `pip install '.[slurm]'`:
#   sbatch deploy/slurm/dpu.sbatch JOB.toml --workers 32
#SBATCH --job-name=dpu
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
exec python deploy/slurm/driver.py "$@"
