"""PBS Professional and OpenPBS."""

import os
import re
from collections.abc import Sequence

from nc2zarr.executors.queues.base import Dialect, Needs, Status, ask


class Pbs(Dialect):
    name = "pbs"
    title = "PBS"
    prefix = "#PBS"
    job_class = "PBSJob"
    account_keyword = "account"
    submit = "qsub"
    cancel = "qdel"
    job_id = r"(?m)^(\d+(?:\[\])?(?:\.\S+)?)\s*$"
    job_id_filter = "tail -n 1"
    job_variable = "PBS_JOBID"
    index_variable = "PBS_ARRAY_INDEX"
    sizing = ("-l select=",)

    def configured(self) -> bool:
        return os.path.exists(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf"))

    def size(self, needs: Needs) -> list[str] | None:
        shape = needs.shape
        if any("select=" in option for option in needs.chosen):
            return []
        if shape.one_node:
            return None
        # PBS_NODEFILE names a host once for each of its `mpiprocs`.
        chunk = f"ncpus={shape.width}:mpiprocs={shape.width}:mem={needs.node_mib}mb"
        return [f"-l select={shape.nodes}:{chunk}"]

    def extras(self, needs: Needs) -> list[str]:
        place = [] if needs.shape.one_node else ["scatter"]
        place += ["excl"] if needs.exclusive or needs.whole_nodes else []
        return ["-S /bin/bash", "-V", *([f"-l place={':'.join(place)}"] if place else [])]

    def identity(self, name: str, log: str | None, array: int | None) -> list[str]:
        lines = [f"-N {name}", "-j oe", *([f"-o {log}"] if log else [])]
        # PBS refuses an array of one.
        return [*lines, f"-J 1-{array}"] if array and array > 1 else lines

    def after(self, job: str, *, success: bool, array: bool) -> list[str]:
        return ["-W", f"depend={'afterok' if success else 'afterany'}:{job}"]

    def statuses(self, jobs: Sequence[str]) -> dict[str, Status] | None:
        answer = ask("qstat", *jobs)
        if answer is None:
            return None
        # The listing cuts ids short, so they are matched by number.
        states = dict(re.findall(r"(?m)^(\d+)\S*\s+\S+\s+\S+\s+\S+\s+([A-Z])\s", answer.stdout))
        if not states and not re.search("Unknown Job Id|Job has finished", answer.stderr):
            return None
        found = {job: states.get(job.partition(".")[0], "F") for job in jobs}
        return {job: Status(state in "RE") for job, state in found.items() if state not in "FC"}
