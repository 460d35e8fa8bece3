"""The difference between two JSON values, so that a large State is stored once and not per Trial.

A patch is a list of changes: `[path, value]` sets, `[path]` deletes. Applying it gives the same
JSON, byte for byte: the order of keys is kept, and 1, 1.0 and true stay apart.
"""

from collections.abc import Iterator
from typing import Any

from plural.protocol import jsontext
from plural_runner.definitions.values import encode

Change = list[Any]

# A small dict this near the top mostly wraps large values, which are compared one by one anyway.
_OUTER_LEVELS = 2
_SMALL_DICT_KEYS = 16


def diff(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    """Yield the changes from plain *old* to *new*, which may hold any values that encode."""
    if type(old) is dict and type(new) is dict and _keeps_order(old, new):
        yield from ([(*path, key)] for key in old if key not in new)
        children: Any = new.items()
    elif type(old) is list and type(new) is list and len(new) >= len(old):
        old, children = dict(enumerate(old)), enumerate(new)
    else:
        yield [path, new]
        return
    for key, child in children:
        if key not in old:
            yield [(*path, key), child]
        elif len(path) < _OUTER_LEVELS and _is_small_dict(child):
            yield from diff(old[key], child, (*path, key))
        elif (encoded := encode(child)) != encode(old[key]):
            walkable = type(child) is list or (type(child) is dict and _has_text_keys(child))
            yield from diff(old[key], child if walkable else jsontext.loads(encoded), (*path, key))


def _is_small_dict(value: Any) -> bool:
    return type(value) is dict and len(value) <= _SMALL_DICT_KEYS and _has_text_keys(value)


def _has_text_keys(mapping: dict[Any, Any]) -> bool:
    return set(map(type, mapping)) <= {str}


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    kept = [key for key in old if key in new]
    return kept == list(new)[: len(kept)]


def apply(value: Any, changes: list[Change]) -> Any:
    """Change *value* in place, and return it."""
    for path, *replacement in changes:
        if not path:
            return replacement[0]
        parent = value
        for key in path[:-1]:
            parent = parent[key]
        if not replacement:
            del parent[path[-1]]
        elif type(parent) is list and path[-1] == len(parent):
            parent.append(replacement[0])
        else:
            parent[path[-1]] = replacement[0]
    return value
