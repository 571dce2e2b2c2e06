"""Heat spreading through a plate whose edges are held at zero, solved on any number of ranks.

mpiexec -n 4 python heat.py --scheduler scheduler.json    # to a Dask cluster
mpiexec -n 4 python heat.py --netcdf run                  # to a file for each rank
"""

import argparse
from pathlib import Path

import numpy as np
from mpi4py import MPI


class Plate:
    """This rank's part of the grid. `cells` has a ring of ghost cells around it."""

    def __init__(self, ny, nx):
        grid = MPI.Compute_dims(MPI.COMM_WORLD.size, 2)
        self.comm = MPI.COMM_WORLD.Create_cart(grid)
        self.shape = (ny, nx)
        self.y, self.x = (
            np.arange(length * place // parts, length * (place + 1) // parts)
            for length, place, parts in zip(self.shape, self.comm.coords, grid, strict=True)
        )
        self.cells = np.zeros((len(self.y) + 2, len(self.x) + 2))
        self.inner = self.cells[1:-1, 1:-1]
        self.inner[...] = (self.y[:, None] * 7 + self.x * self.x) % 31 * 3

    def advance(self):
        u = self.cells
        for axis, rows in enumerate((u, u.T)):
            before, after = self.comm.Shift(axis, 1)
            for edge, ghost, to, source in ((1, -1, before, after), (-2, 0, after, before)):
                received = rows[ghost].copy()
                self.comm.Sendrecv(rows[edge].copy(), to, recvbuf=received, source=source)
                rows[ghost] = received
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        self.inner += 0.125 * (around - 4 * self.inner)


def run_in_situ(plate, steps, scheduler):
    from nc2zarr.insitu import Bridge, Field

    offset, size, attrs = (plate.y[0], plate.x[0]), plate.inner.shape, {"units": "degC"}
    arrays = {
        "temperature": Field(("y", "x"), plate.shape, "f8", offset, size, ghost=1, attrs=attrs)
    }
    coords = {"y": np.arange(plate.shape[0]), "x": np.arange(plate.shape[1])}
    with Bridge(scheduler, plate.comm.rank, plate.comm.size, arrays, coords=coords) as bridge:
        for step in range(steps):
            bridge.publish("temperature", plate.cells, step)
            plate.advance()


def run_to_netcdf(plate, steps, folder):
    import netCDF4

    folder.mkdir(exist_ok=True)
    with netCDF4.Dataset(folder / f"heat-{plate.comm.rank}.nc", "w") as file:
        for dim, values in {"step": np.arange(steps), "y": plate.y, "x": plate.x}.items():
            file.createDimension(dim, len(values))
            file.createVariable(dim, "i8", [dim])[:] = values
        temperature = file.createVariable("temperature", "f8", ["step", "y", "x"])
        temperature.units = "degC"
        for step in range(steps):
            temperature[step] = plate.inner
            plate.advance()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("--scheduler", metavar="FILE")
    output.add_argument("--netcdf", metavar="FOLDER", type=Path)
    parser.add_argument("--shape", nargs=2, type=int, default=(45, 63), metavar=("NY", "NX"))
    parser.add_argument("--steps", type=int, default=20)
    given = parser.parse_args()
    if given.scheduler:
        run_in_situ(Plate(*given.shape), given.steps, given.scheduler)
    else:
        run_to_netcdf(Plate(*given.shape), given.steps, given.netcdf)
