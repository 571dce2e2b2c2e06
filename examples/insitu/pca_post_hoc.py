"""The principal components of the plate's rows. Its argument is the Dask scheduler's file."""

import json
import sys

from distributed import Client
from pca import incremental_pca
from xarray import open_mfdataset

with Client(scheduler_file=sys.argv[1]) as client:
    steps = open_mfdataset("run/heat-*.nc")["temperature"]
    values, components = incremental_pca(step.data for step in steps)
print(json.dumps({"singular_values": values.tolist(), "components": components.tolist()}))
