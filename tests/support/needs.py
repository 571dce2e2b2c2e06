"""Skips that are not allowed in CI."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
IN_CI = os.environ.get("CI") == "true"


def need(condition, reason):
    """Skip unless the condition holds. CI provides everything, so there it is a failure."""
    if not condition:
        (pytest.fail if IN_CI else pytest.skip)(reason)


def slow():
    """Keep a test out of the quick run."""
    need(IN_CI or os.environ.get("NC2ZARR_TEST_SLOW"), "slow: set NC2ZARR_TEST_SLOW=1 to run it")
