"""Show a benchmark's results, and save them where the user asked."""

import shutil
import sys
import textwrap

import click

from nc2zarr.bench.sheet import Sheet, Table
from nc2zarr.bench.sheet_files import save_sheet, sheet_csv
from nc2zarr.cli.terminal import Terminal
from nc2zarr.options.reporting import Reporting


def show_sheet(terminal: Terminal, sheet: Sheet, reporting: Reporting) -> None:
    """Print first, so that a file that can't be written loses no measurement."""
    if reporting.csv == "-":
        terminal.result(sheet.to_json(), lambda: click.echo(sheet_csv(sheet), nl=False))
    else:
        terminal.result(sheet.to_json(), lambda: _render(terminal, sheet))
    for path in save_sheet(sheet, reporting):
        terminal.note(f"Saved {path}")


def _render(terminal: Terminal, sheet: Sheet) -> None:
    _paragraph(terminal, f"{sheet.title} ({sheet.setup_line()})" if sheet.setup else sheet.title)
    for table in sheet.tables:
        terminal.say()
        _table(terminal, table, titled=len(sheet.tables) > 1)
    terminal.say()
    for note in sheet.notes:
        _paragraph(terminal, f"Note: {note}")
    for sentence in sheet.verdict:
        _paragraph(terminal, sentence)


def _table(terminal: Terminal, table: Table, *, titled: bool) -> None:
    columns = [column for column in table.columns if not column.detail]
    terminal.table(
        [column.heading for column in columns],
        [[column.format(row.get(column.key)) for column in columns] for row in table.rows],
        title=table.title if titled else None,
        right=[column.heading for column in columns if column.unit != "text"],
    )


def _paragraph(terminal: Terminal, text: str) -> None:
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    terminal.say(text)
