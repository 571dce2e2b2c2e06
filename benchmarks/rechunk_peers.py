"""Rechunk the array `t` with rechunker or cubed. Each runs in an environment of its own.

    python rechunk_peers.py rechunker|cubed STORE OUTPUT SCRATCH CHUNKS BYTES THREADS

BYTES is the budget of the whole process, which its threads share. Both write Blosc LZ4 level 5
with byte shuffle and leave their intermediate stores uncompressed, which is their faster setting.
Neither verifies what it wrote.
"""

import sys


def by_rechunker(store, output, scratch, chunks, budget, threads):
    import dask
    import numcodecs
    import rechunker
    import zarr

    job = rechunker.rechunk(
        zarr.open_array(f"{store}/t", mode="r"),
        chunks,
        budget // threads,
        f"{output}/t",
        target_options={"compressor": numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)},
        temp_store=f"{scratch}/t",
        temp_options={"compressor": None},
    )
    with dask.config.set(scheduler="threads", num_workers=threads):
        job.execute()


def by_cubed(store, output, scratch, chunks, budget, threads):
    import cubed
    import zarr

    spec = cubed.Spec(
        work_dir=scratch,
        allowed_mem=budget // threads,
        reserved_mem=0,
        executor_name="threads",
        executor_options={"max_workers": threads},
        zarr_compressor=None,
    )
    source = cubed.from_zarr(f"{store}/t", spec=spec)
    target = zarr.create_array(
        f"{output}/t",
        shape=source.shape,
        dtype=source.dtype,
        chunks=chunks,
        compressors=zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
    )
    cubed.to_zarr(source.rechunk(chunks), target)


if __name__ == "__main__":
    peer, *paths, lengths, budget, threads = sys.argv[1:]
    rechunk = {"rechunker": by_rechunker, "cubed": by_cubed}[peer]
    rechunk(*paths, tuple(map(int, lengths.split(","))), int(budget), int(threads))
