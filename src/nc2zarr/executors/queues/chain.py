"""nc2zarr commands as batch jobs that run one after another."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from nc2zarr.executors.allocation import JSRUN_WHOLE_NODE
from nc2zarr.executors.interrupts import uninterrupted
from nc2zarr.executors.queues.base import Shape
from nc2zarr.executors.queues.queue import Queue
from nc2zarr.executors.queues.shell import command_lines, quote


@dataclass(frozen=True)
class Link:
    """One job. `name` is a shell identifier; an `array` job gets `--part` for each element.

    A job that `launches` starts its own workers. `needs_success` is about the job before it.
    A job with a `queue` of its own asks for other things than the rest of its chain.
    """

    name: str
    shape: Shape
    arguments: Sequence[str]
    array: int | None = None
    launches: bool = False
    needs_success: bool = True
    queue: Queue | None = None


@dataclass(frozen=True)
class Chain:
    """Jobs are submitted from `folder`, by default the current one, and their logs go there."""

    queue: Queue
    links: Sequence[Link]
    folder: str | None = None

    def job_script(self, link: Link) -> str:
        python = self.queue.setting("python") or sys.executable
        command, *rest = map(quote, link.arguments)
        if link.array:
            rest.insert(0, f'--part="${{{self.queue.dialect.index_variable}:-1}}/{link.array}"')
        on_launch_node = self.queue.cluster.site.launcher == "jsrun" and not link.launches
        launcher = ["jsrun", *JSRUN_WHOLE_NODE] if on_launch_node else []
        body = command_lines(["exec", *launcher, quote(python), "-P -m nc2zarr", command, *rest])
        queue = link.queue or self.queue
        return queue.script(f"nc2zarr-{link.name}", link.shape, body, array=link.array)

    def text(self) -> str:
        """Return the job script or, for several jobs, a shell script that submits them."""
        if len(self.links) == 1:
            return self.job_script(self.links[0])
        dialect = self.queue.dialect
        lines = [
            "#!/usr/bin/env bash",
            f"# Run this with bash. It submits {len(self.links)} jobs, each waiting for the last.",
            "set -euo pipefail",
        ]
        for link in self.links:
            # Indented, so that no batch system takes these directives for this script's own.
            script = "".join(f"\t{line}\n" for line in self.job_script(link).splitlines())
            end = "END_OF_JOB"
            while end in script:
                end += "_"
            lines += ["", f"{link.name}_job() {{", f"\tcat <<-'{end}'", f"{script}\t{end}", "}"]
        lines.append("")
        for index, link in enumerate(self.links):
            held = self._after(index, f"${{{self.links[index - 1].name}}}")
            words = " ".join([dialect.submit, *(f'"{word}"' for word in held)])
            lines.append(f"{link.name}=$({link.name}_job | {words} | {dialect.job_id_filter})")
        lines.append(f'echo "Submitted jobs {", ".join(f"${link.name}" for link in self.links)}."')
        return "\n".join(lines) + "\n"

    def submit(self) -> dict[str, str]:
        """Submit every job or none, and return their ids by name."""
        jobs: list[str] = []
        try:
            for index, link in enumerate(self.links):
                held = self._after(index, jobs[-1] if jobs else "")
                script = self.job_script(link)
                with uninterrupted():
                    jobs.append(self.queue.submit(script, held, self.folder))
        except BaseException:
            self.queue.cancel(jobs[::-1])
            raise
        return {link.name: job for link, job in zip(self.links, jobs, strict=True)}

    def _after(self, index: int, job: str) -> list[str]:
        if index == 0:
            return []
        success, array = self.links[index].needs_success, bool(self.links[index - 1].array)
        return self.queue.dialect.after(job, success=success, array=array)
