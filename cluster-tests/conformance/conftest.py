"""One hybrid cluster for the whole run, and a shell on it for each test."""

import contextlib
import getpass
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

sys.dont_write_bytecode = True

HERE = Path(__file__).resolve().parent
RIG = HERE.parent / "rig"
SYSTEM = os.environ.get("SYSTEM", "muster")
PATIENCE = float(os.environ.get("PATIENCE", "60"))
FINISHED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}
INHERITED = re.compile(r"(SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SINFO|SACCT|SCANCEL|CUDA|PMIX?)_")

# The nodes are names on loopback. These keep MPI there, and keep the names away from DNS.
LOOPBACK = {
    "RES_OPTIONS": "attempts:0",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "posix,self",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rtc": "^hwloc",
}


def pytest_runtest_setup(item):
    if SYSTEM != "muster" and item.get_closest_marker("muster_only"):
        pytest.skip("Slurm does otherwise")


class Shell:
    """Runs command lines as a user would type them, in the test's own folder."""

    system, patience = SYSTEM, PATIENCE
    user = getpass.getuser()
    python = shlex.quote(sys.executable)

    def __init__(self, env, folder):
        self.env, self.dir = env, folder
        self.children, self.undos = [], []

    def start(self, command, env=None):
        """Start a command in the background; it is ended with the test."""
        child = subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.dir,
            env={**self.env, "PWD": str(self.dir), **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.children.append(child)
        return child

    def run(self, command, stdin="", env=None, timeout=PATIENCE):
        child = self.start(command, env)
        out, err = child.communicate(stdin, timeout=timeout)
        return subprocess.CompletedProcess(command, child.returncode, out, err)

    def raw(self, command, **how):
        """The exact stdout of a command that must succeed."""
        done = self.run(command, **how)
        assert done.returncode == 0, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout

    def __call__(self, command, **how):
        return self.raw(command, **how).strip()

    def lines(self, command, **how):
        return [line.strip() for line in self(command, **how).splitlines()]

    def fails(self, command, **how):
        """The stderr of a command that must fail."""
        done = self.run(command, **how)
        assert done.returncode != 0, f"{command} succeeded\n{done.stdout}{done.stderr}"
        return done.stderr

    def undo(self, command):
        """Run this after the test, once its jobs are gone."""
        self.undos.append(command)

    def write(self, name, text):
        path = self.dir / name
        path.write_text(text)
        path.chmod(0o755)

    def read(self, name):
        path = self.dir / name
        return path.read_text().strip() if path.exists() else None

    def until(self, probe, seconds=PATIENCE):
        """Poll until probe() is true, and return its value."""
        deadline = time.monotonic() + seconds
        while not (value := probe()):
            assert time.monotonic() < deadline, "never came true; queue:\n" + self("squeue")
            time.sleep(0.1)
        return value

    def expect(self, probe, wanted, seconds=PATIENCE):
        """Poll until a command line prints, or a function returns, exactly this."""
        deadline = time.monotonic() + seconds
        while (seen := probe() if callable(probe) else self(probe)) != wanted:
            assert time.monotonic() < deadline, f"{probe}: wanted {wanted!r}, last saw {seen!r}"
            time.sleep(0.1)

    def sbatch(self, arguments, **how):
        return self(f"sbatch --parsable {arguments}", **how).split(";")[0]

    def submit(self, options="", body="true", **how):
        return self.sbatch(options, stdin=f"#!/bin/bash\n{body}\n", **how)

    def running(self, options="", body="exec sleep 600"):
        """Submit a job and wait until its script has begun."""
        job = self.submit(options, f"touch began.$SLURM_JOB_ID\n{body}")
        self.until((self.dir / f"began.{job}").exists)
        self.expect(lambda: self.state(job), "RUNNING")
        return job

    def gated(self, options="", then="true"):
        """A running job that goes on when open_gate() is called."""
        return self.running(options, f"until [ -e gate ]; do sleep 0.1; done\n{then}")

    def open_gate(self):
        (self.dir / "gate").touch()

    def field(self, job, spec):
        return self(f"squeue -h -t all -j {job} -o '{spec}'")

    def state(self, job):
        return self.field(job, "%T")

    def pending(self, job, reason):
        self.expect(lambda: self.field(job, "%T %r"), f"PENDING {reason}")

    def finish(self, job, state="COMPLETED", seconds=PATIENCE):
        """Wait for a job, or a whole array, to end, and check how it ended."""

        def ended():
            states = set(self.state(job).split())
            return states if states <= FINISHED else None

        assert self.until(ended, seconds) == {state}, self.read(f"slurm-{job}.out")

    def batch(self, options, body, **how):
        """Run a job to its end and return its stdout."""
        job = self.submit(f"-o %j.stdout -e slurm-%j.out {options}", body, **how)
        self.finish(job)
        return self.read(f"{job}.stdout")

    def show(self, what):
        """`scontrol show` of one object, as a dictionary."""
        text = self(f"scontrol -o show {what}")
        return dict(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(.*?)(?=\s+[A-Z][\w/:]*=|\s*$)", text))

    def job(self, job):
        return self.show(f"job {job}")

    def nodes(self, options):
        """The nodes that an allocation with these options gets."""
        hostlist = self.batch(options, "printenv SLURM_JOB_NODELIST")
        return set(self.lines(f"scontrol show hostnames '{hostlist}'"))

    @contextlib.contextmanager
    def other_cluster(self, site):
        """A shell in the same folder, on a cluster that lasts as long as the block."""
        with cluster_of(site) as env:
            yield Shell(env, self.dir)

    def clean(self):
        self.run(f"scancel -u {self.user} -t RUNNING --full --signal=KILL; scancel -u {self.user}")
        for child in self.children:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        try:
            self.expect(f"scancel -u {self.user}; squeue -h -o '%i %T'", "")
        finally:
            for command in reversed(self.undos):
                self.run(command)


@contextlib.contextmanager
def cluster_of(site):
    """Starts a site, and gives the environment of a user of it."""
    assert SYSTEM in ("slurm", "muster"), "SYSTEM is slurm or muster"
    base = {name: value for name, value in os.environ.items() if not INHERITED.match(name)}
    base["PATH"] = f"{Path(sys.executable).parent}:{base['PATH']}"
    base["RES_OPTIONS"] = LOOPBACK["RES_OPTIONS"]
    top = Path(tempfile.mkdtemp(prefix="cf"))
    top.chmod(0o755)
    run = top / "c"
    rig = [sys.executable, "-B", RIG / "cluster"]
    try:
        subprocess.run([*rig, "up", SYSTEM, site, run], env=base, check=True)
        dump = subprocess.check_output(
            ["bash", "-c", '. "$0" && env -0', run / "env"], env=base, text=True
        )
        env = dict(entry.split("=", 1) for entry in dump.split("\0") if entry)
        if SYSTEM == "muster" and env["PATH"] == base["PATH"]:
            pytest.exit("the env file left PATH alone, so the commands may not be Muster's", 2)
        yield {**env, **LOOPBACK, "HOME": str(top)}
    finally:
        if run.exists():
            subprocess.run([*rig, "down", run], env=base, check=False)
        shutil.rmtree(top, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster():
    with cluster_of(RIG / "sites" / "hybrid") as env:
        yield env


@pytest.fixture
def sh(cluster, tmp_path):
    shell = Shell(cluster, tmp_path.resolve())
    yield shell
    shell.clean()


@pytest.fixture(scope="session")
def allreduce(tmp_path_factory):
    """allreduce.c built with each MPI, by name: "mpich" and "openmpi"."""
    programs = {}
    for mpi in ("mpich", "openmpi"):
        programs[mpi] = tmp_path_factory.mktemp(mpi) / "allreduce"
        subprocess.run([f"mpicc.{mpi}", "-o", programs[mpi], HERE / "allreduce.c"], check=True)
    return programs
