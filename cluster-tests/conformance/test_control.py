"""scancel and scontrol: changing jobs, nodes and partitions."""

import pytest

SPIN = "while :; do sleep 0.1; done"


def test_cancel_sends_term_and_then_kill(sh):
    job = sh.running(body=f"trap 'touch warned' TERM; echo $$ > pid; {SPIN}")
    pid = sh.until(lambda: sh.read("pid"))
    assert sh.raw(f"scancel {job}") == ""
    sh.finish(job, "CANCELLED")
    assert sh.read("warned") is not None
    sh.expect(f"ps -o stat= -p {pid} | grep -v Z || true", "")
    assert f"JOB {job} ON" in sh.read(f"slurm-{job}.out")


def test_cancel_by_filter(sh):
    run = sh.running("-J keep")
    _, _, rest = (sh.submit(f"-H {option}") for option in ("-J drop", "-p gpu", ""))
    sh("scancel --name=drop; scancel -p gpu")
    sh.expect("squeue -h -S i -o %i | xargs", f"{run} {rest}")
    sh(f"scancel -u {sh.user} -t PENDING")
    sh.expect("squeue -h -o %i:%t", f"{run}:R")


def test_cancel_one_step_and_the_job_goes_on(sh):
    job = sh.running(body="srun sh -c 'touch up; exec sleep 600' || echo survived > after")
    sh.until((sh.dir / "up").exists)
    assert f"{job}.0" in sh.lines(f"squeue -h -s -j {job} -o %i")
    sh(f"scancel {job}.0")
    sh.finish(job)
    assert sh.read("after") == "survived"


def test_a_signal_goes_to_the_steps_or_with_batch_to_the_script(sh):
    traps = 'for s in USR1 USR2; do trap "echo $s >> $who" $s; done'
    sh.write("task", f"#!/bin/bash\nwho=step; {traps}; touch up; {SPIN}\n")
    job = sh.running(body=f"who=script; {traps}; srun ./task & {SPIN}")
    sh.until((sh.dir / "up").exists)
    sh(f"scancel --signal=USR1 {job}")
    sh.expect(lambda: sh.read("step"), "USR1")
    sh(f"scancel --batch -s USR2 {job}")
    sh.expect(lambda: sh.read("script"), "USR2")
    assert (sh.read("step"), sh.state(job)) == ("USR1", "RUNNING")


@pytest.mark.slow
def test_warning_signal_and_time_limit(sh):
    """One test, since both wait for the same periodic check."""
    warned = sh.submit("-t 5 --signal=B:USR1@290", f"trap 'echo saved; exit' USR1; {SPIN}")
    late = sh.running("-t 5")
    sh(f"scontrol update JobId={late} EndTime=now+3")
    sh.finish(late, "TIMEOUT", seconds=3 * sh.patience)
    assert "DUE TO TIME LIMIT" in sh.read(f"slurm-{late}.out")
    sh.finish(warned, seconds=3 * sh.patience)
    assert sh.read(f"slurm-{warned}.out") == "saved"


def test_hold_and_release(sh):
    parent = sh.gated()
    job, witness = (sh.submit(f"-d afterok:{parent}") for _ in range(2))
    sh(f"scontrol hold {job}")
    sh.open_gate()
    sh.finish(witness)
    assert sh.field(job, "%T %Q %r").startswith("PENDING 0 JobHeld")
    sh(f"scontrol release {job}")
    sh.finish(job)


def test_update_a_pending_job(sh):
    job = sh.submit("-H", "echo $SLURM_JOB_PARTITION $SLURMD_NODENAME")
    sh(f"scontrol update jobid={job} name=moved partition=shared-gpu timelimit=2:00:00")
    assert sh.field(job, "%j %P %l") == "moved shared-gpu 2:00:00"
    sh(f"scontrol release {job}")
    sh.finish(job)
    assert sh.read(f"slurm-{job}.out") == "shared-gpu gpu017"


def test_extend_a_running_job(sh):
    job = sh.running("-t 10")
    sh(f"scontrol update JobId={job} TimeLimit=+15")
    assert sh.field(job, "%T %l") == "RUNNING 25:00"
    assert "no longer pending" in sh.fails(f"scontrol update JobId={job} Partition=gpu")


def test_requeue_runs_the_script_again_under_the_same_id(sh):
    body = 'echo ${SLURM_RESTART_COUNT:-0} >> runs; [ "$SLURM_RESTART_COUNT" ] || sleep 600'
    job = sh.running("--requeue", body)
    sh.expect(lambda: sh.read("runs"), "0")
    sh(f"scontrol requeue {job}")
    # Slurm makes a requeued job sit out two minutes, unless it is told otherwise.
    sh.until(lambda: sh.state(job) == "PENDING" or sh.read("runs") != "0")
    sh.run(f"scontrol update JobId={job} StartTime=now")
    sh.finish(job, seconds=3 * sh.patience)
    assert (sh.read("runs"), sh.job(job)["Restarts"]) == ("0\n1", "1")


def test_suspend_stops_the_processes_and_resume_continues_them(sh):
    job = sh.running(body="srun sh -c 'echo $$ > pid; exec sleep 600'")
    stat = f"ps -o state= -p {sh.until(lambda: sh.read('pid'))}"
    sh(f"scontrol suspend {job}")
    sh.expect(lambda: sh.field(job, "%t %T"), "S SUSPENDED")
    sh.expect(stat, "T")
    sh(f"scontrol resume {job}")
    sh.expect(stat, "S")
    assert sh.state(job) == "RUNNING"


def test_drain_lets_work_finish_and_takes_no_more(sh):
    sh.undo("scontrol update NodeName=ib04 State=RESUME")
    old = sh.gated("-w ib04")
    assert "reason" in sh.run("scontrol update NodeName=ib04 State=DRAIN 2>&1").stdout.lower()
    sh("scontrol update NodeName=ib04 State=DRAIN Reason='bad dimm'")
    assert sh("sinfo -h -N -n ib04 -o %T") == "draining"
    new = sh.submit("-w ib04")
    sh.open_gate()
    sh.finish(old)
    sh.expect("sinfo -h -R -o '%N|%T|%E'", "ib04|drained|bad dimm")
    assert sh.state(new) == "PENDING"
    sh("scontrol update NodeName=ib04 State=RESUME")
    sh.finish(new)
    assert sh("sinfo -h -R") == ""


def test_a_partition_that_is_down_queues_jobs(sh):
    sh.undo("scontrol update PartitionName=gpu State=UP")
    sh("scontrol update PartitionName=gpu State=DOWN")
    job = sh.submit("-p gpu")
    sh.pending(job, "PartitionDown")
    assert sh("sinfo -h -p gpu -o %a") == "down"
    sh("scontrol update PartitionName=gpu State=UP")
    sh.finish(job)


def test_batch_signals_the_script_and_full_its_children_too(sh):
    traps = 'for s in USR1 USR2; do trap "echo $s >> $who" $s; done'
    sh.write("child", f"#!/bin/bash\nwho=child.log; {traps}; touch up; {SPIN}\n")
    job = sh.running(body=f"who=script.log; {traps}; ./child & {SPIN}")
    sh.until((sh.dir / "up").exists)
    sh(f"scancel --batch -s USR1 {job}")
    sh.expect(lambda: sh.read("script.log"), "USR1")
    sh(f"scancel --full -s SIGUSR2 {job}")
    sh.expect(lambda: (sh.read("script.log"), sh.read("child.log")), ("USR1\nUSR2", "USR2"))
    assert sh.state(job) == "RUNNING"


def test_kill_cancels_a_job_that_ignores_term(sh):
    job = sh.running(body=f"trap '' TERM; {SPIN}")
    sh(f"scancel --signal=KILL {job}")
    sh.finish(job, "CANCELLED")


def test_cancelling_what_is_over_or_unknown_is_no_failure(sh):
    job = sh.submit()
    sh.finish(job)
    assert sh.raw(f"scancel {job}; scancel 9999999") == ""
    assert "No job identification provided" in sh.fails("scancel")
    assert "Job has already finished" in sh.fails(f"scontrol hold {job}")


def test_interactive_cancel_asks_about_each_job(sh):
    first, second = sh.submit("-H"), sh.submit("-H")
    assert f"job_id={first}" in sh(f"scancel -i {first}", stdin="n\n")
    sh(f"scancel -i {second}", stdin="y\n")
    sh.expect("squeue -h -o %i", first)


def test_suspend_stops_the_script_itself(sh):
    job = sh.running(body="echo $$ > pid; exec sleep 600")
    stat = f"ps -o state= -p {sh.until(lambda: sh.read('pid'))}"
    sh(f"scontrol suspend {job}")
    sh.expect(stat, "T")
    assert sh.state(job) == "SUSPENDED"
    sh(f"scontrol resume {job}")
    sh.expect(stat, "S")


def test_update_sets_and_unsets_what_a_job_asks_for(sh):
    parent = sh.submit("-H")
    job = sh.submit(f"-H -J renewed -C ib -d afterok:{parent} --comment=a")
    sh(f"scontrol update JobId={job} Features= Dependency= MinMemoryNode=2048 Comment='b c'")
    assert sh.field(job, "%f|%E|%m|%k") == "(null)|(null)|2G|b c"
    assert "not supported" in sh.fails(f"scontrol update JobId={job} Colour=red")
    sh("scontrol release name=renewed")
    sh.finish(job)


def test_ping_reconfigure_and_commands_on_the_input(sh):
    job = sh.running()
    sh("scontrol reconfigure")
    assert sh("scontrol ping").endswith("is UP")
    assert "a[1-2]" in sh("scontrol", stdin="show hostlistsorted a2,a1\nquit\n")
    sh.expect(lambda: sh.state(job), "RUNNING")
