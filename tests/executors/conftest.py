import pytest
from support.needs import ROOT


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Keep each test from the developer's Dask settings, and let workers import the test tasks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setenv("HOME", str(tmp_path))
