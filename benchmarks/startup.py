"""How long help and planning take, as whole processes: python benchmarks/startup.py"""

import sys

from harness import NC2ZARR, print_table, take_turns

PETABYTE = ["plan", "--shape", "time=750000,level=137,lat=1801,lon=3600", "--max-memory", "4GiB"]
COMMANDS = {
    "Python alone": [sys.executable, "-c", "pass"],
    "`--help`": [*NC2ZARR, "--help"],
    "`convert --help`": [*NC2ZARR, "convert", "--help"],
    "`plan` of 2.7 PB": [*NC2ZARR, *PETABYTE, "--workers", 1000],
    "The same for time series, with stages": [*NC2ZARR, *PETABYTE, "--access", "timeseries"],
}

if __name__ == "__main__":
    costs = take_turns(COMMANDS, repeat=7)
    print_table(("Command", "ms"), ((name, round(c.wall * 1000)) for name, c in costs.items()))
