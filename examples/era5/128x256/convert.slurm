#!/bin/bash
#SBATCH --job-name=era5-128x256
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=32G
#SBATCH --time=00:20:00
#SBATCH --requeue

# Submit from this folder, with nc2zarr on the PATH: sbatch --account=NAME convert.slurm
nc2zarr convert
