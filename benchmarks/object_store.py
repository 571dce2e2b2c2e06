"""Write to an S3 server that is 30 ms away, beside xarray.

    python benchmarks/object_store.py FOLDER [--size 512MiB] [--repeat 3]

It needs the server of .ci/services/s3.sh. Both write through obstore, in the same chunks and codec.
nc2zarr then reads every chunk back, and xarray does not.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from harness import NC2ZARR, print_table, take_turns

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

LATENCY = 0.03
DIMENSIONS = ("time", "level", "lat", "lon")
LAYOUTS = ("24,13,64,128", "24,1,64,128")
VARIANTS = {
    "default": [],
    "unsharded": ["--shards=none"],
    "unverified": ["--shards=none", "--verify=none"],
}


def with_xarray(source: str, url: str, endpoint: str, layout: str) -> None:
    """Copy the values as stored, in tasks of about 50 MB on Dask's threads."""
    import xarray
    from obstore.store import S3Store
    from zarr.codecs import BloscCodec
    from zarr.storage import ObjectStore

    store = ObjectStore(
        S3Store.from_url(url, endpoint=endpoint, client_options={"allow_http": True})
    )
    dataset = xarray.open_dataset(source, chunks={"time": 120}, decode_cf=False).drop_encoding()
    codec = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    encoding = {"t": {"chunks": list(map(int, layout.split(","))), "compressors": [codec]}}
    dataset.to_zarr(store, encoding=encoding, zarr_format=3)


def main() -> None:
    from support import s3
    from support.proxy import Proxy

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", default="512MiB")
    parser.add_argument("--storage", default="deflate", help="as for `nc2zarr sample`")
    parser.add_argument("--chunks", nargs="+", default=LAYOUTS)
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    source = options.folder / f"{options.storage}-{options.size}.nc"
    if not source.exists():
        sample = ["--size", options.size, "--storage", options.storage, "--grid", "64x128"]
        subprocess.run([*NC2ZARR, "sample", source, *sample, "--variables", "t", "-q"], check=True)
    url = s3.new_url()
    bucket = s3.client(url)

    def empty() -> None:
        bucket.delete([meta["path"] for meta in bucket.list().collect()])

    def rows(endpoint: str):
        for layout in options.chunks:
            chunks = ",".join(map("=".join, zip(DIMENSIONS, layout.split(","), strict=True)))
            ours = [*NC2ZARR, "convert", source, url, "-q", *s3.flags(endpoint), "--chunks", chunks]
            ours += ["--codec", "blosc-lz4:5"]
            theirs = [sys.executable, "-W", "ignore", __file__, "xarray", source, url, endpoint]
            commands = {"xarray": [*theirs, layout]}
            for flags in map(VARIANTS.get, options.variants):
                commands[" ".join(["nc2zarr", *flags])] = [*ours, *flags]
            costs = take_turns(commands, options.repeat, empty)
            for name, cost in costs.items():
                speed = costs["xarray"].wall / cost.wall
                yield layout, name, cost.wall, cost.cpu, round(cost.peak_mb), speed

    with Proxy(s3.endpoint(), latency=LATENCY) as proxy:
        print_table(["Chunks", "Writer", "Wall s", "CPU s", "Peak MB", "Speed"], rows(proxy.url))
    empty()


if __name__ == "__main__":
    if sys.argv[1:2] == ["xarray"]:
        with_xarray(*sys.argv[2:])
    else:
        main()
