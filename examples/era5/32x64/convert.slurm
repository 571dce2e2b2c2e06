#!/bin/bash
#SBATCH --job-name=era5-32x64
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --time=00:10:00
#SBATCH --requeue

# Submit from this folder, with nc2zarr on the PATH: sbatch --account=NAME convert.slurm
nc2zarr convert
