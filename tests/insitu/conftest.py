import shutil
import sys

import pytest
from support.needs import need, slow
from support.simulation import EXAMPLES, TOOLS, local_client, output_of, run_program


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A copy of the examples, with the shim and the solvers compiled."""
    slow()
    for tool in ("make", "cc", "gfortran", "mpicc"):
        need(shutil.which(tool, path=TOOLS), f"needs {tool}")
    folder = tmp_path_factory.mktemp("examples")
    leftovers = shutil.ignore_patterns(*(EXAMPLES / ".gitignore").read_text().split())
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True, ignore=leftovers)
    strict = "-O2 -Wall -Wextra -Werror"
    flags = (
        f"CFLAGS={strict} -std=c11",
        f"FFLAGS={strict} -std=f2018 -ffpe-trap=invalid,zero,overflow",
    )
    output_of(run_program("make", f"PYTHON={sys.executable}", *flags, cwd=folder))
    return folder
