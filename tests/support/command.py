"""Run the command as a user would."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from nc2zarr.cli.main import cli

COMMAND = [sys.executable, "-m", "nc2zarr"]


def run(*arguments, status=0, env=None):
    """Run in this process and check the exit status. The result has `stdout` and `stderr`."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == status, f"exit {result.exit_code}\n{result.output}"
    return result


def run_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    """Return the message of a run that must be refused."""
    return run(*arguments, status=2).stderr


def spawn(*arguments, **popen):
    """Start a real process, with its output piped as text."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **(pipes | popen))


def shell(script):
    """Run lines of bash that call this Python's nc2zarr, and return their stdout."""
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"PATH": path},
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout
