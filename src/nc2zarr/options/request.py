"""Everything that a user asks of a conversion."""

from dataclasses import dataclass, field

from nc2zarr.options.cluster import Cluster
from nc2zarr.options.derivation import Derivation
from nc2zarr.options.layout import Layout
from nc2zarr.options.reading import Reading
from nc2zarr.options.running import Remote, Resources, Writing


@dataclass(frozen=True)
class Request:
    reading: Reading = field(default_factory=Reading)
    derivation: Derivation = field(default_factory=Derivation)
    layout: Layout = field(default_factory=Layout)
    resources: Resources = field(default_factory=Resources)
    writing: Writing = field(default_factory=Writing)
    remote: Remote = field(default_factory=Remote)
    cluster: Cluster = field(default_factory=Cluster)
