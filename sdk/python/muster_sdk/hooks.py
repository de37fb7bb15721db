"""Act around jobs on their nodes, and on their events at the controller.

The hooks that a plugin overrides are those that are called. Calls for different jobs may go to
different instances, so use `store` to carry anything between them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.exports import around_job, health, job_events
from wit_world.imports.launches import Launch
from wit_world.imports.runs import Run

from . import Plugin
from ._glue import lifecycle, trap
from .job import Job

__all__ = ["Event", "Hooks", "Job", "JobFault", "Launch", "NodeFault", "Run"]


class JobFault(Exception):
    """Fails the job, as does the `powers.Failed` that a hook lets pass."""


class NodeFault(Exception):
    """From a prolog or an epilog: drains the node, which needs the power `drain`."""


@dataclass
class Event:
    kind: str
    """started, ended, requeued, dependencyfailed, timeused, arraystarted or arrayended."""
    outcome: str | None = None
    """Of an end: completed, cancelled, failed, timeout, node_fail, out_of_memory, deadline or preempted."""
    percent: int | None = None


class Hooks(Plugin):
    def prolog(self, job: Job, run: Run) -> dict[str, str] | None:
        """Gives variables to add to the job's environment."""
        return None

    def epilog(self, job: Job, run: Run) -> None:
        pass

    def set_up(self, job: Job, run: Run, launch: Launch) -> None:
        """For the batch script, and for each step on each node."""

    def check(self, node: str) -> str | None:
        """Gives what is wrong with the node, if anything."""
        return None

    def event(self, event: Event, job: Job, run: Run) -> None:
        """On the controller."""


T = TypeVar("T")


def guarded(call: Callable[[], T], of_job: Callable[[str], Any] = str, of_node: Callable[[str], Any] = str) -> T:
    try:
        return call()
    except Err as failure:
        cause = of_job(failure.value)
    except JobFault as fault:
        cause = of_job(str(fault))
    except NodeFault as fault:
        cause = of_node(str(fault))
    except BaseException as error:
        trap(error)
    raise Err(cause)


def exports(plugin: Hooks, about: dict[str, str]) -> dict[str, type]:
    names = {"prolog": "prolog", "epilog": "epilog", "set_up": "set-up", "check": "health", "event": "job-events"}
    faults = (around_job.Fault_Job, around_job.Fault_Node)

    class Exports:
        def hooks(self) -> list[str]:
            return [hook for name, hook in names.items() if getattr(type(plugin), name) is not getattr(Hooks, name)]

        def prolog(self, job: Job, run: Run) -> list[tuple[str, str]]:
            return guarded(lambda: [(key, str(it)) for key, it in (plugin.prolog(job, run) or {}).items()], *faults)

        def epilog(self, job: Job, run: Run) -> None:
            guarded(lambda: plugin.epilog(job, run), *faults)

        def set_up(self, job: Job, run: Run, launch: Launch) -> None:
            guarded(lambda: plugin.set_up(job, run, launch))

        def check(self, node: str) -> health.Condition:
            sickness = guarded(lambda: plugin.check(node))
            return health.Condition_Sick(str(sickness)) if sickness else health.Condition_Well()

        def notify(self, event: job_events.Event, job: Job, run: Run) -> None:
            kind, value = type(event).__name__.removeprefix("Event_").lower(), getattr(event, "value", None)
            told = (
                Event(kind, value.name.lower()) if isinstance(value, job_events.Outcome) else Event(kind, None, value)
            )
            guarded(lambda: plugin.event(told, job, run))

    interfaces = ["Subscribe", "AroundJob", "TaskSetUp", "Health", "JobEvents"]
    return {"Lifecycle": lifecycle(plugin, about), **dict.fromkeys(interfaces, Exports)}
