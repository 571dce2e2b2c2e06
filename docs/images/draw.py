"""Redraw the pictures in this folder from real runs: python docs/images/draw.py"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

HERE = Path(__file__).resolve().parent
YEAR = "--shape time=8760,level=13,lat=128,lon=256 --workers 8 --max-memory 4GiB --fs gpfs"
SESSION = [
    "convert era5.nc era5.zarr",
    "convert era5.nc series.zarr --variables t --access timeseries --fs gpfs",
    "verify era5.zarr",
]
FONT, LINE, MARGIN = 13, 19, 16


def nc2zarr(arguments: str, folder: str | Path) -> list[str]:
    command = [sys.executable, "-m", "nc2zarr", *shlex.split(arguments)]
    printed = subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)
    return printed.replace(f"{Path(folder).resolve()}/", "").splitlines()


def terminal(lines: list[str]) -> str:
    width = round(max(map(len, lines)) * FONT * 0.61) + 2 * MARGIN
    height = len(lines) * LINE + 2 * MARGIN
    rows = (
        f'<text x="{MARGIN}" y="{MARGIN + FONT + row * LINE}" xml:space="preserve" '
        f'fill="{"#7ee787" if line.startswith("$") else "#e6edf3"}">{escape(line)}</text>\n'
        for row, line in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="Menlo, DejaVu Sans Mono, monospace" font-size="{FONT}">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>\n{"".join(rows)}</svg>\n'
    )


def main() -> None:
    for access in ("map", "timeseries", "balanced"):
        nc2zarr(f"plan {YEAR} --access {access} --plot {access}.png", HERE)
    with tempfile.TemporaryDirectory() as folder:
        nc2zarr("sample era5.nc --days 31 --grid 64x128", folder)
        lines = [
            line for step in SESSION for line in ("", f"$ nc2zarr {step}", *nc2zarr(step, folder))
        ]
    (HERE / "run.svg").write_text(terminal(lines[1:]))


if __name__ == "__main__":
    main()
