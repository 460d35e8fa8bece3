"""Copy a value for each Trial, as `copy.deepcopy` does, but several times faster on large ones."""

import copy
import functools
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

T = TypeVar("T")

# By id. The value is kept beside its copier so that the id stays taken.
_copiers: dict[int, tuple[Any, Callable[[], Any]]] = {}


def fresh_copy(value: T) -> T:
    """Return a deep copy of *value*, which must not change from one call to the next."""
    if id(value) not in _copiers:
        _copiers[id(value)] = value, _copier(value)
    fresh: T = _copiers[id(value)][1]()
    return fresh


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
