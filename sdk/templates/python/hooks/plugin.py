from muster_sdk import log, store
from muster_sdk.hooks import Hooks, Job, Run


class Counter(Hooks):
    """Counts each user's jobs on each node, and tells a job its number."""

    def prolog(self, job: Job, run: Run) -> dict[str, str]:
        count = store.update(job.user(), lambda count: count + 1, 0)
        log.info(f"job {run.id()} is number {count} of {job.user()}")
        return {"MY_JOBS_HERE": str(count)}

    def epilog(self, job: Job, run: Run) -> None:
        run.print(f"This job took {run.elapsed()} s.")


plugin = Counter()
