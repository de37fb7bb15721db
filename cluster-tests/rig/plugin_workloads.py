"""What plugins cost: in a submission, in a swap, on their way to nodes, and while they compile."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from racing import RIG, SBATCH, Cluster, Figure, check, ms_since, same, wait_until

T = TypeVar("T")

# Kept between runs, since the first build of each takes a minute or so.
BUILDS = RIG.parent.parent / "target" / "race-plugins"

LUA_RULE = """
function slurm_job_submit(job, partitions, uid)
    local asked = (job.tres_per_node or "") .. (job.tres_per_job or "") .. (job.tres_per_task or "")
    if string.find("," .. (job.partition or "") .. ",", ",gpu,") and not asked:find("gpu") then
        slurm.log_user("the gpu partition needs --gres=gpu:N")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end
function slurm_job_modify(job, stored, partitions, uid) return slurm.SUCCESS end
"""


def template(kind: str, language: str) -> str:
    """Builds what `muster plugin new` writes, and gives the component's path."""
    muster, folder = os.environ.get("MUSTER", "muster"), BUILDS / f"{kind}-{language}"
    if not folder.exists():
        new = [muster, "plugin", "new", str(folder), "--kind", kind, "--lang", language]
        subprocess.run(new, check=True, stdout=subprocess.DEVNULL)
    shared = {**os.environ, "CARGO_TARGET_DIR": str(BUILDS / "target")}
    build = [muster, "plugin", "build", str(folder)]
    return subprocess.check_output(build, text=True, env=shared).splitlines()[-1]


def admission(cluster: Cluster) -> Iterator[Figure]:
    """The template's rule in each language, beside the same rule in Slurm's job_submit.lua."""
    tokens = cluster.tokens(1000)

    def spent(name: str) -> tuple[int, int]:
        [stats] = json.loads(cluster.call("muster", "plugin", "stats", name, "--json"))
        return stats["calls"], stats["total_ns"]

    if cluster.system == "slurm":
        conf = Path(cluster.env["SLURM_CONF"])
        conf.with_name("job_submit.lua").write_text(LUA_RULE)
        conf.write_text(conf.read_text() + "\nJobSubmitPlugins=lua\n")
        cluster.call("scontrol", "reconfigure")
    for language in ("rust", "python"):
        name = f"admission-{language}"
        if cluster.system == "muster":
            cluster.call("muster", "plugin", "load", template("admission", language))
        said = cluster.call("sh", "-c", "! sbatch --partition=gpu mark 2>&1")
        check("needs --gres=gpu:N" in said, f"the rule is not in force: {said}")
        before = spent(name) if cluster.system == "muster" else (0, 0)
        floor = cluster.floor(tokens, 1, "true")
        start = time.monotonic()
        ids = cluster.each(tokens, 1, *SBATCH, "--hold", "mark")
        rate = len(tokens) / (time.monotonic() - start)
        same("held jobs", cluster.queue("--states=PENDING"), ids)
        yield Figure(f"submit, rule in {language}", rate, "jobs/s", floor)
        cluster.call("xargs", "scancel", feed=" ".join(ids))
        if cluster.system == "muster":
            calls, nanoseconds = (now - then for now, then in zip(spent(name), before, strict=True))
            check(calls == len(tokens), f"{calls} calls for {len(tokens)} jobs")
            yield Figure(f"added by the rule in {language}", nanoseconds / calls / 1000, "us")
            cluster.call("muster", "plugin", "unload", name)


def under_probes(cluster: Cluster, work: Callable[[], T]) -> tuple[T, list[float]]:
    """Runs one small job after another meanwhile, and gives the ms that each took to start.

    A request that fails ends the workload.
    """
    cluster.ledger.write_text("")
    times: list[float] = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            start = time.monotonic()
            cluster.call(*SBATCH, "--ntasks=1", "--time=1", "mark", "p")
            cluster.await_marks(["p"] * (len(times) + 1))
            times.append(ms_since(start))
            time.sleep(0.005)
        return working.result(), sorted(times)


def probe_figures(cluster: Cluster, times: list[float]) -> Iterator[Figure]:
    _, quiet = under_probes(cluster, lambda: time.sleep(3))
    for name, some in (("meanwhile", times), ("otherwise", quiet)):
        yield Figure(f"job start {name}, median", some[len(some) // 2], "ms")
        yield Figure(f"job start {name}, slowest", some[-1], "ms")


def swap(cluster: Cluster) -> Iterator[Figure]:
    """The scheduler is replaced ten times under 100,000 varied jobs, with one CPU left free."""
    shape = cluster.call("sinfo", "--noheader", "--Node", "--format=%N %c").split()
    nodes, cpus, pick = shape[::2], int(shape[1]), cluster.random.choice
    blockers = [f"--nodelist={node} --ntasks={cpus - (node == nodes[-1])}" for node in nodes]
    cluster.each(blockers, 1, *SBATCH, "--time=120", "--wrap=sleep 7200")
    wait_until("a full cluster", lambda: len(cluster.queue("--states=RUNNING")) == len(nodes))
    varied = [
        f"--nodes={pick([1, 1, 2, len(nodes)])} --ntasks-per-node={pick([2, 4, 8, 16])} "
        f"--mem-per-cpu={pick([100, 200, 400])} --time={pick([10, 30, 60, 240, 720])} mark"
        for _ in cluster.tokens(100_000)
    ]
    pending = cluster.each(varied, 8, *SBATCH)

    def swaps() -> list[float]:
        pauses = []
        for count in range(10):
            # Another limit makes another instance, as another file would.
            limit = f"--limit=memory_mib={1000 + count}"
            said = cluster.call("muster", "plugin", "load", "backfill", limit)
            [(number, unit)] = re.findall(r"paused for (\S+) (\S+)", said)
            pauses.append(float(number) * {"us": 0.001, "ms": 1, "s": 1000}[unit])
        return pauses

    pauses, times = under_probes(cluster, swaps)
    yield Figure("longest pause", max(pauses), "ms")
    yield from probe_figures(cluster, times)
    same("pending jobs", cluster.queue("--states=PENDING"), pending)


def delivery(cluster: Cluster) -> Iterator[Figure]:
    """Each of 100 nodes fetches, stores and starts a hooks plugin. They share what was compiled."""
    component = template("hooks", "rust")
    cluster.call("muster", "plugin", "load", "--nodes=n001", component)
    cluster.call("muster", "plugin", "unload", "hooks-rust")
    start = time.monotonic()
    said = cluster.call("muster", "plugin", "load", component)
    yield Figure("to 100 nodes", ms_since(start), "ms")
    check("ready on 100 nodes" in said, said)
    hooked = cluster.call("srun", "--nodes=100", "printenv", "MY_JOBS_HERE")
    same("nodes whose prolog ran", hooked.split(), ["1"] * 100)


def compiling(cluster: Cluster) -> Iterator[Figure]:
    """A Python plugin of 18 MB is loaded, with nothing in the cache."""
    load = ("muster", "plugin", "load", template("hooks", "python"))
    start = time.monotonic()
    _, times = under_probes(cluster, lambda: cluster.call(*load))
    yield Figure("load", ms_since(start), "ms")
    cluster.call("muster", "plugin", "unload", "hooks-python")
    yield from probe_figures(cluster, times)
