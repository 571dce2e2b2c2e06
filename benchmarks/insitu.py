"""What in situ output costs a simulation, beside NetCDF, deisa-dask and a plain socket.

python benchmarks/insitu.py output [--deisa ENV/bin/python] [--blocks 64kB 1MB]
python benchmarks/insitu.py socket
python benchmarks/insitu.py messages
"""

import argparse
import collections
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import NC2ZARR, measure, print_table

from nc2zarr.model.sizes import parse_size

ROLES = Path(__file__).with_name("insitu_roles.py")
RANKS = 2
# The solver takes this long to compute a step, or as long as this rate needs for its block.
LEAST_PAUSE, SOLVER_BYTES_A_SECOND = 0.05, 200e6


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
    return min(rank["began"] for rank in said), max(rank["stalled"] for rank in said)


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
    if said["steps"] != run[1]:
        print(
            f"Through {output}, {said['steps']} of {run[1]} steps were analysed.", file=sys.stderr
        )
    return stalled, said["ended"] - began


def output_rows(blocks, deisa):
    with cluster() as address:
        # Workers import on their first task.
        through_ingest(address, 64_000, 2, 0)
        through_analysis(start("adapter", address, "max"), "bridge", address, 64_000, 2, 0)
        for block in blocks:
            nbytes = parse_size(block)
            pause = max(nbytes / SOLVER_BYTES_A_SECOND, LEAST_PAUSE)
            steps = max(round(2 / pause), 8)
            run = nbytes, steps, pause
            found = {
                "NetCDF, convert": through_netcdf(*run),
                "ingest": through_ingest(address, *run),
            }
            consumer = start("adapter", address, "max")
            found["Adapter"] = through_analysis(consumer, "bridge", address, *run)
            if deisa:
                with cluster(deisa) as theirs:
                    consumer = start("deisa", theirs, python=deisa)
                    found["deisa-dask"] = through_analysis(
                        consumer, "deisa", theirs, *run, python=deisa
                    )
            for route, (stalled, total) in found.items():
                share = stalled / found["NetCDF, convert"][0]
                yield block, steps, route, f"{stalled / steps * 1e3:.3g}", share, total


def socket_rows(blocks):
    with cluster() as address:
        for block in blocks:
            nbytes = parse_size(block)
            steps = min(int(6e9 // nbytes), 500)
            plain, ours = [], []
            for _ in range(3):
                plain.append(answers(start("plain_socket", nbytes, steps))[0]["stalled"])
                consumer = start("adapter", address, "nothing")
                ours.append(
                    through_analysis(consumer, "bridge", address, nbytes, steps, 0, ranks=1)[0]
                )
            rates = [round(nbytes * steps / min(seconds) / 1e6) for seconds in (plain, ours)]
            yield block, *rates, f"{min(plain) / min(ours):.0%}"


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
    given = parser.parse_args()
    if given.table == "output":
        columns = ["Block", "Steps", "Route", "Stall, ms a step", "Of NetCDF's", "Result after, s"]
        print_table(columns, output_rows(given.blocks, given.deisa))
    elif given.table == "socket":
        print_table(["Block", "Socket, MB/s", "Bridge, MB/s", "Share"], socket_rows(given.blocks))
    else:
        print_table(["Ranks", "Messages a step"], message_rows())
