"""Do the regions that are not done yet: stages first, then the store."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nc2zarr.engine.copy import CopyRegion
from nc2zarr.errors import VerificationError
from nc2zarr.model.box import Box
from nc2zarr.model.packing import Packing
from nc2zarr.model.plan import Pass
from nc2zarr.model.records import Receipt
from nc2zarr.model.schema import item_bytes
from nc2zarr.planners.passes import THREAD_BUFFERS
from nc2zarr.pulse import within
from nc2zarr.sources.base import Reader
from nc2zarr.sources.zarr import ZarrReader
from nc2zarr.storage.base import Storage
from nc2zarr.store.array import StoredArray
from nc2zarr.store.lease import PARTING_SECONDS, LeaseLostError
from nc2zarr.workflows.pipeline.checking import check_receipts
from nc2zarr.workflows.pipeline.runner import Runner, Tally, spans_network
from nc2zarr.workflows.pipeline.stages import stage_array, stage_name
from nc2zarr.workflows.pipeline.work import Key, Work


class _Copy(NamedTuple):
    """One pass of one variable. It reads the stage `before`, or else the source."""

    variable: str
    name: str
    step: Pass
    array: StoredArray
    before: StoredArray | None


def _copies(work: Work, name: str) -> list[_Copy]:
    planned, variable = work.job.plan.variables[name], work.source.schema.variables[name]
    stages = list(enumerate(planned.stages))
    names = [*(stage_name(name, number) for number, _ in stages), name]
    arrays = [*(stage_array(work.job, variable, *stage) for stage in stages), work.arrays[name]]
    passes = zip(names, planned.passes, arrays, [None, *arrays], strict=False)
    return [_Copy(name, *step) for step in passes]


def inherit(work: Work, runner: Runner, regions: Iterable[Key], *, trust: bool = False) -> None:
    """Take over an earlier run's receipts, as far as the objects bear them out.

    After a power loss an object can be short although its receipt was written.
    """
    if not work.is_inherited:
        return
    saved = {(receipt.name, receipt.region): receipt for receipt in work.journal.read()}
    wanted = list(regions)
    _adopt(work, runner, [saved[key] for key in wanted if key in saved], work.arrays, trust)
    unfinished = dict.fromkeys(key[0] for key in wanted if key not in work.receipts)
    for name in (name for name in unfinished if work.job.plan.variables[name].stages):
        for copy in reversed(_copies(work, name)[:-1]):
            keys = [(copy.name, region) for region in copy.step.regions]
            found = [saved[key] for key in keys if key in saved]
            _adopt(work, runner, found, {copy.name: copy.array}, trust)
            if all(key in work.receipts for key in keys):
                break


def _adopt(
    work: Work, runner: Runner, found: list[Receipt], arrays: dict[str, StoredArray], trust: bool
) -> None:
    written = [] if trust else [receipt for receipt in found if work.writes(receipt.name)]
    findings = check_receipts(runner, written, arrays, "checking earlier work")
    spoilt = set(findings.spoilt)
    sound = {key: r for r in found if (key := (r.name, r.region)) not in spoilt}
    work.receipts |= sound
    work.checked |= {(receipt.name, receipt.region) for receipt in written} - spoilt
    work.report.resumed_bytes += sum(
        region.size * item_bytes(arrays[name].spec.dtype)
        for name, region in sound
        if name in work.arrays and work.writes(name)
    )


def copy_regions(
    work: Work, runner: Runner, regions: Iterable[Key], target: Storage | None = None
) -> None:
    """Write these regions of the store. `target` stands in for its storage, to stage on a node."""
    left: dict[str, list[Box]] = {}
    for name, region in regions:
        if (name, region) not in work.receipts:
            left.setdefault(name, []).append(region)
    chains = [_chain(work, name, boxes, target) for name, boxes in left.items()]
    # The last round is the store. Variables with fewer stages join later.
    rounds = [list(filter(None, step)) for step in itertools.zip_longest(*chains)][::-1]
    total = sum(_nbytes(*job) for jobs in rounds for job in jobs)
    try:
        with runner.step("writing", total) as tally:
            for jobs in rounds:
                _run_round(work, runner, tally, jobs)
                _check_stages(work, runner, [copy for copy, _ in jobs if copy.name not in left])
    except BaseException:
        # If the disk is full, the fault that is on its way says so.
        with contextlib.suppress(OSError, LeaseLostError), within(PARTING_SECONDS):
            work.journal.save()
        raise
    work.journal.save()


def _chain(
    work: Work, name: str, boxes: list[Box], target: Storage | None
) -> list[tuple[_Copy, list[Box]]]:
    """Return what is left to do of a variable's passes, from the last one back."""
    final, *stages = reversed(_copies(work, name))
    if target is not None and work.writes(name):
        final = final._replace(array=dataclasses.replace(final.array, storage=target))
    chain = [(final, boxes)]
    for copy in stages:
        if not (left := [r for r in copy.step.regions if (copy.name, r) not in work.receipts]):
            break
        chain.append((copy, left))
    return chain


def _nbytes(copy: _Copy, boxes: Iterable[Box]) -> int:
    return sum(box.size for box in boxes) * item_bytes(copy.array.spec.dtype)


def _run_round(
    work: Work, runner: Runner, tally: Tally, jobs: Sequence[tuple[_Copy, list[Box]]]
) -> None:
    def take(receipt: Receipt) -> None:
        work.lease.check()
        work.receipts[receipt.name, receipt.region] = receipt
        work.journal.add(receipt)

    def at_once(job: tuple[_Copy, list[Box]]) -> int:
        return runner.at_once(job[0].step.memory)

    # Large variables go first, so that small ones fill the gaps at the end.
    ordered = sorted(jobs, key=lambda job: (at_once(job), -_nbytes(*job)))
    for count, group in itertools.groupby(ordered, at_once):
        runner.run(_tasks(work, runner, list(group), count), count, tally, take)


def _tasks(
    work: Work, runner: Runner, jobs: list[tuple[_Copy, list[Box]]], at_once: int
) -> Iterator[CopyRegion]:
    total = sum(_nbytes(*job) for job in jobs)
    reads_remote = runner.is_remote and spans_network(file.name for file in work.source.files)
    for copy, boxes in jobs:
        variable, before = work.source.schema.variables[copy.variable], copy.before
        source_chunks = before.spec.chunks if before else variable.source_chunks
        # With fewer regions than lanes, each task takes several threads, as far as memory goes.
        together = min(at_once, round(total / max(_nbytes(copy, boxes[:1]), 1)))
        buffers = math.prod(copy.step.chunks) + math.prod(source_chunks or (0,))
        spare = runner.memory // together - math.prod(copy.step.block) * variable.itemsize
        room = spare // (THREAD_BUFFERS * buffers * variable.itemsize)
        # Beyond the cores, threads only wait: for a remote source, or for an object each.
        objects = Box.whole(copy.step.block).in_tiles(copy.array.spec.objects).size
        useful = runner.lanes if reads_remote else max(objects, runner.cores // together)
        threads = max(min(runner.lanes // together, useful, room), 1)
        packing = Packing.of(variable) if copy.name == copy.variable else None
        for box in boxes:
            reader: Reader = (
                ZarrReader(before, complete=True)
                if before
                else work.source.reader(copy.variable, box)
            )
            yield CopyRegion(
                copy.name,
                reader,
                copy.array,
                box,
                copy.step.block,
                source_chunks,
                packing,
                threads,
                work.writes(copy.name),
            )


def _check_stages(work: Work, runner: Runner, copies: Sequence[_Copy]) -> None:
    """The next pass takes its checksums from a stage, so the stage must match the source's."""
    if not copies or work.request.writing.verify == "none":
        return
    arrays = {copy.name: copy.array for copy in copies}
    fresh = [r for key, r in work.receipts.items() if r.name in arrays and key not in work.checked]
    if faults := check_receipts(runner, fresh, arrays, None).faults:
        raise VerificationError(
            f"A stage in {work.job.scratch} does not hold what was written to it: {faults[0]}. "
            "Check that disk, or give another --scratch."
        )
