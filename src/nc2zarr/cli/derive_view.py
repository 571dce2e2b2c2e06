"""The costs of the strategies for derived variables, side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nc2zarr.cli.terminal import Terminal
from nc2zarr.model.sizes import format_duration, format_size

if TYPE_CHECKING:
    from nc2zarr.derived.cost import Costs

_FIGURES = ("Adds", "Write", "One query", "Write and all queries")


def show_costs(terminal: Terminal, variables: Sequence["Costs"]) -> None:
    for costs in variables:
        rows = [
            [
                f"{strategy} (chosen)" if strategy == costs.strategy else strategy,
                format_size(cost.added_bytes),
                *map(format_duration, (cost.write_seconds, cost.query_seconds, cost.total_seconds)),
            ]
            for strategy, cost in costs.strategies.items()
        ]
        title = f"\n{costs.name} = {costs.expression} (on one core, before compression)"
        terminal.table(["Strategy", *_FIGURES], rows, title=title, right=_FIGURES)
