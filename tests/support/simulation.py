"""A Dask cluster on loopback, and simulations whose ranks are threads."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from distributed import Client, LocalCluster
from support.needs import ROOT, need

from nc2zarr.insitu import Bridge, Field
from nc2zarr.model.box import Box

EXAMPLES = ROOT / "examples" / "insitu"
TOOLS = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
SHAPE = (7, 10)
UNEVEN = [Box((0, 0), (3, 4)), Box((0, 4), (3, 10)), Box((3, 0), (7, 4)), Box((3, 4), (7, 10))]


@contextlib.contextmanager
def local_client(workers=2, **settings):
    settings = {"processes": False, "threads_per_worker": 1, "memory_limit": 0} | settings
    place = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, **place, **settings) as cluster, Client(cluster) as client:
        yield client


def redis_url():
    url = os.environ.get("NC2ZARR_TEST_REDIS")
    need(url, "set NC2ZARR_TEST_REDIS to the redis:// address of a server for tests")
    return url


def truth(step, name="u"):
    """A field in which every step, cell and name has another value."""
    return np.arange(70.0).reshape(SHAPE) + 100 * step + ord(name) / 256


def field(box, **more):
    described = {"dims": ("y", "x"), "shape": SHAPE, "dtype": "f8"}
    return Field(**{**described, "offset": box.start, "size": box.shape, **more})


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Ranks:
    """Runs `main(rank)` for each rank, in the background."""

    def __init__(self, main, count):
        pool = ThreadPoolExecutor(count)
        self.futures = [pool.submit(main, rank) for rank in range(count)]
        pool.shutdown(wait=False)

    def results(self):
        return [future.result(60) for future in self.futures]

    def errors(self):
        return [str(future.exception(60)) for future in self.futures]


def simulate(client, steps, boxes=UNEVEN, names="u", values=truth, fields=None, **settings):
    """Publish `values` at some steps. Each rank returns the (name, step) pairs that it sent."""

    def main(rank):
        arrays = {name: field(boxes[rank], **(fields or {}).get(name, {})) for name in names}
        address, options = client.scheduler.address, {"timeout": 30} | settings
        with Bridge(address, rank, len(boxes), arrays, **options) as bridge:
            return [
                (name, step)
                for step in steps
                for name in names
                if bridge.publish(name, values(step, name)[boxes[rank].slices], step)
            ]

    return Ranks(main, len(boxes))


def run_program(*words, cwd, ranks=None):
    """Start a program in the background, under mpiexec if it has `ranks`. Give `.result()`."""
    if ranks:
        need(shutil.which("mpiexec", path=TOOLS), "needs mpiexec: pip install mpich mpi4py")
        words = ("mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", ranks, *words)
    settings = {"cwd": cwd, "env": os.environ | {"PATH": TOOLS}, "timeout": 300}
    command = list(map(str, words))
    return Ranks(
        lambda _: subprocess.run(command, capture_output=True, text=True, **settings), 1
    ).futures[0]


def output_of(program):
    done = program.result()
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
