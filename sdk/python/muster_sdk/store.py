"""Values that outlast instances, versions and restarts, as JSON, up to 1 MiB in all."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from wit_world.imports import store

T = TypeVar("T")


def get(key: str, default: Any = None) -> Any:
    value = store.get(key)
    return default if value is None else json.loads(value)


def keys(prefix: str = "") -> list[str]:
    return store.keys(prefix)


def set(key: str, value: Any) -> None:
    store.set(key, json.dumps(value).encode())


def remove(key: str) -> None:
    store.set(key, None)


def update(key: str, change: Callable[[T], T], default: T) -> T:
    """Changes a value, and gives the new one. If another instance gets in between, `change` is called again."""
    while True:
        old = store.get(key)
        new = change(default if old is None else json.loads(old))
        if store.swap(key, old, json.dumps(new).encode()):
            return new
