"""Turn a fuzzer's bytes into edits of a sound JSON document.

Random bytes are almost never JSON, so they would not reach the code behind the parser.
"""

import json
from collections.abc import Iterator
from typing import Any

import atheris

ODD = [None, True, "", "=", "=AA", "../x", "auto", 0, -1, 0.5, 1e308, 2**31, 2**63, 10**30, [], {}]


def _slots(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _slots(node[key])


def edited(text: str, choices: atheris.FuzzedDataProvider) -> Any:
    document = json.loads(text)
    for _ in range(choices.ConsumeIntInRange(1, 4)):
        if not (slots := list(_slots(document))):
            break
        (parent, key), (other, other_key) = (choices.PickValueInList(slots) for _ in range(2))
        match choices.ConsumeIntInRange(0, 5):
            case 0:
                del parent[key]
            case 1 if isinstance(parent, dict):
                parent[choices.ConsumeUnicode(6)] = parent.pop(key)
            case 2:
                parent[key] = json.loads(json.dumps(other[other_key]))
            case 3:
                parent[key] = choices.ConsumeIntInRange(-2, 300)
            case 4:
                parent[key] = choices.ConsumeUnicode(12)
            case _:
                parent[key] = json.loads(json.dumps(choices.PickValueInList(ODD)))
    return document
