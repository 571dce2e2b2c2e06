"""nc2zarr.toml and the NC2ZARR_* variables."""

import json
from pathlib import Path

import pytest
import zarr
from support.command import refusal, run, run_json
from support.files import assert_same, write_weather

SHAPE = ("plan", "--shape", "time=100,lat=6")
SETTINGS = """\
# Température
inputs = ["données.nc"]
output = "out.zarr"

zarr-format = 2
chunks = { time = 5, lat = -1 }
max_memory = "1 GiB"

[variable.u]
chunks = "time=3"
codec = "zstd:7"
"""


def configure(text, name="nc2zarr.toml"):
    Path(name).write_text(text)


def test_the_file_alone_can_describe_a_conversion():
    configure(SETTINGS)
    source = write_weather("données.nc", names="tu")
    run("convert")
    assert_same("out.zarr", source)
    store = zarr.open_group("out.zarr")
    assert store.metadata.zarr_format == 2
    assert (store["t"].chunks, store["u"].chunks) == ((5, 6, 8), (3, 6, 8))
    assert store["u"].compressors[0].level == 7


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n"), ("utf-8", "  \n\n")],
)
def test_the_file_is_read_however_it_was_saved(encoding, newline):
    write_weather("données.nc", names="tu")
    Path("nc2zarr.toml").write_bytes(SETTINGS.replace("\n", newline).encode(encoding))
    plan = run_json("plan")
    assert (plan["max_memory"], plan["variables"]["u"]["chunks"]) == (2**30, [3, 6, 8])


def test_flags_beat_variables_which_beat_the_file():
    def workers(*flags, **env):
        return json.loads(run(*SHAPE, *flags, env=env).stdout)["workers"]

    configure("workers = 5\njson = true")
    configure("workers = 6\njson = true", "other.toml")
    assert workers() == workers(NC2ZARR_WORKERS="") == 5
    assert workers("--config", "other.toml") == workers(NC2ZARR_CONFIG="other.toml") == 6
    assert workers(NC2ZARR_WORKERS="7") == 7
    assert workers("--workers", 8, NC2ZARR_WORKERS="7") == 8


def test_a_flag_turns_off_a_switch_that_the_file_set():
    configure("dry-run = true")
    run("convert", write_weather("a.nc"), "a.zarr")
    assert not Path("a.zarr").exists()
    run("convert", "a.nc", "a.zarr", "--no-dry-run")
    assert_same("a.zarr", "a.nc")


def test_paths_on_the_command_line_replace_those_in_the_file():
    configure('inputs = "gone.nc"\noutput = "unused.zarr"')
    run("convert", write_weather("a.nc"), "a.zarr")
    assert_same("a.zarr", "a.nc")
    assert not Path("unused.zarr").exists()


def test_a_path_may_start_at_home(tmp_path):
    (tmp_path / "home").mkdir()
    configure('inputs = ["~/a.nc"]\noutput = "~/a.zarr"')
    source = write_weather("home/a.nc")
    run("convert", env={"HOME": str(tmp_path / "home")})
    assert_same("home/a.zarr", source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrokers = 4", "no option 'wrokers'. Did you mean 'workers'?"),
        ("max_memroy = 4", "Did you mean 'max-memory'?"),
        ("input = 'a.nc'", "Did you mean 'inputs'?"),
        ("[convert]\nworkers = 4", "under no heading"),
        ("[variables.data]\ncodec = 'small'", "go under [variable.NAME]"),
        ("[variable.data]\ncodek = 'small'", "Did you mean 'codec'?"),
        ("workers = 'many'", "workers: 'many' is not a whole number"),
        ("workers = true", "workers: 'True' is not a whole number"),
        ("codec = ['a', 'b']", "codec: ['a', 'b'] is not text"),
        ("json = 'perhaps'", "json: 'perhaps' is not a valid boolean"),
        ("dry-run = true\ndry_run = false", "sets an option twice"),
        ("\nworkers: 4", "at line 2"),
        ("workers = " + "9" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_the_file_s_name(text, message):
    configure(text)
    error = refusal(*SHAPE)
    assert "nc2zarr.toml" in error
    assert message in error


def test_a_mistake_in_a_variable_names_it():
    assert "NC2ZARR_FS: 'gfps'" in run(*SHAPE, env={"NC2ZARR_FS": "gfps"}, status=2).stderr


def test_other_files_are_refused_for_what_they_are():
    configure("input:\n  paths: a.nc", "old.yml")
    assert "migration" in refusal(*SHAPE, "--config", "old.yml")
    assert "gone.toml can't be read" in refusal(*SHAPE, "--config", "gone.toml")
    assert "not UTF-8" in refusal(*SHAPE, "--config", write_weather("a.nc"))
