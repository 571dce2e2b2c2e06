"""The local path on a system that has POSIX and nothing of Linux's own, as a Mac does."""

import subprocess
import sys

import numpy as np
from support.files import field, read_store, write_weather

WITHOUT_LINUX = """if True:
    import mmap, os, sys, traceback

    def deny(event, arguments):
        if event in ("open", "os.listdir", "os.scandir"):
            if str(arguments[0]).startswith(("/proc", "/sys", "/dev/shm")):
                # psutil has a backend for each system.
                if not any("psutil" in f.f_code.co_filename for f, _ in traceback.walk_stack(None)):
                    raise FileNotFoundError(arguments[0])

    sys.addaudithook(deny)
    access = os.access
    os.access = lambda path, *rest: not str(path).startswith("/proc") and access(path, *rest)
    only_linux = (
        "sched_getaffinity sched_setaffinity posix_fadvise posix_fallocate fdatasync O_DIRECT "
        "O_TMPFILE O_NOATIME O_PATH copy_file_range splice memfd_create pidfd_open pipe2 eventfd "
        "getxattr MAP_POPULATE MADV_HUGEPAGE"
    )
    os.process_cpu_count = os.cpu_count
    for module in (os, mmap):
        for name in only_linux.split():
            vars(module).pop(name, None)

    from nc2zarr.cli.main import cli

    for line in sys.argv[1:]:
        assert not cli([*line.split(), "--debug"], standalone_mode=False), line
"""


def test_the_local_commands_need_nothing_that_only_linux_has():
    write_weather("a.nc", range(6), zlib=True)
    write_weather("b.nc", range(6, 9), format="NETCDF3_CLASSIC")
    commands = [
        "plan a.nc",
        "convert a.nc a.zarr --sync --chunks time=4",
        "convert b.nc a.zarr --append",
        "verify a.zarr a.nc b.nc",
        "rechunk a.zarr b.zarr --access timeseries",
        "rechunk a.zarr b.zarr --overwrite --profile trace.json",
        "info b.zarr",
        "query b.zarr t>270",
        "bench-read a.zarr b.zarr --patterns map --repeat 1",
    ]
    done = subprocess.run([sys.executable, "-c", WITHOUT_LINUX, *commands], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    np.testing.assert_array_equal(read_store("b.zarr").t, field(9))
