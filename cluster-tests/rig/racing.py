"""What the race's workloads are written with."""

import os
import random
import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

RIG = Path(__file__).resolve().parent
SYSTEM_PATH = "/usr/bin:/bin"
SBATCH = ("sbatch", "--parsable", "--output=/dev/null")
MAX_POLLS = 100_000


class RaceError(Exception):
    """The work was not done, or not in time."""


class Figure(NamedTuple):
    name: str
    value: float
    unit: str  # more is better for a rate ("/s"), less for the rest
    floor: float | None = None


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RaceError(otherwise)


def same(what: str, got: Iterable[str], wanted: Iterable[str]) -> None:
    got, wanted = sorted(got), sorted(wanted)
    odd = sorted(set(got) ^ set(wanted))[:5]
    check(got == wanted, f"{what}: got {len(got)}, wanted {len(wanted)}; they differ in {odd}")


def wait_until(what: str, ready: Callable[[], bool]) -> None:
    """Polls at 1% of the time waited so far: fine for a fast system, no load on a slow one."""
    start = time.monotonic()
    for _ in range(MAX_POLLS):
        if ready():
            return
        time.sleep(max(0.0005, (time.monotonic() - start) / 100))
    raise RaceError(f"gave up waiting for {what}")


def ms_since(start: float) -> float:
    return (time.monotonic() - start) * 1000


class Cluster:
    """A running cluster as its user sees it, with the job script `./mark` and its ledger."""

    def __init__(self, system: str, run: Path, scale: float, seed: int) -> None:
        self.system, self.run, self.work = system, run, run.parent
        self.scale, self.random = scale, random.Random(seed)
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.work)}
        variables = self.call("sh", "-c", '. "$0" && env -0', str(run / "env"))
        self.env = dict(pair.split("=", 1) for pair in variables.split("\0") if pair)
        if system == "muster":
            found = shutil.which("sbatch", path=self.env["PATH"])
            check(found != shutil.which("sbatch", path=SYSTEM_PATH), "Muster's env gives no sbatch")
        self.ledger = self.work / "ledger"
        self.ledger.touch()
        mark = self.work / "mark"
        mark.write_text('#!/bin/sh\necho "${1:-$SLURM_ARRAY_TASK_ID}" >> ledger\n')
        mark.chmod(0o755)

    def tokens(self, at_scale_1: int) -> list[str]:
        return [str(n + 1) for n in range(max(2, round(at_scale_1 * self.scale)))]

    def call(self, *command: str, feed: str = "") -> str:
        """The workload's alarm bounds this: a timeout here would poll, and add to the timing."""
        with subprocess.Popen(
            command, cwd=self.work, env=self.env, text=True, start_new_session=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        ) as child:
            try:
                out, err = child.communicate(feed)
            except BaseException:
                os.killpg(child.pid, signal.SIGKILL)
                raise
        check(child.returncode == 0, f"{' '.join(command)}: exit {child.returncode}: {err[-300:]}")
        return out

    def each(self, lines: list[str], callers: int, *command: str) -> list[str]:
        """Runs the command once per line of arguments. xargs keeps Python out of the timing."""
        return self.call("xargs", "-L1", f"-P{callers}", *command, feed="\n".join(lines)).split()

    def floor(self, lines: list[str], callers: int, program: str) -> float:
        start = time.monotonic()
        self.each(lines, callers, program)
        rate = len(lines) / (time.monotonic() - start)
        self.ledger.write_text("")
        return rate

    def query_ms(self, rows: list[str], *command: str) -> float:
        """Median time of a query, the first column of which must be these rows."""
        times = []
        for _ in range(15):
            time.sleep(self.random.uniform(0, 0.1))  # out of step with any periodic pass
            start = time.monotonic()
            out = self.call(*command)
            times.append(ms_since(start))
            same(" ".join(command), (line.split()[0] for line in out.splitlines()), rows)
        return statistics.median(times)

    def queue(self, *options: str) -> list[str]:
        return self.call("squeue", "--noheader", "--format=%i", *options).split()

    def marks(self) -> list[str]:
        return self.ledger.read_text().split()

    def await_marks(self, tokens: list[str]) -> None:
        size = sum(len(token) + 1 for token in tokens)
        wait_until("the jobs to run", lambda: self.ledger.stat().st_size >= size)

    def finish(self, tokens: list[str]) -> None:
        """Waits until the jobs have run and left the queue, and checks that each ran once."""
        self.await_marks(tokens)
        wait_until("an empty queue", lambda: not self.queue())
        same("ledger", self.marks(), tokens)
