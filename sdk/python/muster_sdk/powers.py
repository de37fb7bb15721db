"""What a plugin can do once its manifest asks and an administrator grants. `wit/powers.wit` has the limits.

Each raises `Failed`, whose `value` says why and names any grant that is missing.
"""

from componentize_py_types import Err as Failed
from wit_world.imports import clock, files, http, programs, secrets

__all__ = ["Failed", "clock", "files", "http", "programs", "run", "secrets"]


def run(path: str, *arguments: str, environment: dict[str, str] | None = None, input: bytes = b"") -> str:
    """Runs a granted program and gives what it printed. Any status but 0 fails, with its last line."""
    outcome = programs.run(path, list(arguments), list((environment or {}).items()), input)
    output = outcome.output.decode(errors="replace")
    if outcome.status != 0:
        raise Failed(": ".join([f"{path} exited with {outcome.status}", *output.strip().splitlines()[-1:]]))
    return output
