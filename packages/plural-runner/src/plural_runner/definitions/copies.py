"""Copy a value for each Trial, as `copy.deepcopy` does, but several times faster on large ones."""

import copy
import functools
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from plural_runner.definitions.code import enclosed, members

T = TypeVar("T")

# By id. The value is kept beside its copier so that the id stays taken.
_copiers: dict[int, tuple[Any, Callable[[], Any]]] = {}


def fresh_copy(value: T) -> T:
    """Return a deep copy of *value*, which must not change from one call to the next."""
    if id(value) not in _copiers:
        _copiers[id(value)] = value, _copier(value)
    fresh: T = _copiers[id(value)][1]()
    return fresh


def tied_to_original(owner: object) -> str | None:
    """Name an attribute with a function that would, in a copy of *owner*, still act on *owner*."""
    own = [owner, *(each for each in vars(owner).values() if isinstance(each, dict | list | set))]
    for name, value in vars(owner).items():
        for held in (value, *members(value)):
            reached = [getattr(getattr(held, "__wrapped__", None), "__self__", None)]
            reached += enclosed(held) if isinstance(held, FunctionType) else ()
            if any(one is other for one in reached for other in own):
                return name
    return None


def _copier(value: Any) -> Callable[[], Any]:
    # Copies share classes and functions, which may have no name to be found by.
    shared: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, type | FunctionType):
                shared.append(part)
                return len(shared) - 1
            if hasattr(part, "__deepcopy__"):
                raise pickle.PicklingError("It has its own way of being copied.")
            return None

    class Reader(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return shared[position]

    try:
        Writer(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return functools.partial(copy.deepcopy, value)
    data = stream.getvalue()
    return lambda: Reader(io.BytesIO(data)).load()
