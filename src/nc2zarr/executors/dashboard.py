"""Dask's dashboard, and how to reach it from a laptop."""

import getpass
import importlib
import importlib.util
import os
import socket
from typing import Any
from urllib.parse import urlsplit

_SUBMIT_HOSTS = ("SLURM_SUBMIT_HOST", "LSB_SUB_HOST", "PBS_O_HOST", "SGE_O_HOST")


def _has_bokeh() -> bool:
    return importlib.util.find_spec("bokeh") is not None


def serve_on_demand(scheduler: Any) -> None:
    """Load the dashboard when it is first opened: importing Bokeh takes longer than many jobs."""
    from tornado import web

    applications = scheduler.http_application.applications

    class FirstVisit(web.RequestHandler):
        def get(self) -> None:
            if not _has_bokeh():
                return self.redirect("/info/main/workers.html")
            if waiting in applications:
                applications.remove(waiting)
                pages = importlib.import_module("distributed.dashboard.scheduler")
                pages.connect(
                    scheduler.http_application, scheduler.http_server, scheduler, prefix="/"
                )
            return self.redirect("/status")

    waiting = web.Application([(r"/(?:status)?", FirstVisit)])
    scheduler.http_application.add_application(waiting)


def directions(link: str, *, ours: bool) -> list[str]:
    """Say where the dashboard is. Ours has no password, so it listens on loopback only."""
    parts = urlsplit(link)
    node = socket.gethostname()
    login = next(filter(None, map(os.environ.get, _SUBMIT_HOSTS)), node)
    user = f"{_user()}@" if _user() else ""
    jump = f"-J {user}{login} " if login.split(".")[0] != node.split(".")[0] else ""
    plain = " (tables only; the 'dashboard' extra adds plots)" if ours and not _has_bokeh() else ""
    return [
        f"Dashboard: {link}{plain}",
        f"From a laptop: ssh -L {parts.port}:{parts.hostname}:{parts.port} {jump}{user}{node}",
    ]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""
