"""The commands in the README and the guides work as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support.command import shell
from support.needs import ROOT, slow

from nc2zarr.cli.main import COMMANDS, load_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def installs(code):
    return "dev.py" in code


def pages_with(*languages):
    pages = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pages_with("sh", "python")
def test_a_page_s_blocks_run_in_order(page):
    slow()
    Path("examples").symlink_to(ROOT / "examples")
    for language, code in blocks(page, "sh", "python"):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], check=True)
        elif not installs(code):
            shell(code)


@pytest.mark.timeout(1800)
def test_the_readme_sets_up_a_fresh_clone(monkeypatch):
    slow()
    set_ups = [code for _, code in blocks(ROOT / "README.md", "sh") if installs(code)]
    assert set_ups
    # The tests that one of them starts include this one, so they are only collected.
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only")
    for number, code in enumerate(set_ups):
        shell(f"git clone -q {shlex.quote(str(ROOT))} {number}\ncd {number}\n{code}")


@pages_with("console")
def test_commands_that_cannot_run_here_have_real_flags(page):
    text = "".join(code for _, code in blocks(page, "console")).replace("\\\n", " ")
    for line in re.findall(r"^\$ (?:\w+=\S+ )*nc2zarr ([a-z].*)", text, re.MULTILINE):
        name, *arguments = shlex.split(re.split(r" [|>;&]", line)[0], comments=True)
        assert name in COMMANDS, line
        load_command(name).make_context(name, arguments)


def test_the_migration_tables_name_real_flags():
    rows = [line for line in (ROOT / "docs/migration.md").read_text().splitlines() if "|" in line]
    named = {flag for row in rows for flag in re.findall(r"--\w[\w-]+", row.split("|")[-2])}
    params = (param for name in COMMANDS for param in load_command(name).params)
    known = {flag for param in params if isinstance(param, click.Option) for flag in param.opts}
    assert named
    assert named <= known
