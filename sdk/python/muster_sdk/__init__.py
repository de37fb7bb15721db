"""Write Muster's admission and hooks plugins in Python.

`plugin.py` names an instance of `admission.Admission` or `hooks.Hooks` as `plugin`. Its name, version
and description come from `pyproject.toml`. Import all that it needs at the top: there are no files later.
"""

from dataclasses import dataclass, field
from typing import Literal

Power = Literal["folder", "read", "program", "host", "secret", "mount", "clock", "drain", "signals"]


@dataclass
class Ask:
    """With no `name`, the administrator chooses which folder, program, host, secret or mount point."""

    power: Power
    why: str
    name: str | None = None


@dataclass
class Option:
    """Adds `--NAME=VALUE` to sbatch, salloc and srun. With no `value`, the option takes none."""

    name: str
    value: str | None
    help: str


@dataclass
class Manifest:
    asks: list[Ask] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    before: str | None = None
    """When it first joins its chain, it goes ahead of this plugin."""


class Plugin:
    """If a plugin is a dataclass, its fields are its settings, and are checked against their types."""

    manifest = Manifest()

    def configured(self) -> None:
        """Called once the settings are in. A ValueError refuses them."""
