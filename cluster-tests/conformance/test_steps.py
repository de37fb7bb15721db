"""srun and salloc."""

import re
import signal

import pytest

WHERE = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME:$SLURM_LOCALID' | sort -n | xargs"


def test_srun_keeps_the_streams_apart_and_the_arguments_whole(sh):
    done = sh.run("srun -Q sh -c 'printf \"<%s>\" \"$@\"; echo err >&2' - 'a b' -n 3")
    assert (done.returncode, done.stdout, done.stderr) == (0, "<a b><-n><3>", "err\n")


def test_binary_data_passes_through_unchanged(sh):
    sh("head -c 3000000 /dev/urandom > in; srun cat < in > out")
    assert (sh.dir / "in").read_bytes() == (sh.dir / "out").read_bytes()


def test_block_and_cyclic_layout(sh):
    srun = "srun -w ib[01-02] -N2 -n4 --ntasks-per-node=2"
    assert sh(f"{srun} -m block {WHERE}") == "0:ib01:0 1:ib01:1 2:ib02:0 3:ib02:1"
    assert sh(f"{srun} -m cyclic {WHERE}") == "0:ib01:0 1:ib02:0 2:ib01:1 3:ib02:1"


def test_one_task_per_node_by_default(sh):
    nodes = sh.lines("srun -N3 printenv SLURMD_NODENAME")
    assert len(nodes) == len(set(nodes)) == 3


def test_label_marks_every_line(sh):
    seen = sh.lines("srun -l -n2 sh -c 'echo a$SLURM_PROCID; echo b$SLURM_PROCID'")
    assert sorted(seen) == ["0: a0", "0: b0", "1: a1", "1: b1"]


def test_stdin_goes_to_all_tasks_or_to_none(sh):
    assert sorted(sh.lines("srun -l -n2 cat", stdin="hi\n")) == ["0: hi", "1: hi"]
    assert sh("srun -n2 --input=none cat", stdin="hi\n") == ""


def test_one_output_file_per_task(sh):
    assert sh("srun -N2 -o task%t-node%n printenv SLURM_PROCID") == ""
    assert (sh.read("task0-node0"), sh.read("task1-node1")) == ("0", "1")


def test_exit_code_is_the_highest_of_the_tasks(sh):
    done = sh.run("srun -n3 sh -c 'exit $((SLURM_PROCID == 1 ? 9 : 2))'")
    assert done.returncode == 9
    assert "task 1: Exited with exit code 9" in done.stderr


def test_a_task_that_is_killed_or_cannot_start(sh):
    assert sh.run("srun sh -c 'kill -KILL $$'").returncode == 128 + 9
    assert "No such file or directory" in sh.fails("srun ./absent")


def test_kill_on_bad_exit_ends_the_other_tasks(sh):
    said = sh.fails("srun -K -N2 sh -c '[ $SLURM_PROCID = 0 ] && exit 5; exec sleep 600'")
    assert "task 0: Exited with exit code 5" in said


def test_steps_inherit_the_job_and_are_numbered(sh):
    body = """
        srun printenv SLURM_STEP_ID | xargs
        srun -N1 -n1 -w ib02 sh -c 'echo $SLURM_STEP_ID $SLURM_STEP_NODELIST $SLURM_NTASKS'
    """
    assert sh.batch("-w ib[01-02] -N2 -n4", body) == "0 0 0 0\n1 ib02 1"


def test_a_step_cannot_outgrow_its_job(sh):
    assert "More processors requested than permitted" in sh.fails("salloc -n2 srun -n3 true")


def test_exact_steps_run_side_by_side(sh):
    body = """
        meet='touch $0; until [ -e a -a -e b ]; do sleep 0.1; done; echo met'
        srun --exact -n1 sh -c "$meet" a &
        srun --exact -n1 sh -c "$meet" b &
        wait
    """
    assert sh.batch("-N1 -n2 --mem-per-cpu=100", body) == "met\nmet"


def test_only_an_overlapping_step_may_join_busy_cpus(sh):
    job = sh.running("-n1", "srun sh -c 'touch busy; exec sleep 600'")
    sh.until((sh.dir / "busy").exists)
    assert sh(f"srun --jobid={job} --overlap printenv SLURM_JOB_ID") == job
    assert "are busy" in sh.fails(f"srun --jobid={job} --immediate=1 touch intruder")
    assert sh.read("intruder") is None


def test_multi_prog(sh):
    sh.write("mpmd", "# rank program\n0 echo boss\n1-2 echo worker %t %o\n")
    seen = sorted(sh.lines("srun -l -n3 --multi-prog mpmd"))
    assert seen == ["0: boss", "1: worker 1 0", "2: worker 2 1"]


def test_pty_gives_the_task_a_terminal(sh):
    sh.write("probe", "#!/bin/sh\n[ -t 0 ] && [ -t 1 ] && echo terminal > seen\n")
    sh.write("term.py", "import pty, sys\npty.spawn(sys.argv[1:])\n")
    terminal = sh.start(f"{sh.python} term.py srun --pty ./probe")
    sh.expect(lambda: sh.read("seen"), "terminal")
    terminal.wait(60)


def test_srun_forwards_signals_to_its_tasks(sh):
    task = "trap 'echo got; exit' USR1; touch up$SLURM_PROCID; while :; do sleep 0.1; done"
    sh.write("task", f"#!/bin/bash\n{task}\n")
    srun = sh.start("exec srun -N2 ./task")
    sh.until(lambda: len(list(sh.dir.glob("up*"))) == 2)
    srun.send_signal(signal.SIGUSR1)
    assert srun.communicate(timeout=60)[0] == "got\ngot\n"


def test_salloc_runs_its_command_once_and_gives_the_nodes_back(sh):
    done = sh.run("salloc -N2 sh -c 'echo $SLURM_JOB_ID $SLURM_JOB_NUM_NODES; exit 4'")
    job, nodes = done.stdout.split()
    assert (done.returncode, nodes) == (4, "2")
    assert f"salloc: Granted job allocation {job}" in done.stderr
    sh.expect("squeue -h", "")


def test_an_allocation_without_a_shell_can_be_used_later(sh):
    done = sh.run("salloc --no-shell -w ib03")
    job = re.search(r"Granted job allocation (\d+)", done.stderr)[1]
    assert sh(f"srun --jobid {job} printenv SLURMD_NODENAME") == "ib03"
    assert sh.state(job) == "RUNNING"


def test_srun_queues_until_the_node_is_free(sh):
    sh.gated("-w cpu01 --exclusive")
    srun = sh.start("srun -J waiter -w cpu01 echo finally 2> said")
    sh.expect("squeue -h -n waiter -o %T", "PENDING")
    sh.until(lambda: "queued and waiting for resources" in (sh.read("said") or ""))
    sh.open_gate()
    assert srun.communicate(timeout=60)[0] == "finally\n"


def test_heterogeneous_job(sh):
    body = (
        "#SBATCH -w cpu01 -n1\n#SBATCH hetjob\n#SBATCH -p gpu -w gnode1 -n2\n"
        "echo $SLURM_HET_SIZE\nsrun --het-group=1 printenv SLURMD_NODENAME"
    )
    job = sh.submit("", body)
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out").split() == ["2", "gnode1", "gnode1"]


def test_a_running_step_is_listed_measured_and_signalled(sh):
    task = "trap 'touch got$SLURM_PROCID' USR1; touch up$SLURM_PROCID; while :; do sleep 0.1; done"
    sh.write("task", f"#!/bin/bash\n{task}\n")
    job = sh.running("-w ib[01-02] -N2 -n2", "srun -J spin ./task")
    sh.until(lambda: len(list(sh.dir.glob("up*"))) == 2)
    assert f"{job}.0 spin 2 ib[01-02]" in sh.lines(f"squeue -h -s -j {job} -o '%i %j %A %N'")
    shown = sh.show(f"step {job}.0")
    assert (shown["State"], shown["Nodes"], shown["Tasks"]) == ("RUNNING", "2", "2")
    assert sh(f"sstat -nP -j {job}.0 -o JobID") == f"{job}.0"
    sh(f"scancel -s USR1 {job}.0")
    sh.until(lambda: len(list(sh.dir.glob("got*"))) == 2)
    sh(f"scancel {job}.0")
    sh.expect(f"sacct -nP -j {job}.0 -o JobID,State", f"{job}.0|CANCELLED by {sh('id -u')}")


def test_an_interactive_job_has_steps_and_no_script(sh):
    job = sh("salloc -Q -n2 sh -c 'srun -n1 false; echo $SLURM_JOB_ID'")
    sh.expect(
        f"sacct -nP -j {job} -o JobID,State,NTasks,DerivedExitCode | xargs",
        f"{job}|COMPLETED||1:0 {job}.0|FAILED|1|",
    )
    assert sh.job(job)["BatchFlag"] == "0"


@pytest.mark.muster_only
def test_steps_side_by_side_get_different_gpus_of_a_job_that_asked_for_each_task(sh):
    task = "echo $CUDA_VISIBLE_DEVICES >> seen; until [ $(wc -l < seen) = 4 ]; do sleep 0.1; done"
    steps = f"for i in 1 2 3 4; do srun -n1 --exact sh -c '{task}' & done; wait"
    sh.batch("-p gpu -w gnode1 -n4 --gpus-per-task=1", steps)
    assert sorted(sh.read("seen").split()) == ["0", "1", "2", "3"]
