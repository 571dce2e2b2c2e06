"""The first three steps of the pipeline: inspect, plan, and write the template."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from nc2zarr.errors import BadInputError, Nc2zarrError, RefusedError, VerificationError
from nc2zarr.executors.choose import planned_resources
from nc2zarr.model.events import Listener, Notice, Planned
from nc2zarr.model.plan import Plan
from nc2zarr.options.request import Request
from nc2zarr.sources.zarr import ZarrSource
from nc2zarr.storage.base import Storage
from nc2zarr.store.commit import complete_commit, has_commit
from nc2zarr.store.job import Job, has_job, write_job
from nc2zarr.store.lease import Lease, LeaseLostError, leasing
from nc2zarr.workflows.change import Change
from nc2zarr.workflows.output import (
    Found,
    check_apart,
    discard,
    refuse_early,
    refuse_to_complete,
    survey,
)
from nc2zarr.workflows.report import Report, timing_step
from nc2zarr.workflows.resuming import job_mismatch, store_mismatch
from nc2zarr.workflows.template import check_destination, draft_job, plan_change
from nc2zarr.workflows.work import Work

# Says what to write, given the output and, for an update, the store there. None means nothing.
Prepare = Callable[[Storage, ZarrSource | None], Change | None]


@dataclasses.dataclass(frozen=True)
class Order:
    """`update` changes a store that must exist. `adapt` may alter a new job's plan."""

    storage: Storage
    prepare: Prepare
    request: Request
    listen: Listener
    update: bool = False
    client: Any = None
    adapt: Callable[[Plan, Change], Plan] | None = None


@contextmanager
def begin(order: Order, report: Report) -> Iterator[Work | None]:
    """Hold the output and give the work in hand, or None if there is nothing to write."""
    storage, writing = order.storage, order.request.writing
    began = time.perf_counter()
    with ExitStack() as stack:
        with timing_step(report, "inspect"):
            refuse_early(storage, writing, order.update)
            lease = None if writing.dry_run else stack.enter_context(leasing(storage, order.listen))
            refuse_to_complete(storage, writing, order.update)
            if complete_commit(storage):
                order.listen(Notice("Completed the commit that an earlier run began."))
            found = survey(storage, writing, order.update)
            store = ZarrSource(storage) if found.mode == "update" else None
            change = order.prepare(storage, store)
            if lease:
                lease.keep_alive()
        with timing_step(report, "plan"):
            job = change and _job(order, found, change, store)
        work = None
        if change and job:
            report.status, report.plan = "planned", job.plan
            if lease:
                with timing_step(report, "template"):
                    work = _template(order, found, job, change, store, lease, report)
                stack.enter_context(keeping_work(work))
        elif lease and found.job and found.job.mode == "update":
            discard(storage, found.job)
        yield work
    report.seconds = time.perf_counter() - began


def _job(order: Order, found: Found, change: Change, store: ZarrSource | None) -> Job | None:
    storage, request = order.storage, order.request
    if store is None:
        check_apart(storage, change.source.files)
    if _is_done(order, found, change):
        return None
    job = found.job if _resumes(order, found, change, store) else None
    if job is None:
        assert found.mode is not None
        resources = planned_resources(request.cluster, request.resources, client=order.client)
        request = dataclasses.replace(request, resources=resources)
        plan = plan_change(change, store, request, str(storage))
        plan = order.adapt(plan, change) if order.adapt else plan
        job = draft_job(found.mode, change, plan, store, request, str(storage))
    if store is None:
        order.listen(Planned(job.plan))
    if job is not found.job:
        check_destination(storage, job, store, order.listen)
    return job


def _is_done(order: Order, found: Found, change: Change) -> bool:
    """Whether --resume has found the finished store that it was asked for."""
    if not order.request.writing.resume or found.job or found.mode not in (None, "replace"):
        return False
    try:
        mismatch = store_mismatch(ZarrSource(order.storage), change, order.request)
    except BadInputError:
        if found.mode is None:
            raise
        return False
    if mismatch and found.mode is None:
        raise RefusedError(
            f"{order.storage} is finished, but not by this command: {mismatch}. "
            "Give --append to add to it, or --overwrite to replace it."
        )
    return not mismatch


def _resumes(order: Order, found: Found, change: Change, store: ZarrSource | None) -> bool:
    job, writing = found.job, order.request.writing
    # Only files can show that they are the same as last time. Data from memory can't.
    if job is None or not (writing.resume or (writing.append and job.sources)):
        return False
    mismatch = job_mismatch(job, change, store, order.request)
    if mismatch and not (writing.overwrite or writing.append or order.update):
        raise RefusedError(
            f"Can't resume {order.storage}: {mismatch}. Put that right, or give --overwrite to "
            "start again."
        )
    if mismatch:
        order.listen(Notice(f"The interrupted work is started again: {mismatch}."))
    return not mismatch


def _template(
    order: Order,
    found: Found,
    job: Job,
    change: Change,
    store: ZarrSource | None,
    lease: Lease,
    report: Report,
) -> Work:
    storage, is_inherited = order.storage, job is found.job
    if not is_inherited:
        if found.job or has_job(storage):
            discard(storage, found.job)
        write_job(storage, job)
    report.status = "unfinished"
    request, listen = order.request, order.listen
    return Work(storage, job, change.source, store, request, listen, lease, report, is_inherited)


@contextmanager
def keeping_work(work: Work) -> Iterator[None]:
    """After a failure, keep what a second try can use and say so, or else leave nothing."""
    try:
        yield
    except (LeaseLostError, VerificationError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        is_refusal = isinstance(error, RefusedError)
        if not work.is_inherited and (is_refusal or not (work.job.sources or work.receipts)):
            with suppress(OSError):
                if not has_commit(work.storage):
                    discard(work.storage, work.job)
        elif isinstance(error, Nc2zarrError | OSError | KeyboardInterrupt) and not is_refusal:
            error.add_note("What is done is kept: the same command with --resume goes on.")
        raise
