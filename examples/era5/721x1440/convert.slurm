#!/bin/bash
#SBATCH --job-name=era5-721x1440
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=01:00:00
#SBATCH --requeue

# Submit from this folder, with nc2zarr on the PATH: sbatch --account=NAME convert.slurm
nc2zarr convert
