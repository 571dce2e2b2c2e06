"""Batch systems for tests: the real Slurm that CI starts, and stand-ins for the others."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from support.needs import need

LOOPBACK = ("--interface", "lo0" if sys.platform == "darwin" else "lo")
_COMMANDS = {
    "lsf": ("bsub", "bkill", "bjobs", "blaunch"),
    "pbs": ("qsub", "qdel", "qstat", "mpirun"),
    "sge": ("qsub", "qdel", "qstat", "mpirun"),
}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


class StandIn:
    def __init__(self, system, folder):
        self.system, self.state = system, folder

    def jobs(self):
        return sorted(path.parent for path in self.state.glob("*/pid"))

    def active(self):
        return [job.name for job in self.jobs() if not (job / "exit").exists()]

    def exits(self):
        wait_until(lambda: not self.active())
        return [(job / "exit").read_text() for job in self.jobs()]

    def options(self):
        return [(job / "options").read_text().splitlines() for job in self.jobs()]

    def launches(self):
        return [json.loads(line) for line in (self.state / "launches").read_text().splitlines()]

    def cancel(self, *jobs):
        subprocess.run([self.state / "bin" / _COMMANDS[self.system][1], *jobs], check=True)


@contextmanager
def stand_in(system, folder, monkeypatch, *more_commands):
    """Put a batch system's commands first on the PATH, and end its jobs afterwards."""
    (folder / "bin").mkdir(parents=True)
    program = Path(__file__).with_name("stand_in_queue.py")
    for name in (*_COMMANDS[system], *more_commands):
        words = shlex.join([sys.executable, "-S", str(program), system, str(folder), name])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    queue = StandIn(system, folder)
    try:
        yield queue
    finally:
        queue.cancel(*queue.active())


class Slurm:
    """Sees only the jobs that were submitted from one test's folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def active(self, *options):
        listing = subprocess.check_output(["squeue", "-h", "-o", "%A %Z", *options], text=True)
        rows = (line.partition(" ") for line in listing.splitlines())
        return [job for job, _, folder in rows if folder.startswith(self.folder)]

    def drain(self):
        wait_until(lambda: not self.active(), 300)

    def cancel(self, *jobs):
        if jobs:
            subprocess.run(["scancel", *jobs], check=True)


@contextmanager
def slurm(folder, monkeypatch):
    conf = os.environ.get("NC2ZARR_TEST_SLURM_CONF")
    need(conf, "needs the Slurm of .ci/services/slurm.sh")
    monkeypatch.setenv("SLURM_CONF", conf)
    monkeypatch.chdir(folder)
    queue = Slurm(folder)
    try:
        yield queue
    finally:
        queue.cancel(*queue.active())
