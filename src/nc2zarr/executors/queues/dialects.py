"""The batch systems by name."""

from nc2zarr.executors.queues.base import Dialect
from nc2zarr.executors.queues.lsf import Lsf
from nc2zarr.executors.queues.pbs import Pbs
from nc2zarr.executors.queues.sge import Sge
from nc2zarr.executors.queues.slurm import Slurm

DIALECTS: dict[str, Dialect] = {each.name: each for each in (Slurm(), Lsf(), Pbs(), Sge())}
