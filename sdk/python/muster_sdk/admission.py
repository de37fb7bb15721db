"""Accept, change or refuse jobs."""

from wit_world.exports import admit
from wit_world.exports.admit import RefusalCode, Verdict
from wit_world.imports import site

from . import Plugin
from ._glue import lifecycle, trap
from .job import Job

__all__ = ["Admission", "Job", "RefusalCode", "Verdict", "accept", "refuse", "site"]


def accept(*warnings: str) -> Verdict:
    return admit.Verdict_Accept(list(warnings))


def refuse(message: str, code: RefusalCode = RefusalCode.POLICY) -> Verdict:
    return admit.Verdict_Refuse((code, message))


class Admission(Plugin):
    def submit(self, job: Job) -> Verdict:
        raise NotImplementedError

    def update(self, job: Job, stored: Job) -> Verdict:
        """`job` has the change, and `stored` does not. By default the rules of `submit` apply again."""
        return self.submit(job)


def exports(plugin: Admission, about: dict[str, str]) -> dict[str, type]:
    class Admit:
        def review(self, job: Job, stored: Job | None) -> Verdict:
            try:
                verdict = plugin.submit(job) if stored is None else plugin.update(job, stored)
                if not isinstance(verdict, (admit.Verdict_Accept, admit.Verdict_Refuse)):
                    raise TypeError(f"it returned {verdict!r}, and has to return accept() or refuse(...)")
                return verdict
            except BaseException as error:
                trap(error)

    return {"Lifecycle": lifecycle(plugin, about), "Admit": Admit}
