"""The principal components of the plate's rows. Its argument is the Dask scheduler's file."""

import json
import sys

from distributed import Client
from pca import incremental_pca

from nc2zarr.insitu import Adapter

with Client(scheduler_file=sys.argv[1]) as client:
    steps = Adapter(client)["temperature"].xarray
    values, components = incremental_pca(step.data for step in steps)
print(json.dumps({"singular_values": values.tolist(), "components": components.tolist()}))
