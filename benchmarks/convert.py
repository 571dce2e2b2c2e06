"""Convert one file: nc2zarr against its peers and against the floor.

    python benchmarks/convert.py FOLDER [--parts race,layouts,growth,groups] [--jobs plain]

Inputs are made in FOLDER with `nc2zarr sample`, unless files of their names are there.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from harness import NC2ZARR, measure, print_table, remove, take_turns

HERE = Path(__file__).parent
STORAGE = {"plain": "plain", "deflate": "deflate", "packed3": "packed"}
CHUNKS = {"time": 24, "level": 13, "lat": 64, "lon": 128}
DAYS = 180  # hourly: 1.84 GB of float32
GIVEN = ["--chunks", ",".join(f"{dim}={length}" for dim, length in CHUNKS.items())]
UNSHARDED = [*GIVEN, "--shards", "none"]
SHARDED = [*GIVEN, "--shards", "time=240"]


def sample(path: Path, storage: str, days: int) -> Path:
    if not path.exists():
        flags = ["--variables", "t", "--grid", "64x128", "--storage", storage, "--days", days]
        measure([*NC2ZARR, "sample", path, *flags, "--quiet"])
    return path


def ours(source: Path, store: Path, *flags: str) -> list[object]:
    return [*NC2ZARR, "convert", source, store, "--quiet", *flags]


def peer(name: str, source: Path, store: Path) -> list[object]:
    lengths = ",".join(map(str, CHUNKS.values()))
    return [sys.executable, HERE / "convert_peers.py", name, source, store, lengths]


def floor(source: Path, store: Path, repeat: int) -> float:
    remove(store)
    measure(ours(source, store, *UNSHARDED, "--verify", "none"))
    command = [sys.executable, HERE / "floor.py", store / "t", source]
    return min(float(subprocess.check_output(command)) for _ in range(repeat))


def race(inputs: dict[str, Path], store: Path, repeat: int) -> None:
    rows = []
    for job, source in inputs.items():
        commands = {
            "nc2zarr": ours(source, store, *UNSHARDED),
            "unverified": ours(source, store, *UNSHARDED, "--verify", "none"),
            **{
                name: peer(name, source, store) for name in ("xarray", "distributed", "tensorstore")
            },
        }
        costs = take_turns(commands, repeat, lambda: remove(store))
        cells = [f"{cost.wall:.2f} s, {cost.peak_mb:.0f} MB" for cost in costs.values()]
        least = floor(source, store, repeat)
        rows.append([job, *cells, f"{least:.2f} s", costs["nc2zarr"].wall / least])
    print_table(["Job", *commands, "floor", "nc2zarr / floor"], rows)


def layouts(inputs: dict[str, Path], store: Path, repeat: int) -> None:
    flags = {"given chunks": UNSHARDED, "default layout": [], "shards": SHARDED}
    rows = []
    for job, source in inputs.items():
        commands = {name: ours(source, store, *own) for name, own in flags.items()}
        costs = take_turns(commands, repeat, lambda: remove(store)).values()
        rows.append([job, *(f"{cost.wall:.2f} s, {cost.peak_mb:.0f} MB" for cost in costs)])
    print_table(["Job", *flags], rows)


def growth(inputs: dict[str, Path], store: Path, repeat: int) -> None:
    """Peak memory for all of an input, and for its first tenth."""
    rows = []
    for job, source in inputs.items():
        tenth = sample(source.with_stem(f"{job}-tenth"), STORAGE[job], DAYS // 10)
        for name, flags in (("chunks", UNSHARDED), ("shards", SHARDED)):
            commands = {path.name: ours(path, store, *flags) for path in (tenth, source)}
            costs = take_turns(commands, 1, lambda: remove(store)).values()
            rows.append([f"{job}, {name}", *(f"{cost.peak_mb:.0f} MB" for cost in costs)])
    print_table(["Job", f"{DAYS // 10} days", f"{DAYS} days"], rows)


def groups(inputs: dict[str, Path], store: Path, repeat: int) -> None:
    source = store.with_name("groups.nc")
    measure([sys.executable, HERE / "convert_peers.py", "make-groups", source])
    cost = take_turns({"": ours(source, store)}, repeat, lambda: remove(store))[""]
    print_table(["Job", "nc2zarr"], [["472 groups of 3 variables", f"{cost.wall:.2f} s"]])


def main() -> None:
    parts = {part.__name__: part for part in (race, layouts, growth, groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--jobs", default=",".join(STORAGE))
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    inputs = {
        job: sample(options.folder / f"{job}.nc", STORAGE[job], DAYS)
        for job in options.jobs.split(",")
    }
    store = options.folder / "out.zarr"
    for part in options.parts.split(","):
        parts[part](inputs, store, options.repeat)
        print()
    remove(store)


if __name__ == "__main__":
    main()
