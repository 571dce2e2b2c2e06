"""Made-up weather that compresses as the real thing does.

A field is a climate plus waves that drift east, with most of their energy at large scales. It
depends only on place and time, so samples with different starts continue each other.
"""

from typing import NamedTuple

import numpy as np

from nc2zarr.model.schema import Array

_HOURS_A_YEAR = 8766


class Quantity(NamedTuple):
    """Its values lie within `reach` of `middle`. `spread` is that of its waves."""

    standard_name: str
    long_name: str
    units: str
    middle: float
    reach: float
    spread: float


QUANTITIES = {
    "t": Quantity("air_temperature", "Temperature", "K", 250.0, 100.0, 4.0),
    "u": Quantity("eastward_wind", "U component of wind", "m s**-1", 0.0, 130.0, 8.0),
    "v": Quantity("northward_wind", "V component of wind", "m s**-1", 0.0, 130.0, 8.0),
}


class Weather:
    """One quantity on one pressure level, in hPa."""

    def __init__(self, name: str, level: int, lats: Array, lons: int) -> None:
        self._name, self._height, self._lons = name, 1 - level / 1000, lons
        self._lats = np.radians(lats)[:, None]
        self._zonal = np.arange(lons // 2 + 1)
        meridional = np.fft.fftfreq(len(lats), 1 / len(lats))[:, None]
        amplitude = (9 + self._zonal**2 + 4 * meridional**2) ** -1.1
        random = np.random.default_rng([ord(name), level])
        waves = amplitude * np.exp(2j * np.pi * random.random(amplitude.shape))
        waves *= QUANTITIES[name].spread / np.sqrt(2 * (amplitude**2).sum())
        # Two sets of waves pass each other, so that a map changes as well as moves.
        self._rows = [
            np.fft.ifft(waves * half, axis=0, norm="forward").astype("c8")
            for half in (meridional % 2 == 0, meridional % 2 == 1)
        ]
        self._speeds = random.uniform(0.004, 0.012, (2, len(self._zonal))) * (self._zonal + 1)

    def at(self, hours: Array) -> Array:
        """Return a float32 map for each hour since 1900."""
        times = hours.astype("f8")[:, None, None]
        slow, fast = (np.exp(-1j * speed * times).astype("c8") for speed in self._speeds)
        spectrum = self._rows[0] * slow + self._rows[1] * fast
        maps = np.fft.irfft(spectrum, self._lons, norm="forward").astype("f4", copy=False)
        maps += self._climate(np.cos(2 * np.pi * (times - 480) / _HOURS_A_YEAR)).astype("f4")
        return maps

    def _climate(self, winter: Array) -> Array:
        """`winter` is 1 in the northern January, and -1 in July."""
        lats, height = self._lats, self._height
        if self._name == "t":
            contrast = 45 * np.cos(lats) ** 2 - 30 - 12 * winter * np.sin(lats)
            return np.asarray(287 - 78 * height**1.5 + (1 - height) * contrast)
        if self._name == "u":
            jets = np.sin(2 * lats) ** 4 * (1 + 0.3 * winter * np.sign(lats))
            return np.asarray((6 + 28 * height) * jets - 4 * np.cos(lats) ** 8)
        return np.asarray(3 * (height - 0.5) * np.sin(4 * lats) * np.cos(lats))
