"""Everything that a user asks of `verify`."""

from dataclasses import dataclass, field

from nc2zarr.options.cluster import Cluster
from nc2zarr.options.reading import Reading
from nc2zarr.options.running import Remote, Resources


@dataclass(frozen=True)
class VerifyRequest:
    reading: Reading = field(default_factory=Reading)
    resources: Resources = field(default_factory=Resources)
    remote: Remote = field(default_factory=Remote)
    cluster: Cluster = field(default_factory=Cluster)
