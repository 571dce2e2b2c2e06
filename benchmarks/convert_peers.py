"""The scripts that nc2zarr replaces. Each copies stored values, and none verifies them.

python convert_peers.py xarray|distributed|tensorstore SOURCE STORE 24,13,64,128
"""

import collections
import os
import sys

COMPRESSION = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"}
# Five chunks to a task is faster than one.
CHUNKS_A_TASK = 5


def xarray_threads(source, store, chunks):
    import xarray
    import zarr.codecs

    tasks = {"time": CHUNKS_A_TASK * chunks[0]}
    data = xarray.open_dataset(source, decode_cf=False, chunks=tasks).drop_encoding()
    data["t"].encoding = {"chunks": chunks, "compressors": [zarr.codecs.BloscCodec(**COMPRESSION)]}
    data.to_zarr(store, zarr_format=3, consolidated=False)


def xarray_cluster(source, store, chunks):
    import distributed

    cluster = distributed.LocalCluster(
        n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster):
        xarray_threads(source, store, chunks)


def tensorstore_loop(source, store, chunks):
    """Read with netCDF4 while up to three earlier slabs are being written."""
    import netCDF4
    import tensorstore

    field = netCDF4.Dataset(source)["t"]
    field.set_auto_maskandscale(False)
    blosc = {"name": "blosc", "configuration": COMPRESSION}
    target = tensorstore.open(
        {"driver": "zarr3", "kvstore": f"file://{os.path.abspath(store)}/t/"},
        create=True,
        shape=field.shape,
        dtype=field.dtype,
        chunk_layout=tensorstore.ChunkLayout(chunk_shape=chunks),
        codec=tensorstore.CodecSpec({"driver": "zarr3", "codecs": [{"name": "bytes"}, blosc]}),
        context=tensorstore.Context({"file_io_sync": False}),
    ).result()
    flying = collections.deque()
    for start in range(0, len(field), chunks[0]):
        slab = field[start : start + chunks[0]]
        place = target[start : start + len(slab)]
        flying.append(place.write(slab, can_reference_source_data_indefinitely=True))
        if len(flying) == 3:
            flying.popleft().result()
    while flying:
        flying.popleft().result()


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
    else:
        name, source, store, lengths = sys.argv[1:]
        peers = {
            "xarray": xarray_threads,
            "distributed": xarray_cluster,
            "tensorstore": tensorstore_loop,
        }
        peers[name](source, store, tuple(map(int, lengths.split(","))))
