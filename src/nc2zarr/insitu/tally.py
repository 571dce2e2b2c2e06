"""Merge many senders' notices into one for each step.

A worker does this for its ranks and the consumer for the workers, so the consumer hears once a
step from each worker, and the scheduler once a step from the consumer.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class StepNotice:
    """Which ranks sent which arrays at a step, and whether any rank had to drop it."""

    step: int
    ranks: dict[str, list[int]] = field(default_factory=dict)
    dropped: bool = False


class Tally:
    """Each sender's steps rise, so a step is complete once all have reached or passed it."""

    def __init__(self, senders: Iterable[int]) -> None:
        self._reached: dict[int, float] = dict.fromkeys(senders, -math.inf)
        # How many senders stand at each step: the slowest is found without visiting them all.
        self._standing = Counter(self._reached.values())
        self._open: dict[int, StepNotice] = {}

    @property
    def finished(self) -> bool:
        return all(step == math.inf for step in self._standing)

    def add(self, sender: int, notice: StepNotice) -> list[StepNotice]:
        """Count a notice, and return the steps that it completes."""
        merged = self._open.setdefault(notice.step, StepNotice(notice.step))
        merged.dropped |= notice.dropped
        for name, ranks in notice.ranks.items():
            merged.ranks.setdefault(name, []).extend(ranks)
        return self._advance(sender, notice.step)

    def finish(self, sender: int) -> list[StepNotice]:
        """Note that a sender has no more steps, and return those that this completes."""
        return self._advance(sender, math.inf)

    def _advance(self, sender: int, step: float) -> list[StepNotice]:
        self._standing -= Counter([self._reached[sender]])
        self._standing[step] += 1
        self._reached[sender] = step
        slowest = min(self._standing)
        return [self._open.pop(done) for done in sorted(s for s in self._open if s <= slowest)]
