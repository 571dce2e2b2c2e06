"""The last two steps of the pipeline: verify what was written, and commit it."""

import dataclasses
from collections.abc import Iterable, Mapping

from nc2zarr.engine.faults import Findings
from nc2zarr.errors import VerificationError
from nc2zarr.model.plan_json import plan_to_json
from nc2zarr.model.records import Receipt
from nc2zarr.model.sizes import counted
from nc2zarr.store.catalog import METADATA_NAMES, OURS, same_json
from nc2zarr.store.commit import Commit, commit, remove_partial_files
from nc2zarr.store.freshness import find_entries, set_stamps
from nc2zarr.store.manifest import Manifest, homes, meaning_of
from nc2zarr.store.many import each
from nc2zarr.store.metadata import variable_of
from nc2zarr.store.segments import Table
from nc2zarr.workflows.checking import Pair, Sample, check_receipts, compare_all
from nc2zarr.workflows.runner import Runner
from nc2zarr.workflows.stages import remove_stages
from nc2zarr.workflows.work import Work


def verify_written(work: Work, runner: Runner) -> None:
    level = work.report.verification = work.request.writing.verify
    if level == "none":
        return
    names = list(filter(work.writes, work.job.plan.variables))
    receipts = {key: r for key, r in work.receipts.items() if r.name in work.arrays}
    unchecked = [
        r for key, r in receipts.items() if work.writes(r.name) and key not in work.checked
    ]
    pairs = [_pair(work, name) for name in names]
    # The sample's libraries take long to import, so on a cluster it stays in this process.
    sample = [Sample(pairs)] if level == "checksum" else []
    alongside = sample if runner.executor.in_process else []
    findings = check_receipts(runner, unchecked, work.arrays, "verifying", alongside)
    if not (findings.fault_count or alongside):
        findings.merge(sample[0]() if sample else compare_all(runner, pairs))
    if findings.fault_count:
        raise VerificationError(_failure(work, findings))
    work.report.chunks_checked = sum(
        r.records.size for r in receipts.values() if work.writes(r.name)
    )
    work.report.values_compared = findings.values


def _pair(work: Work, name: str) -> Pair:
    box = work.job.plan.variables[name].final.regions.box
    return Pair(work.source, work.source.schema.variables[name], work.arrays[name], box)


def _failure(work: Work, findings: Findings) -> str:
    way_out = (
        "Check the disk. --resume writes those regions again."
        if findings.spoilt
        else "Two readers disagree, so a source changed meanwhile or one of them has a fault. "
        "If --overwrite ends the same way, please report it."
    )
    count = counted(findings.fault_count, "fault")
    lines = [f"  {fault}" for fault in findings.faults[:10]]
    return "\n".join(
        [f"Verifying {work.storage} found {count}, so nothing was committed:", *lines, way_out]
    )


def commit_work(work: Work) -> None:
    """Write the manifest's segments, and then publish."""
    job, storage = work.job, work.storage
    target = job.target(storage)
    work.lease.renew()
    if work.is_inherited:
        remove_partial_files(target)
    manifest, files = _manifest(work)
    each(target, lambda item: target.write(*item), files.items())
    pending = _commit(work, manifest)
    if pending.durable and target.path is not None:
        target.flush([entry.key for entry in target.walk() if not entry.key.startswith(OURS + "/")])
    remove_stages(job)

    def restamped() -> Commit:
        """A bucket may give an object a new tag as it moves."""
        _restamp(work)
        renewed, changed = _manifest(work)
        each(storage, lambda item: storage.write(*item), changed.items() - files.items())
        unused = sorted(files.keys() - changed.keys() - renewed.segment_keys)
        final = _commit(work, renewed)
        return dataclasses.replace(final, obsolete=[*final.obsolete, *unused])

    work.lease.renew()
    commit(storage, pending, restamped if storage.path is None else None)


def _by_variable(work: Work) -> Mapping[str, list[Receipt]]:
    receipts: dict[str, list[Receipt]] = {name: [] for name in work.job.plan.variables}
    for key in work.regions:
        receipts[key[0]].append(work.receipts[key])
    return receipts


def _manifest(work: Work) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest of the store to be, and the segments that it adds by their keys."""
    job, old = work.job, work.store.manifest if work.store else None
    base = old or Manifest(work.storage, homes(job.catalog)[0])
    present = {*work.source.schema.variables, *(work.store.arrays if work.store else ())}
    tables = {name: table for name, table in base.tables.items() if name in present}
    files = {}
    for name, receipts in _by_variable(work).items():
        array, planned = work.arrays[name], job.plan.variables[name]
        table = base.table(name)
        if table is None or table.chunks != array.spec.chunks:
            table = Table.blank(array.spec.shape, array.spec.chunks, planned.time_axis or 0)
        table, added = table.updated(array.spec.shape, receipts, base.fetch)
        if node := job.catalog.nodes.get(array.path):
            variable = variable_of(name, node, array.spec, job.notes.get(array.path, {}))
            table = dataclasses.replace(table, meaning=meaning_of(variable, array.spec))
        # Another tool's shard need not hold every chunk.
        is_vouched = work.writes(name) and not job.published
        tables[name] = dataclasses.replace(table, complete=table.complete and is_vouched)
        files |= {base.segment_key(segment): data for segment, data in added.items()}
    sources = {file.name: file for file in (*base.sources, *job.sources)}
    is_new = job.mode != "update"
    return dataclasses.replace(
        base,
        tables=tables,
        notes=job.notes,
        sources=tuple(sources.values()),
        plan=plan_to_json(job.plan) if is_new else base.plan,
        recipe=job.recipe if is_new else base.recipe,
        extras={**base.extras, **job.extras},
    ), files


def _commit(work: Work, manifest: Manifest) -> Commit:
    job, store = work.job, work.store
    rounds = [{manifest.key: manifest.to_json()}]
    obsolete: Iterable[str] = ()
    if store is None:
        rounds += job.catalog.rounds(job.catalog.nodes)
        # A plain `zarr.open` on the unfinished store may have left a root of the other format.
        obsolete = set(METADATA_NAMES) - job.catalog.root_documents().keys()
    else:
        before = store.catalog.nodes
        changed = [
            path
            for path, node in job.catalog.nodes.items()
            if path not in before or not same_json(before[path].meta, node.meta)
        ]
        rounds += job.catalog.rounds(changed) if changed else []
        obsolete = store.manifest.segment_keys - manifest.segment_keys if store.manifest else ()
    is_beside = job.mode != "create"
    durable = is_beside or work.request.writing.sync
    return Commit(rounds, sorted(obsolete), job.mode == "replace", is_beside, durable)


def _restamp(work: Work) -> None:
    for name, receipts in _by_variable(work).items():
        if work.writes(name):
            array = dataclasses.replace(work.arrays[name], storage=work.storage)
            found = find_entries(array, work.job.plan.variables[name].final.regions.box)
            for receipt in receipts:
                set_stamps(array, receipt.region, receipt.records, found)
