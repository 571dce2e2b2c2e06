"""Find and spoil the objects of a local store."""

from pathlib import Path


def objects(store, name):
    """Return the chunk or shard files of an array, in order."""
    files = (path for path in sorted((Path(store) / name).rglob("*")) if path.is_file())
    return [path for path in files if path.name[0].isdigit() and ".nc2zarr" not in path.parent.name]


def flip(path, at=0.5):
    data = bytearray(path.read_bytes())
    data[int(at * (len(data) - 1))] ^= 0x10
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def swap(one, other):
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)


# Each takes an array's objects, and spoils the second.
DAMAGE = {
    "corrupt": lambda files: flip(files[1]),
    "truncate": lambda files: truncate(files[1]),
    "empty": lambda files: files[1].write_bytes(b""),
    "swap": lambda files: swap(files[1], files[2]),
    "delete": lambda files: files[1].unlink(),
}
