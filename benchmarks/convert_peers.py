"""The scripts that nc2zarr replaces. Each copies stored values, and none verifies them.

python convert_peers.py xarray|distributed|tensorstore STORE 24,13,64,128 SOURCE...
"""

import collections
import os
import sys

COMPRESSION = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
# Five daily chunks to a task is faster than one.
STEPS_A_READ = 120


def xarray_threads(store, chunks, sources):
    import xarray
    import zarr.codecs

    reading = {"decode_cf": False, "chunks": {"time": STEPS_A_READ}}
    same = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    data = xarray.open_mfdataset(sources, combine="nested", concat_dim="time", **reading, **same)
    data = data.drop_encoding()
    if chunks[0] > STEPS_A_READ:
        data = data.chunk(time=chunks[0], level=chunks[1])
    data["t"].encoding = {"chunks": chunks, "compressors": [zarr.codecs.BloscCodec(**COMPRESSION)]}
    data.to_zarr(store, zarr_format=3, consolidated=False)


def xarray_cluster(store, chunks, sources):
    import distributed

    cluster = distributed.LocalCluster(
        n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster):
        xarray_threads(store, chunks, sources)


def slabs(fields, steps):
    """Yield the fields, joined along time, in arrays of so many steps."""
    import numpy as np

    parts = []
    for field in fields:
        field.set_auto_maskandscale(False)
        for start in range(0, len(field), steps):
            parts.append(field[start : start + steps])
            if sum(map(len, parts)) == steps or (
                field is fields[-1] and start + steps >= len(field)
            ):
                yield np.concatenate(parts) if parts[1:] else parts[0]
                parts = []


def tensorstore_loop(store, chunks, sources):
    """Read with netCDF4 while up to three earlier slabs are being written."""
    import netCDF4
    import tensorstore

    files = [netCDF4.Dataset(source) for source in sources]
    fields = [file["t"] for file in files]
    blosc = {"name": "blosc", "configuration": COMPRESSION}
    target = tensorstore.open(
        {"driver": "zarr3", "kvstore": f"file://{os.path.abspath(store)}/t/"},
        create=True,
        shape=(sum(map(len, fields)), *fields[0].shape[1:]),
        dtype=fields[0].dtype,
        chunk_layout=tensorstore.ChunkLayout(chunk_shape=chunks),
        codec=tensorstore.CodecSpec({"driver": "zarr3", "codecs": [{"name": "bytes"}, blosc]}),
        context=tensorstore.Context({"file_io_sync": False}),
    ).result()
    flying = collections.deque()
    for number, slab in enumerate(slabs(fields, chunks[0])):
        start = number * chunks[0]
        place = target[start : start + len(slab)]
        flying.append(place.write(slab, can_reference_source_data_indefinitely=True))
        if len(flying) == 3:
            flying.popleft().result()
    while flying:
        flying.popleft().result()


def split(source, folder):
    import xarray

    os.mkdir(folder)
    data = xarray.open_dataset(source, decode_cf=False)
    for start in range(0, data.sizes["time"], 12):
        data.isel(time=slice(start, start + 12)).to_netcdf(f"{folder}/{start:05d}.nc")


def make_groups(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for number in range(472):
            group = file.createGroup(f"station{number}")
            group.createDimension("time", 24)
            for name in ("time", "t", "p"):
                variable = group.createVariable(name, "f4", ("time",))
                variable.long_name, variable[:] = name, range(number, number + 24)


if __name__ == "__main__":
    if sys.argv[1] == "make-groups":
        make_groups(sys.argv[2])
    elif sys.argv[1] == "split":
        split(*sys.argv[2:])
    else:
        name, store, lengths, *sources = sys.argv[1:]
        peers = {
            "xarray": xarray_threads,
            "distributed": xarray_cluster,
            "tensorstore": tensorstore_loop,
        }
        peers[name](store, tuple(map(int, lengths.split(","))), sources)
