"""The tree of an expression, the functions that it may call, and errors that point into it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nc2zarr.errors import RefusedError

_ONE_ARGUMENT = (
    "abs sqrt exp expm1 log log10 log2 log1p sin cos tan arcsin arccos arctan sinh cosh tanh "
    "arcsinh arccosh arctanh degrees radians floor ceil sign isnan"
)
MAX_ARGUMENTS = 64

# How many arguments each function takes.
FUNCTIONS: dict[str, range] = {
    **dict.fromkeys(_ONE_ARGUMENT.split(), range(1, 2)),
    **dict.fromkeys(("arctan2", "hypot", "gradient", "vorticity", "divergence"), range(2, 3)),
    **dict.fromkeys(("minimum", "maximum"), range(2, MAX_ARGUMENTS + 1)),
    **dict.fromkeys(("add", "magnitude"), range(1, MAX_ARGUMENTS + 1)),
    "where": range(3, 4),
    "curl": range(3, 7, 3),
}
# These take so many fields, and then the names of dimensions.
FIELDS = {"gradient": 1, "curl": 3}
CONSTANTS = {"pi": math.pi, "nan": math.nan, "inf": math.inf}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CONNECTIVES = ("and", "or", "not")

_SHOWN = 36


@dataclass(frozen=True)
class Number:
    """`at`, here and in the other nodes, is an offset into the expression's text."""

    value: int | float
    at: int


@dataclass(frozen=True)
class Name:
    name: str
    at: int


@dataclass(frozen=True)
class Call:
    """A function, or an operator under its symbol. Unary minus is `neg`."""

    function: str
    arguments: tuple["Node", ...]
    at: int


Node = Number | Name | Call


class ExpressionError(RefusedError):
    """An expression can't be accepted. The message ends with its text and a caret."""


def pointing(text: str, at: int, problem: str) -> ExpressionError:
    """Return the error for a problem at an offset, showing the text around it."""
    start, stop = max(at - _SHOWN, 0), at + _SHOWN
    before, after = ("..." if start else ""), ("..." if stop < len(text) else "")
    shown = "".join(c if c.isprintable() else " " for c in text[start:stop])
    caret = " " * (len(before) + at - start) + "^"
    return ExpressionError(f"{problem}\n  {before}{shown}{after}\n  {caret}")


@dataclass(frozen=True)
class Expression:
    text: str
    root: Node

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that it mentions, dimensions included, in order of appearance."""
        return tuple(dict.fromkeys(n.name for n in walk(self.root) if isinstance(n, Name)))

    @property
    def operands(self) -> tuple[str, ...]:
        """The names that must be variables: neither dimensions nor constants."""
        found = (node for node in walk(self.root, dimensions=False) if isinstance(node, Name))
        return tuple(dict.fromkeys(node.name for node in found if not self.is_constant(node)))

    def is_constant(self, node: Name) -> bool:
        """In backticks, `pi` is a variable."""
        return node.name in CONSTANTS and self.text[node.at] != "`"

    def renamed(self, names: Mapping[str, str]) -> str:
        """Return the text with other names in it."""
        text = self.text
        nodes = {node for node in walk(self.root) if isinstance(node, Name) and node.name in names}
        for node in sorted(nodes, key=lambda node: -node.at):
            new, length = names[node.name], len(node.name) + 2 * (text[node.at] == "`")
            is_plain = (
                new.isidentifier() and new.isascii() and new not in (*CONNECTIVES, *CONSTANTS)
            )
            text = text[: node.at] + (new if is_plain else f"`{new}`") + text[node.at + length :]
        return text

    def error(self, node: Node, problem: str) -> ExpressionError:
        return pointing(self.text, node.at, problem)


def walk(node: Node, *, dimensions: bool = True) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for argument in node.arguments[: None if dimensions else FIELDS.get(node.function)]:
            yield from walk(argument, dimensions=dimensions)
