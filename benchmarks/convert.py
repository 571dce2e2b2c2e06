"""Convert NetCDF: nc2zarr against its peers and against the floor.

    python benchmarks/convert.py FOLDER [--parts race,dask,layouts,growth,groups] [--jobs plain]

Inputs are made in FOLDER with `nc2zarr sample`, unless files of their names are there.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from harness import NC2ZARR, Cost, floor, measure, print_table, remove, take_turns

PEERS = [sys.executable, Path(__file__).with_name("convert_peers.py")]
STORAGE = {"plain": "plain", "deflate": "deflate", "packed3": "packed"}
DAYS = 180  # hourly: 1.84 GB of float32
DIMS = ("time", "level", "lat", "lon")
CHUNKS = dict.fromkeys(STORAGE, (24, 13, 64, 128))
CHUNKS |= {"daily": (240, 13, 32, 64), "series": (24 * DAYS, 1, 16, 16)}
SHARDS = "time=240"


def sample(path: Path, storage: str, days: int) -> Path:
    if not path.exists():
        flags = ["--variables", "t", "--grid", "64x128", "--storage", storage, "--days", days]
        measure([*NC2ZARR, "sample", path, *flags, "--quiet"])
    return path


def sources(folder: Path, job: str) -> list[Path]:
    """`series` reads the file of `deflate`, and `daily` the same values in files of 12 steps."""
    name = job if job in STORAGE else "deflate"
    whole = sample(folder / f"{name}.nc", STORAGE[name], DAYS)
    if job != "daily":
        return [whole]
    if not (folder / job).exists():
        measure([*PEERS, "split", whole, folder / job])
    return sorted((folder / job).glob("*.nc"))


def ours(files: list[Path], store: Path, *flags: str) -> list[object]:
    return [*NC2ZARR, "convert", *files, store, "--quiet", *flags]


def given(job: str, shards: str = "none") -> list[str]:
    lengths = ",".join(f"{dim}={n}" for dim, n in zip(DIMS, CHUNKS[job], strict=True))
    return ["--chunks", lengths, "--shards", shards]


def peer(name: str, job: str, files: list[Path], store: Path) -> list[object]:
    return [*PEERS, name, store, ",".join(map(str, CHUNKS[job])), *files]


def floor_of(files: list[Path], model: Path, flags: list[str]) -> Callable[[], Cost]:
    remove(model)
    measure(ours(files, model, *flags, "--verify", "none"))
    return floor(model / "t", files)


def prepare(store: Path) -> None:
    """Touch the memory that a run will take.

    A virtual machine hands free pages back to its host. A run that gets those takes up to twice as
    long, whichever tool it is.
    """
    remove(store)
    measure([sys.executable, "-c", f"import numpy; numpy.ones({3 * 10**9}, 'u1')"])


def race(inputs: dict[str, list[Path]], store: Path, repeat: int) -> None:
    rows = []
    for job, files in inputs.items():
        commands = {
            "nc2zarr": ours(files, store, *given(job)),
            "unverified": ours(files, store, *given(job), "--verify", "none"),
            **{name: peer(name, job, files, store) for name in ("xarray", "tensorstore")},
            "floor": floor_of(files, store.with_stem("model"), given(job)),
        }
        costs = take_turns(commands, repeat, lambda: prepare(store))
        least = costs.pop("floor").wall
        cells = [f"{cost.wall:.2f} s, {cost.peak_mb:,.0f} MB" for cost in costs.values()]
        rows.append([job, *cells, f"{least:.2f} s", costs["nc2zarr"].wall / least])
    print_table(["Job", *commands, "nc2zarr / floor"], rows)


def dask(inputs: dict[str, list[Path]], store: Path, repeat: int) -> None:
    rows = []
    for job, files in inputs.items():
        commands = {
            "--executor dask": ours(files, store, *given(job), "--executor", "dask"),
            "distributed": peer("distributed", job, files, store),
        }
        own, other = take_turns(commands, repeat, lambda: remove(store)).values()
        rows.append([job, own.wall, other.wall, other.wall / own.wall])
    print_table(["Job", *commands, "Times as fast"], rows)


def layouts(inputs: dict[str, list[Path]], store: Path, repeat: int) -> None:
    rows = []
    for job in (job for job in inputs if job in STORAGE):
        files, series = inputs[job], ["--access", "timeseries"]
        commands = {
            "given chunks": ours(files, store, *given(job)),
            "shards": ours(files, store, *given(job, SHARDS)),
            "default": ours(files, store),
            "its floor": floor_of(files, store.with_stem("model"), []),
            "time series": ours(files, store, *series),
            "their floor": floor_of(files, store.with_stem("model-series"), series),
        }
        costs = take_turns(commands, repeat, lambda: prepare(store)).values()
        rows.append([job, *(cost.wall for cost in costs)])
    print_table(["Job", *commands], rows)


def growth(inputs: dict[str, list[Path]], store: Path, repeat: int) -> None:
    """Peak memory for all of an input, and for its first tenth."""
    rows = []
    for job in (job for job in inputs if job in STORAGE):
        (source,) = inputs[job]
        tenth = sample(source.with_stem(f"{job}-tenth"), STORAGE[job], DAYS // 10)
        for name, flags in (("chunks", given(job)), ("shards", given(job, SHARDS))):
            commands = {path.name: ours([path], store, *flags) for path in (tenth, source)}
            costs = take_turns(commands, 1, lambda: remove(store)).values()
            rows.append([f"{job}, {name}", *(f"{cost.peak_mb:.0f} MB" for cost in costs)])
    print_table(["Job", f"{DAYS // 10} days", f"{DAYS} days"], rows)


def groups(inputs: dict[str, list[Path]], store: Path, repeat: int) -> None:
    source = store.with_name("groups.nc")
    measure([*PEERS, "make-groups", source])
    cost = take_turns({"": ours([source], store)}, repeat, lambda: remove(store))[""]
    print_table(["Job", "nc2zarr"], [["472 groups of 3 variables", f"{cost.wall:.2f} s"]])


def main() -> None:
    parts = {part.__name__: part for part in (race, dask, layouts, growth, groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--jobs", default=",".join(CHUNKS))
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    inputs = {job: sources(options.folder, job) for job in options.jobs.split(",")}
    store = options.folder / "out.zarr"
    for part in options.parts.split(","):
        parts[part](inputs, store, options.repeat)
        print(flush=True)
    for name in ("out", "model", "model-series"):
        remove(store.with_stem(name))


if __name__ == "__main__":
    main()
