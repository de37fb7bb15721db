"""What both kinds of plugin export, and how their exceptions reach the host."""

import dataclasses
import io
import json
import os
import sys
import traceback
import types
import typing
from typing import Any, NoReturn

from componentize_py_types import Err
from wit_world.imports import log

from . import Plugin


def trap(error: BaseException) -> NoReturn:
    """Ends the call with the exception's message and line as the reason."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(name, line) for name, line in frames if "muster_sdk" not in name] or frames
    places = ", called from ".join(f"{os.path.basename(name)}:{line}" for name, line in reversed(own[-3:]))
    message = error.value if isinstance(error, Err) else error
    log.write(log.Level.PANIC, f"{type(error).__name__} at {places}: {message}")
    os.abort()


class Printed(io.TextIOBase):
    """Sends what is printed to the plugin's log, line by line."""

    unfinished = ""

    def write(self, text: str) -> int:
        *lines, self.unfinished = (self.unfinished + text).split("\n")
        for line in lines:
            log.write(log.Level.INFO, line)
        return len(text)


def fits(value: Any, wanted: Any) -> bool:
    origin, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, part) for part in parts)
    if origin is typing.Literal:
        return value in parts
    if origin is list:
        return isinstance(value, list) and all(fits(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, parts[1]) for item in value.values())
    return wanted is Any or type(value) is wanted or (wanted is float and type(value) is int)


def lifecycle(plugin: Plugin, about: dict[str, str]) -> type:
    defaults: dict[str, Any] = dataclasses.asdict(plugin) if dataclasses.is_dataclass(plugin) else {}
    kinds = typing.get_type_hints(type(plugin))
    manifest = json.dumps({**about, **dataclasses.asdict(plugin.manifest), "settings": defaults})

    class Lifecycle:
        def manifest(self) -> str:
            return manifest

        def configure(self, settings: str) -> None:
            sys.stdout = sys.stderr = Printed()
            for key, value in json.loads(settings).items():
                if key not in defaults:
                    raise Err(f"unknown field `{key}`; its settings are {', '.join(defaults) or 'none'}")
                if not fits(value, kinds[key]):
                    raise Err(f"{key}: {json.dumps(value)} is not {kinds[key]}")
                setattr(plugin, key, value)
            try:
                plugin.configured()
            except ValueError as refusal:
                raise Err(str(refusal)) from None
            except BaseException as error:
                trap(error)

    return Lifecycle
