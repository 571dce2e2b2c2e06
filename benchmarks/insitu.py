"""What in situ output costs a simulation, beside NetCDF, deisa-dask and a plain socket.

python benchmarks/insitu.py output [--deisa ENV/bin/python] [--blocks 64kB 1MB] [--repeat 3]
python benchmarks/insitu.py socket
python benchmarks/insitu.py messages
"""

import argparse
import collections
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import NC2ZARR, measure, print_table

from nc2zarr.model.sizes import parse_size

ROLES = Path(__file__).with_name("insitu_roles.py")
RANKS = 2
# The solver takes this long to compute a step, or as long as this rate needs for its block.
LEAST_PAUSE, SOLVER_BYTES_A_SECOND = 0.05, 200e6
# Bytes, steps and pause of a run that lets a cluster import what its first tasks need.
WARM_UP = 64_000, 4, LEAST_PAUSE
SOCKET_BYTES = 16 * 10**9


def start(*words, python=sys.executable, ranks=None, **popen):
    mpiexec = [Path(python).with_name("mpiexec"), "-launcher", "fork", "-localhost", "127.0.0.1"]
    command = [*([*mpiexec, "-n", ranks] if ranks else []), python, ROLES, *words]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **popen)


def answers(process):
    text = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"exit {process.returncode}: {process.args}")
    return [json.loads(line) for line in text.splitlines()]


@contextlib.contextmanager
def cluster(python=sys.executable):
    with start("cluster", python=python, stdin=subprocess.PIPE) as process:
        yield process.stdout.readline().strip()
        process.communicate()


def simulate(output, where, nbytes, steps, pause, ranks=RANKS, python=sys.executable):
    """Return when the first step began, and the seconds that the slowest rank spent in output."""
    said = answers(start("rank", output, where, nbytes, steps, pause, python=python, ranks=ranks))
    return min(rank["began"] for rank in said), max(sum(rank["stalls"]) for rank in said)


def through_netcdf(*run):
    with tempfile.TemporaryDirectory() as folder:
        began, stalled = simulate("netcdf", folder, *run)
        measure([*NC2ZARR, "convert", f"{folder}/*.nc", f"{folder}/out.zarr", "--quiet"])
        return stalled, time.time() - began


def through_ingest(address, *run):
    with tempfile.TemporaryDirectory() as folder:
        command = [*NC2ZARR, "ingest", f"{folder}/out.zarr", "--scheduler", address, "--quiet"]
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as ingest:
            began, stalled = simulate("bridge", address, *run)
            assert json.load(ingest.stdout)["steps_taken"] == run[1]
        return stalled, time.time() - began


def through_analysis(consumer, output, address, *run, **where):
    began, stalled = simulate(output, address, *run, **where)
    (said,) = answers(consumer)
    assert said["steps"] >= run[1] - 1, f"{output} lost steps: {said}"
    if said["steps"] != run[1]:
        print(
            f"Through {output}, {said['steps']} of {run[1]} steps were analysed.", file=sys.stderr
        )
    return stalled, said["ended"] - began


def through_adapter(address, *run):
    return through_analysis(start("adapter", address, "max"), "bridge", address, *run)


def through_deisa(python, *run):
    """Each run gets a new cluster, since on a used one deisa-dask takes the run for ended."""
    with cluster(python) as address:
        answers(start("warm_deisa", address, python=python))
        consumer = start("deisa", address, python=python)
        return through_analysis(consumer, "deisa", address, *run, python=python)


def output_rows(blocks, deisa, repeat):
    """The routes take turns, and each figure is the median of its runs."""
    with cluster() as address:
        routes = {
            "NetCDF, convert": through_netcdf,
            "ingest": partial(through_ingest, address),
            "Adapter": partial(through_adapter, address),
        }
        routes["ingest"](*WARM_UP)
        routes["Adapter"](*WARM_UP)
        if deisa:
            routes["deisa-dask"] = partial(through_deisa, deisa)
        for block in blocks:
            nbytes = parse_size(block)
            pause = max(nbytes / SOLVER_BYTES_A_SECOND, LEAST_PAUSE)
            steps = max(round(2 / pause), 8)
            turns = [[way(nbytes, steps, pause) for way in routes.values()] for _ in range(repeat)]
            baseline = statistics.median(turn[0][0] for turn in turns)
            for route, runs in zip(routes, zip(*turns, strict=True), strict=True):
                stalled, total = map(statistics.median, zip(*runs, strict=True))
                yield block, steps, route, f"{stalled / steps * 1e3:.3g}", stalled / baseline, total


def socket_rows(blocks, repeat):
    """The bridge's whole run includes the first touch of its buffers, and the socket's does not."""
    with cluster() as address:
        for block in blocks:
            nbytes = parse_size(block)
            steps = min(SOCKET_BYTES // nbytes, 1000)
            turns = []
            for _ in range(repeat):
                (plain,) = answers(start("plain_socket", nbytes, steps))
                consumer = start("adapter", address, "nothing")
                (rank,) = answers(start("rank", "bridge", address, nbytes, steps, 0, ranks=1))
                assert answers(consumer)[0]["steps"] == steps
                # With the buffer full, a block is published as fast as an earlier one is taken.
                steady = statistics.mean(rank["stalls"][steps // 2 : steps])
                turns.append((plain["seconds"] / steps, sum(rank["stalls"]) / steps, steady))
            plain, *ours = (nbytes / min(each) / 1e6 for each in zip(*turns, strict=True))
            yield block, steps, round(plain), *(f"{r:.0f} ({r / plain:.0%})" for r in ours)


def count_messages(dask_scheduler):
    heard = dask_scheduler.heard = collections.Counter()

    def counting(name, handler):
        return lambda **given: (heard.update([name]), handler(**given))[1]

    for name, handler in dask_scheduler.stream_handlers.items():
        dask_scheduler.stream_handlers[name] = counting(name, handler)

    class Counting(dict):
        def __getitem__(self, name):
            heard.update([name])
            return super().__getitem__(name)

    dask_scheduler.handlers = Counting(dask_scheduler.handlers)


def message_rows():
    """Runs of two lengths tell a step's messages from the start's. Heartbeats are left out."""
    from distributed import Client

    def so_far(dask_scheduler):
        return sum(n for name, n in dask_scheduler.heard.items() if "heartbeat" not in name)

    with cluster() as address, Client(address) as client:
        client.run_on_scheduler(count_messages)
        for ranks in (1, 4, 16):
            counts = []
            for steps in (10, 210):
                before, consumer = (
                    client.run_on_scheduler(so_far),
                    start("adapter", address, "nothing"),
                )
                through_analysis(consumer, "bridge", address, 64_000, steps, 0, ranks=ranks)
                counts.append(client.run_on_scheduler(so_far) - before)
            yield ranks, (counts[1] - counts[0]) / 200


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["output", "socket", "messages"])
    parser.add_argument("--blocks", nargs="+", default=["64kB", "1MB", "16MB", "256MB"])
    parser.add_argument("--deisa", metavar="PYTHON", help="one with deisa-dask, mpi4py and mpich")
    parser.add_argument("--repeat", type=int, default=3)
    given = parser.parse_args()
    if given.table == "output":
        columns = ["Block", "Steps", "Route", "Stall, ms a step", "Of NetCDF's", "Result after, s"]
        print_table(columns, output_rows(given.blocks, given.deisa, given.repeat))
    elif given.table == "socket":
        columns = ["Block", "Blocks", "Socket, MB/s", "Bridge, whole run", "Bridge, second half"]
        print_table(columns, socket_rows(given.blocks, given.repeat))
    else:
        print_table(["Ranks", "Messages a step"], message_rows())
