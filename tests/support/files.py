"""Build small NetCDF files, and look at stores through readers that are not ours."""

from pathlib import Path

import netCDF4
import numpy as np
import xarray


def write_netcdf(path, variables, *, attrs=None, format="NETCDF4", unlimited=(), **storage):
    """Write `{name: (dims, values[, attrs])}` exactly as given; `dims` is like 'time lat'.

    `storage` goes to netCDF4's createVariable for variables of two or more dimensions.
    """
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts(attrs or {})
        for name, (dims, values, *rest) in variables.items():
            values, own = np.asarray(values), dict(*rest)
            for dim, size in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim in unlimited else size)
            is_text = values.dtype.kind in "OU"
            variable = file.createVariable(
                name,
                str if is_text else values.dtype,
                dims.split(),
                fill_value=own.pop("_FillValue", None),
                **(storage if values.ndim > 1 else {}),
            )
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            variable.setncatts(own)
            variable[...] = values.astype(object) if is_text else values
    return Path(path)


def field(steps, lats=6, lons=8, seed=0):
    """Return float32 values that depend on the step alone, so that files fit together."""
    steps = range(steps) if isinstance(steps, int) else steps
    maps = [np.random.default_rng([seed, step]).normal(270, 10, (lats, lons)) for step in steps]
    return np.array(maps, "f4").reshape(-1, lats, lons)


def write_weather(path, steps=12, lats=6, lons=8, names=("t",), **options):
    """Write hourly `field`s for a count or a range of steps. The Nth name has seed N."""
    steps = range(steps) if isinstance(steps, int) else steps
    variables = {
        "time": ("time", np.array(steps, "i4"), {"units": "hours since 2018-01-01"}),
        "lat": ("lat", np.linspace(-75, 75, lats), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(lons) * 360 / lons, {"units": "degrees_east"}),
    }
    for seed, name in enumerate(names):
        variables[name] = ("time lat lon", field(steps, lats, lons, seed), {"units": "K"})
    return write_netcdf(path, variables, **options)


def read_store(store, **options):
    return xarray.open_zarr(store, chunks=None, **options).load()


def assert_same(store, source):
    """Assert that xarray sees the same tree in a store as in a NetCDF file."""
    with xarray.open_datatree(source) as want:
        xarray.testing.assert_identical(xarray.open_datatree(store, engine="zarr"), want)


def snapshot(folder):
    """Return every file's bytes by its relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
