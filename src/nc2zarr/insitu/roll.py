"""The roll of a run's ranks: who has joined, and who holds the others up."""

import itertools
import time
from collections.abc import Collection, Iterable

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.insitu.catalog import Catalog, build_catalog
from nc2zarr.insitu.description import check_condition
from nc2zarr.insitu.link import Message
from nc2zarr.model.sizes import format_duration


def name_ranks(ranks: Iterable[int]) -> str:
    first = list(map(str, itertools.islice(ranks, 9)))
    more = ", ..." if len(first) > 8 else ""
    return f"rank{'s' if len(first) > 1 else ''} {', '.join(first[:8])}{more}"


class Roll:
    def __init__(self) -> None:
        self._joined: dict[int, Message] = {}
        self._pulses: dict[int, Message] = {}
        self._behind: tuple[list[int], float] | None = None

    def __len__(self) -> int:
        return len(self._joined)

    def join(self, description: Message) -> Catalog | None:
        """Add a rank, and return the catalog if it was the last."""
        rank, ranks = description["rank"], description["ranks"]
        first = next(iter(self._joined.values()), description)
        if rank in self._joined:
            raise RefusedError(f"Two processes joined as rank {rank}. Give each its own number.")
        if ranks != first["ranks"]:
            raise RefusedError(
                f"Rank {first['rank']} counts {first['ranks']} ranks, "
                f"but rank {rank} counts {ranks}."
            )
        self._joined[rank] = description
        return build_catalog(self._joined) if len(self._joined) == ranks else None

    def absence(self, timeout: float) -> Nc2zarrError:
        waited = format_duration(timeout)
        if not self._joined:
            return Nc2zarrError(
                f"No simulation connected within {waited}. Start it with the same scheduler, "
                "or raise the time-out."
            )
        ranks = next(iter(self._joined.values()))["ranks"]
        absent = name_ranks(rank for rank in range(ranks) if rank not in self._joined)
        return Nc2zarrError(f"Of {ranks} ranks, {absent} did not make a bridge within {waited}.")

    def conditions(self, names: Collection[str], when: str | None) -> dict[str, list[str]]:
        """Return, for each array, what must hold at a step for it to be sent."""
        found: dict[str, list[str]] = {name: [when] if when else [] for name in names}
        known: set[str] = set(self._joined[0]["parameters"])
        for description in self._joined.values():
            known.intersection_update(description["parameters"])
            for name, array in description["arrays"].items():
                if name in found and array["when"] and array["when"] not in found[name]:
                    found[name].append(array["when"])
        return {name: [check_condition(text, known) for text in found[name]] for name in found}

    def hear(self, worker: int, heartbeat: Message) -> None:
        if "last" in heartbeat:
            self._pulses[worker] = heartbeat

    def progress(self) -> None:
        self._behind = None

    def straggler(self, timeout: float) -> Nc2zarrError | None:
        """Return an error if one rank has stayed behind the others, unmoved, for so long.

        A rank that hangs still sends heartbeats. While all are at one step, they are computing.
        """
        pulses = list(self._pulses.values())
        last = min((pulse["last"] for pulse in pulses), default=[0, 0])
        first = max((pulse["first"] for pulse in pulses), default=[0, 0])
        if last[0] == first[0]:
            self._behind = None
        elif self._behind is None or self._behind[0] != last:
            self._behind = last, time.monotonic()
        elif time.monotonic() - self._behind[1] > timeout:
            return Nc2zarrError(
                f"Rank {last[1]} has published nothing for {format_duration(timeout)}, while rank "
                f"{first[1]} is already at step {first[0]}. Every rank must publish the same "
                "steps. Raise the time-out if it was only slow."
            )
        return None
