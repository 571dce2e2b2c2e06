"""Options for data that arrives from a running simulation, or travels by reference."""

from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import choice, count, duration, option, size, text

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Passing:
    """Passing by reference"""

    transport: str = choice(
        "auto",
        "direct|file|redis|auto",
        "How large values reach Dask workers: by value, or through a ProxyStore connector.",
    )
    proxy_store: str | None = option(
        None,
        text,
        "WHERE",
        "A shared folder, redis://HOST:PORT, or a TOML file that names another connector.",
    )
    proxy_threshold: int | None = option(
        None, size, "SIZE", "Values above this size go by reference.", shown="1MiB"
    )

    def __post_init__(self) -> None:
        is_redis = (self.proxy_store or "").startswith(("redis://", "rediss://"))
        if self.transport == "redis" and not is_redis:
            raise RefusedError("--transport redis needs --proxy-store redis://HOST:PORT.")
        if self.transport == "file" and is_redis:
            raise RefusedError("--transport file needs a folder as --proxy-store, not Redis.")

    def __repr__(self) -> str:
        # A Redis address can hold a password.
        return f"Passing({self.transport!r})"


def time_limit(value: object) -> float:
    seconds = duration(value)
    if not 0.1 <= seconds <= 30 * 86400:
        raise RefusedError(f"'{value}' is not a time-out between 0.1s and 30d.")
    return seconds


@dataclass(frozen=True)
class Streaming:
    """The simulation"""

    every: int = option(1, count, "N", "Take only the steps whose number divides by N.")
    when: str | None = option(
        None, text, "CONDITION", "Take only the steps where this holds, such as 'step >= 100'."
    )
    timeout: float = option(
        DEFAULT_TIMEOUT,
        time_limit,
        "DURATION",
        "How long to wait for the simulation to start, or for a silent rank or worker.",
        shown="2min",
    )
