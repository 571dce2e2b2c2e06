"""The pipeline as three commands, which any scheduler can run: template, write and finalize."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nc2zarr.errors import BadInputError, RefusedError, VerificationError
from nc2zarr.model.events import Listener, Notice
from nc2zarr.model.plan import Plan
from nc2zarr.model.sizes import counted
from nc2zarr.options.request import Request
from nc2zarr.planners.passes import Copy, plan_pass
from nc2zarr.planners.wishes import Site
from nc2zarr.sources.zarr import ZarrSource
from nc2zarr.storage.base import Storage
from nc2zarr.storage.open import open_storage
from nc2zarr.store.catalog import OURS, is_store
from nc2zarr.store.commit import complete_commit, has_commit
from nc2zarr.store.job import has_job, read_job
from nc2zarr.store.lease import leasing
from nc2zarr.workflows.begin import Order, begin
from nc2zarr.workflows.change import Change
from nc2zarr.workflows.convert import preparing
from nc2zarr.workflows.fill import inherit
from nc2zarr.workflows.finish import verify_written
from nc2zarr.workflows.pipeline import conclude, count_written, running, save_profile, write_regions
from nc2zarr.workflows.published import adopt_regions, publish_template
from nc2zarr.workflows.report import Report, timing_step
from nc2zarr.workflows.resuming import job_mismatch, saved_options
from nc2zarr.workflows.work import Key, Work

# An empty object here for each N of `--part I/N` lets finalize name the missing parts.
_PART_COUNTS = f"{OURS}/parts"


def template(
    inputs: Sequence[str], output: str, request: Request, listen: Listener, *, publish: bool = False
) -> Report:
    """Write the plan and the pending metadata. Repeating it keeps what the parts have done."""
    storage = open_storage(output, request.remote)
    request = dataclasses.replace(
        request, writing=dataclasses.replace(request.writing, resume=True)
    )
    if publish and is_store(storage) and not has_job(storage):
        raise RefusedError(f"{storage} already exists, and --publish makes only new stores.")

    def in_one_pass(plan: Plan, change: Change) -> Plan:
        return _without_stages(plan, change, listen)

    report = Report(str(storage))
    order = Order(storage, preparing(inputs, request, listen), request, listen, adapt=in_one_pass)
    with begin(order, report) as work:
        if work and publish:
            publish_template(work)
    return report


def _without_stages(plan: Plan, change: Change, listen: Listener) -> Plan:
    """Parts run in any order, so none can wait for a stage that the others fill."""
    site, variables = Site(plan.fs, plan.workers, 1, plan.max_memory), dict(plan.variables)
    for name, planned in plan.variables.items():
        if planned.stages:
            final, source_chunks = planned.final, change.source.schema.variables[name].source_chunks
            copy = Copy(
                final.regions.box, planned.itemsize, source_chunks, final.chunks, final.shards
            )
            direct, _ = plan_pass(copy, site)
            variables[name] = dataclasses.replace(planned, final=direct, stages=())
            text = (
                f"Parts can't share stages, so they decode '{name}' {direct.decodes:.3g} times. "
                "More --max-memory, or one `nc2zarr convert`, would do less work."
            )
            listen(Notice(text, warning=True))
    return dataclasses.replace(plan, variables=variables)


def write_part(output: str, part: int, parts: int, request: Request, listen: Listener) -> Report:
    """Fill share `part` of `parts`, counted from 1."""
    storage = open_storage(output, request.remote)
    report = Report(str(storage))
    with _taking_up(storage, request, listen, report, shared=True) as work:
        if work:
            if work.job.plan.scratch_bytes:
                raise RefusedError(
                    f"{storage} was begun by `convert`, with stages that parts can't share. "
                    "Go on with `convert --resume`."
                )
            storage.write(f"{_PART_COUNTS}/{parts}", b"")
            shares = zip(work.regions, _parts_of(work, parts), strict=True)
            with running(work) as runner:
                write_regions(work, runner, [key for key, owner in shares if owner == part])
            save_profile(work, runner)
    return report


def _parts_of(work: Work, parts: int) -> list[int]:
    """Give each region to a part, so that parts are runs of about equal size."""
    variables = work.job.plan.variables
    sizes = [variables[name].bytes_of(region.shape) for name, region in work.regions]
    total, before, owners = sum(sizes), 0, []
    for size in sizes:
        owners.append(1 + parts * (2 * before + size) // (2 * total))
        before += size
    return owners


def finalize(output: str, request: Request, listen: Listener) -> Report:
    """Verify and commit, or say which parts are missing."""
    storage = open_storage(output, request.remote)
    report = Report(str(storage))
    with _taking_up(storage, request, listen, report, shared=False) as work:
        if work:
            with running(work) as runner, timing_step(report, "verify"):
                inherit(work, runner, work.regions, trust=request.writing.verify == "none")
                if work.job.published:
                    adopt_regions(work, runner)
                if missing := [key for key in work.regions if key not in work.receipts]:
                    raise VerificationError(_missing(work, missing))
                verify_written(work, runner)
            count_written(work, work.regions)
            report.resumed_bytes = report.raw_bytes
            conclude(work, runner)
    return report


def _missing(work: Work, missing: Sequence[Key]) -> str:
    regions, (name, first) = work.regions, missing[0]
    text = (
        f"{work.storage} is not complete: {len(missing):,} of {counted(len(regions), 'region')} "
        f"are missing or damaged, from {name}{first} on."
    )
    if counts := [int(n) for n in work.storage.names(_PART_COUNTS) if n.isdigit()]:
        owners = dict(zip(regions, _parts_of(work, max(counts)), strict=True))
        listed = ", ".join(f"{part}/{max(counts)}" for part in sorted({owners[k] for k in missing}))
        return (
            f"{text} Missing parts: {listed}. Run `nc2zarr write --part` for each, and try again."
        )
    if work.job.published:
        return f"{text} To commit other values than the source's, give --verify none."
    return f"{text} No part has been written: run `nc2zarr write` first."


@contextmanager
def _taking_up(
    storage: Storage, request: Request, listen: Listener, report: Report, *, shared: bool
) -> Iterator[Work | None]:
    """Hold a template and open its sources again. It gives None if the store is finished."""
    began = time.perf_counter()
    if not (has_job(storage) or has_commit(storage) or storage.names(OURS)):
        if not is_store(storage):
            raise _no_template(storage)
        yield None
        return
    with leasing(storage, listen, shared=shared) as lease:
        with timing_step(report, "inspect"):
            is_committing = has_commit(storage) if shared else complete_commit(storage)
            job = None if is_committing else read_job(storage)
            if job is None and not (is_committing or is_store(storage)):
                raise _no_template(storage)
            work = None
            if job:
                reading, derivation = saved_options(job.recipe)
                request = dataclasses.replace(
                    request, reading=reading, derivation=derivation, given=job.recipe
                )
                store = ZarrSource(storage) if job.mode == "update" else None
                inputs = [file.name for file in job.sources]
                change = preparing(inputs, request, listen)(storage, store) if inputs else None
                mismatch = change and job_mismatch(job, change, store, request)
                if change is None or mismatch:
                    raise BadInputError(
                        f"Can't go on with {storage}: {mismatch or 'it was not begun from files'}. "
                        "Put that right, or run `nc2zarr template` again with --overwrite."
                    )
                lease.keep_alive()
                report.status, report.plan = "unfinished", job.plan
                work = Work(
                    storage, job, change.source, store, request, listen, lease, report, True
                )
        yield work
    report.seconds = time.perf_counter() - began


def _no_template(storage: Storage) -> BadInputError:
    return BadInputError(f"There is no template at {storage}. Run `nc2zarr template` first.")
