"""What this process may really use: cores, memory and file systems."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nc2zarr.model.box import ceil_div
from nc2zarr.model.sizes import MIB

_ROOT = Path("/")

# File systems that other machines see too, by their type in the mount table, and how to plan
# for each. The parallel ones all want what Lustre wants: few, large files.
_SHARED = {
    **dict.fromkeys(("gpfs", "mmfs"), "gpfs"),
    **dict.fromkeys(("lustre", "beegfs", "ceph", "ceph-fuse", "panfs", "wekafs"), "lustre"),
    **dict.fromkeys(("dvs", "daos", "glusterfs", "pvfs2"), "lustre"),
    **dict.fromkeys(("s3fs", "gcsfuse", "blobfuse", "blobfuse2", "goofys", "rclone"), "object"),
    **dict.fromkeys(("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "sshfs"), "posix"),
}


class _Mount(NamedTuple):
    device: str
    folder: str
    kind: str


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(text: str, key: str = "") -> int | None:
    """Return the number that starts a text, or that follows a key at the start of a line."""
    match = re.search(rf"^{key}:?\s*(\d+)\b", text, re.MULTILINE)
    return int(match[1]) if match else None


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Yield this process's control groups and their ancestors, whose limits all apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def usable_cores(root: Path = _ROOT) -> int:
    """Count the cores that affinity and control groups leave to this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores: int = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _cgroups("cpu", root):
        limit = _read(group / "cpu.max").split() or [
            _read(group / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
            cores = min(cores, ceil_div(int(limit[0]), int(limit[1])))
    return cores


def _cgroup_room(group: Path) -> int | None:
    limits = ("memory.max", "memory.high", "memory.limit_in_bytes")
    found = [limit for name in limits if (limit := _number(_read(group / name))) is not None]
    if not found:
        return None
    # The group's usage counts the page cache too, which the kernel gives back when asked.
    stat = _read(group / "memory.stat")
    held = (_number(stat, key) or 0 for key in ("anon", "shmem", "total_rss", "total_shmem"))
    return min(found) - sum(held)


def available_memory(root: Path = _ROOT) -> int:
    """Return the bytes that this process could take without swapping or being killed."""
    if (kib := _number(_read(root / "proc/meminfo"), "MemAvailable")) is not None:
        available = kib * 1024
    else:
        import psutil

        available = psutil.virtual_memory().available
    rooms = map(_cgroup_room, _cgroups("memory", root))
    return min([available, *(room for room in rooms if room is not None)])


def default_memory(root: Path = _ROOT) -> int:
    """Return the budget for data buffers, leaving room for Python and for the page cache."""
    return max((available_memory(root) - 128 * MIB) * 2 // 3 // MIB, 32) * MIB


def nearest_folder(path: str) -> Path:
    """Return a local path if it exists, or else the closest of its ancestors that does."""
    resolved = Path(os.path.realpath(path.removeprefix("file://")))
    return next(place for place in (resolved, *resolved.parents) if os.path.exists(place))


def free_space(path: str) -> int:
    """Return the free bytes of the file system that holds, or would hold, a local path."""
    return shutil.disk_usage(nearest_folder(path)).free


def _mounts(root: Path) -> list[_Mount]:
    if table := _read(root / "proc/self/mounts"):
        return [
            _Mount(*(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), w) for w in words[:3]))
            for line in table.split("\n")
            if len(words := line.split(" ")) >= 3
        ]
    try:  # macOS and the BSDs
        listing = subprocess.run(
            ["/sbin/mount"], capture_output=True, text=True, errors="replace", timeout=5
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [_Mount(*row) for row in re.findall(r"^(.+?) on (.+) \((\w+)", listing, re.MULTILINE)]


def _mount_of(path: str, root: Path) -> _Mount:
    folder = nearest_folder(path)
    holding = [mount for mount in _mounts(root) if folder.is_relative_to(mount.folder)]
    # Of several mounts on one folder, the last hides the others.
    mount = max(reversed(holding), key=lambda m: len(m.folder), default=_Mount("", "/", ""))
    return mount._replace(kind=mount.kind.removeprefix("fuse."))


def is_url(path: str) -> bool:
    return bool(re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+]*://", path))


def is_shared(path: str, root: Path = _ROOT) -> bool:
    """Tell whether a path is in a bucket or on a file system that is served over a network."""
    return is_url(path) or _mount_of(path, root).kind in _SHARED


def file_system(path: str, root: Path = _ROOT) -> str:
    """Name the kind of storage at a path or URL: posix, gpfs, lustre, nvme or object."""
    if is_url(path):
        return "object"
    mount = _mount_of(path, root)
    local = "nvme" if mount.device.startswith("/dev/nvme") else "posix"
    return _SHARED.get(mount.kind, local)
