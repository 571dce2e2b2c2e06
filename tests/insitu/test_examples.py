"""examples/insitu, under a real mpiexec."""

import difflib
import json
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from support.command import run
from support.needs import slow
from support.simulation import EXAMPLES, output_of, run_program

HEAT = (sys.executable, EXAMPLES / "heat.py")


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    slow()
    folder = tmp_path_factory.mktemp("serial")
    output_of(run_program(*HEAT, "--netcdf", "run", cwd=folder, ranks=1))
    values = xr.load_dataset(folder / "run" / "heat-0.nc")
    assert (values.temperature.sum(["y", "x"]).diff("step") < 0).all()
    return values


@pytest.fixture
def scheduler(client, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    return tmp_path / "scheduler.json"


@pytest.mark.parametrize(
    ("solver", "ranks", "every"),
    [
        ((*HEAT, "--scheduler"), 4, 1),
        (("./heat_c", "heat.yaml"), 4, 2),
        (("./heat_fortran", "heat.yaml"), None, 2),
    ],
    ids=["python", "c", "fortran"],
)
def test_the_ingested_store_holds_a_serial_runs_values(
    serial, built, scheduler, tmp_path, solver, ranks, every
):
    program = run_program(*solver, scheduler, cwd=built, ranks=ranks)
    run("ingest", tmp_path / "heat.zarr", "--scheduler", scheduler)
    output_of(program)
    stored = xr.open_zarr(tmp_path / "heat.zarr")
    xr.testing.assert_equal(stored.load(), serial.isel(step=slice(None, None, every)))
    assert stored.temperature.attrs == serial.temperature.attrs


def test_the_analysis_gives_the_same_numbers_post_hoc_and_in_situ(serial, scheduler, tmp_path):
    def analyse(script):
        program = run_program(sys.executable, EXAMPLES / script, scheduler, cwd=tmp_path)
        return json.loads(output_of(program))

    output_of(run_program(*HEAT, "--netcdf", "run", cwd=tmp_path, ranks=4))
    post_hoc = analyse("pca_post_hoc.py")
    solver = run_program(*HEAT, "--scheduler", scheduler, cwd=tmp_path, ranks=4)
    in_situ = analyse("pca_in_situ.py")
    output_of(solver)
    for key in ("singular_values", "components"):
        assert_allclose(in_situ[key], post_hoc[key], rtol=1e-9, atol=1e-11)
    rows = serial.temperature.values.reshape(-1, serial.sizes["x"])
    exact = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    assert_allclose(in_situ["singular_values"][0], exact[0], rtol=0.05)


def test_the_two_analyses_differ_by_two_lines():
    scripts = ((EXAMPLES / f"pca_{kind}.py").read_text() for kind in ("post_hoc", "in_situ"))
    lines = (list(filter(None, text.splitlines())) for text in scripts)
    changes = [line[0] for line in difflib.ndiff(*lines)]
    assert (changes.count("-"), changes.count("+")) == (2, 2)
