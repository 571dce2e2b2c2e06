"""Help and shell completion."""

import subprocess
import sys

import pytest
from support.command import run, shell
from support.needs import need

from nc2zarr.cli.main import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_groups_its_options_and_ends_with_examples(command):
    options, _, examples = run(command, "--help").stdout.rpartition("Examples:")
    assert "\nGeneral:\n" in options
    assert f"nc2zarr {command}" in examples


def test_help_shows_defaults():
    text = " ".join(run("convert", "--help").stdout.split())
    assert all(f"[default: {value}]" in text for value in ("balanced", "checksum", "fast", "3"))


def test_help_loads_no_heavy_library():
    script = """if True:
        import sys
        from nc2zarr.cli.main import COMMANDS, cli
        for name in COMMANDS:
            cli([name, "--help"], standalone_mode=False)
        heavy = {"numpy", "rich", "zarr", "h5py", "netCDF4", "xarray", "dask", "asyncio"}
        sys.exit(", ".join(heavy & sys.modules.keys()) or None)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("con", ["convert"]),
        ("convert --zarr", ["--zarr-format"]),
        ("convert --access ti", ["timeseries"]),
        ("plan --fs l", ["lustre"]),
        ("rechunk --codec blosc", ["blosc-lz4", "blosc-zstd"]),
    ],
)
def test_bash_completes_commands_flags_and_words(typed, offered):
    need(shell("echo $BASH_VERSINFO") >= "4", "click completes in bash 4.4 and newer")
    script = f"""
        set +e
        eval "$(_NC2ZARR_COMPLETE=bash_source nc2zarr)"
        COMP_WORDS=(nc2zarr {typed}) COMP_CWORD={len(typed.split())}
        _nc2zarr_completion nc2zarr
        echo "${{COMPREPLY[@]}}"
    """
    assert shell(script).split() == offered
