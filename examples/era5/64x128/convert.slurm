#!/bin/bash
#SBATCH --job-name=era5-64x128
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=00:10:00
#SBATCH --requeue

# Submit from this folder, with nc2zarr on the PATH: sbatch --account=NAME convert.slurm
nc2zarr convert
