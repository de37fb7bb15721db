"""sacct, sacctmgr, sshare and sprio. Records may lag behind the queue, so these poll."""

import re
from datetime import datetime


def account(sh, name, settings=""):
    sh.undo(f"sacctmgr -i delete account {name}")
    sh.undo(f"sacctmgr -i delete user {sh.user} account={name}")
    sh(f"sacctmgr -i add account {name} {settings}")
    sh(f"sacctmgr -i add user {sh.user} account={name}")


def test_a_job_has_rows_for_its_script_and_its_steps(sh):
    job = sh.submit("-J rows", "srun true; srun -J second sh -c 'exit 4'; exit 2")
    sh.expect(
        lambda: sh.lines(f"sacct -j {job} -P -o JobID,JobName,State,ExitCode | grep -v extern"),
        [
            "JobID|JobName|State|ExitCode",
            f"{job}|rows|FAILED|2:0",
            f"{job}.batch|batch|FAILED|2:0",
            f"{job}.0|true|COMPLETED|0:0",
            f"{job}.1|second|FAILED|4:0",
        ],
    )


def test_default_columns_and_widths(sh):
    job = sh.submit("-J a-rather-long-name")
    sh.expect(f"sacct -j {job} -nX -o jobname%30", "a-rather-long-name")
    sh.expect(f"sacct -j {job} -nX -o state", "COMPLETED")
    header, rule, row = sh.lines(f"sacct -X -j {job}")
    assert " ".join(header.split()) == "JobID JobName Partition Account AllocCPUS State ExitCode"
    assert set(rule) == {"-", " "}
    assert row.split()[:3] == [job, "a-rather-+", "standard"]
    assert sh(f"sacct -nXp -j {job} --delimiter=, -o jobid,state") == f"{job},COMPLETED,"


def test_resources_are_recorded(sh):
    job = sh.submit("-p gpu -w gnode[1-2] -n2 -c2 --mem=1G --gres=gpu:1 -t 90")
    sh.expect(
        f"sacct -nXP -j {job} -o User,Partition,NNodes,NCPUS,NodeList,Timelimit,State",
        f"{sh.user}|gpu|2|4|gnode[1-2]|01:30:00|COMPLETED",
    )
    tres = set(sh(f"sacct -nXP -j {job} -o AllocTRES").split(","))
    assert {"cpu=4", "mem=2G", "node=2", "gres/gpu=2"} <= tres


def test_times_agree_with_each_other(sh):
    job = sh.gated("-c2", then="sleep 1")
    sh.expect(f"sacct -nXP -j {job} -o State,NCPUS,End", "RUNNING|2|Unknown")
    sh.open_gate()
    sh.expect(f"sacct -nXP -j {job} -o State", "COMPLETED")
    row = sh(f"sacct -nXP -j {job} -o Submit,Start,End,Elapsed,ElapsedRaw,CPUTimeRAW").split("|")
    submit, start, end = map(datetime.fromisoformat, row[:3])
    seconds = (end - start).seconds
    assert submit <= start < end
    assert row[3:] == [f"00:{seconds // 60:02}:{seconds % 60:02}", str(seconds), str(2 * seconds)]


def test_a_cancelled_job_says_by_whom(sh):
    job = sh.running()
    sh(f"scancel {job}")
    sh.expect(f"sacct -nXP -j {job} -o State", f"CANCELLED by {sh('id -u')}")


def test_array_tasks_and_filters(sh):
    job = sh.submit("-J sieve -a 0-2", "exit $((SLURM_ARRAY_TASK_ID % 2))")
    sh.expect(
        f"sacct -nXP -j {job} -o JobID,State | sort | xargs",
        f"{job}_0|COMPLETED {job}_1|FAILED {job}_2|COMPLETED",
    )
    sh.expect("sacct -nXP --name=sieve -s F -S now-1hour -E now+1hour -o JobID", f"{job}_1")
    assert sh(f"sacct -nXP -j {job}_2 -o JobID") == f"{job}_2"
    assert sh("sacct -nXP --name=sieve -S now-2days -E now-1days") == ""
    assert sh("sacct -n -j 9999999") == ""


def test_accounts_can_be_added_changed_and_deleted(sh):
    sh.undo("sacctmgr -i delete account optics")
    sh("sacctmgr -i add account optics Description='laser lab' Organization=uni Fairshare=5")
    show = "sacctmgr -nP show account optics format=Account,Description,Organization"
    assert sh(show) == "optics|laser lab|uni"
    sh("sacctmgr -i modify account where name=optics set MaxJobs=7 GrpTRES=cpu=64")
    limits = "sacctmgr -nP show assoc where account=optics format=Cluster,Share,MaxJobs,GrpTRES"
    assert sh(limits) == "nautilus|5|7|cpu=64"
    sh("sacctmgr -i delete account optics")
    assert sh(show) == ""


def test_jobs_are_charged_to_the_account_they_name(sh):
    account(sh, "climate")
    assert "climate" in sh.lines(f"sacctmgr -n -s list user {sh.user} format=account%256")
    sh.finish(sh.submit())
    job = sh.submit("-A climate", "echo $SLURM_JOB_ACCOUNT")
    sh.expect("sacct -nXP -A climate -o JobID,Account,State", f"{job}|climate|COMPLETED")
    assert sh.read(f"slurm-{job}.out") == "climate"


def test_sshare_divides_shares_among_siblings(sh):
    account(sh, "big", "fairshare=30")
    account(sh, "small", "fairshare=10")

    def shares():
        rows = sh.lines("sshare -nP -A big,small -o Account,User,RawShares,NormShares")
        return {a: (raw, norm) for a, user, raw, norm in (r.split("|") for r in rows) if not user}

    sh.expect(lambda: {a: raw for a, (raw, _) in shares().items()}, {"big": "30", "small": "10"})
    sh.until(lambda: float(shares()["small"][1]) > 0)
    assert round(float(shares()["big"][1]) / float(shares()["small"][1]), 2) == 3
    assert {"big", "small"} <= set(sh.lines("sshare -U --format Account%256 --noheader"))


def test_qos_raises_priority(sh):
    sh.undo("sacctmgr -i delete qos urgent")
    sh("sacctmgr -i add qos urgent priority=100")
    account(sh, "rush")
    sh(f"sacctmgr -i modify user {sh.user} where account=rush set qos+=urgent")
    assert sh("sacctmgr -nP show qos urgent format=name,priority") == "urgent|100"
    sh.gated("-w cpu01 --exclusive")
    options, body = "-A rush -w cpu01 --exclusive", "echo $SLURM_JOB_QOS >> order"
    plain, urgent = sh.submit(options, body), sh.submit(f"{options} --qos=urgent", body)
    sh.expect(f"sprio -h -j {plain},{urgent} -S i -o '%i %Q' | xargs", f"{plain} 0 {urgent} 10000")
    sh.open_gate()
    sh.expect(lambda: sh.read("order"), "urgent\nnormal")


def test_sprio_shows_the_weights_of_the_site(sh):
    header, weights = sh.lines("sprio -w")
    assert header.split()[-3:] == ["AGE", "FAIRSHARE", "QOS"]
    assert re.fullmatch(r"Weights .*\b1000 +10000 +10000", weights)


def test_a_script_has_a_row_of_its_own(sh):
    failed, stopped = sh.submit("-J rows", "exit 2"), sh.running()
    sh(f"scancel {stopped}")
    sh.expect(
        lambda: sh.lines(f"sacct -nP -j {failed},{stopped} -o JobID,JobName,State,ExitCode"),
        [
            f"{failed}|rows|FAILED|2:0",
            f"{failed}.batch|batch|FAILED|2:0",
            f"{stopped}|sbatch|CANCELLED by {sh('id -u')}|0:0",
            f"{stopped}.batch|batch|CANCELLED|0:15",
        ],
    )


def test_filters_by_size_limit_node_and_constraint(sh):
    small = sh.submit("-J sizes -t 7 -w cpu02")
    wide = sh.submit("-J sizes -t 9 -N2 -c3 -C 'ib&genoa' -x ib01")
    sh.expect("sacct -nXP --name=sizes -o State | xargs", "COMPLETED COMPLETED")
    wanted = {"-i 2": wide, "-I 1-5": small, "-k 7": small, "-N cpu02": small, "-C genoa": wide}
    assert {o: sh(f"sacct -nXP --name=sizes -o JobID {o}") for o in wanted} == wanted


def test_earlier_attempts_show_only_with_duplicates(sh):
    job = sh.running("--requeue")
    sh(f"scontrol requeuehold {job}")
    sh.expect(f"sacct -nXPD -j {job} -o State | xargs", "REQUEUED PENDING")
    assert sh(f"sacct -nXP -j {job} -o State") == "PENDING"
