"""Limits, fair share, preemption and explanations, each on a new cluster of the site in centre/."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.muster_only
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other users needs root")

VIOLATES = "Job violates accounting/QOS policy"
BEATS = "while :; do echo >> beats; sleep 0.1; done"


@pytest.fixture
def site(sh):
    """The user is in account lab, beneath science, and may use the QOS normal and high."""
    with sh.other_cluster(Path(__file__).parent / "centre") as site:
        site(
            "sacctmgr -iQ",
            stdin=f"""add qos high
                add account science qos=normal,high
                add account lab parent=science
                add user {sh.user} account=lab
                modify user {sh.user} set defaultaccount=lab
            """,
        )
        yield site


def as_user(site, name):
    """What goes before the options of an sbatch by this user, who may not reach the build."""
    sbatch = Path(site.env["HOME"]) / "sbatch"
    if not sbatch.exists():
        shutil.copy(site("command -v sbatch"), sbatch)
    become = f"setpriv --reuid={name} --regid=$(id -g {name}) --clear-groups"
    return f"cd / && {become} {sbatch} --parsable -o /dev/null"


def restart_controller(site):
    run = Path(site.env["HOME"]) / "c"
    pids = dict(line.split() for line in (run / "pids").read_text().splitlines())
    os.kill(int(pids["controller"]), signal.SIGKILL)
    site.until(lambda: site.run("MUSTER_TIMEOUT=1 scontrol ping").returncode != 0)
    site(f"muster dev up --dir {run}")


def test_a_shared_limit_holds_a_job_back_until_there_is_room(site):
    user = f"user {site.user} where account=lab"
    for holder, limit, options, reason in [
        ("account science", "GrpJobs=1", "", "AssocGrpJobsLimit"),
        ("account lab", "GrpTRES=cpu=3", "-c2", "AssocGrpCpuLimit"),
        ("account lab", "GrpTRES=mem=1G", "--mem=600", "AssocGrpMemLimit"),
        ("account lab", "GrpTRES=node=1", "", "AssocGrpNodeLimit"),
        ("account lab", "GrpTRES=license/solver=1", "-L solver", "AssocGrpLicense"),
        ("account lab", "GrpTRES=billing=20", "-p other --gres=gpu:1", "AssocGrpBilling"),
        ("account lab", "GrpTRESRunMins=cpu=15", "", "AssocGrpCPURunMinutesLimit"),
        ("account lab", "GrpTRESMins=cpu=15", "", "AssocGrpCPUMinutesLimit"),
        ("account lab", "GrpWall=15", "", "AssocGrpWallLimit"),
        ("account science", "MaxJobs=1", "", "AssocMaxJobsLimit"),
        (user, "GrpTRES=gres/gpu=1", "--gres=gpu:1", "AssocGrpGRES"),
        ("qos normal", "GrpJobs=1", "", "QOSGrpJobsLimit"),
        ("qos normal", "GrpTRES=gres/gpu=3", "-G2", "QOSGrpGRES"),
        ("qos normal", "MaxJobsPU=1", "", "QOSMaxJobsPerUserLimit"),
        ("qos normal", "MaxTRESPU=gres/gpu=2", "--exclusive", "QOSMaxGRESPerUser"),
        ("qos normal", "MaxJobsPA=1", "", "MaxJobsPerAccount"),
        ("qos normal", "MaxTRESPA=cpu=1", "", "MaxCpuPerAccount"),
    ]:
        site(f"sacctmgr -i modify {holder} set {limit}")
        first, second = site.running(options), site.submit(options)
        site.pending(second, reason)
        site(f"scancel {first}")
        site.finish(second)
        site(f"sacctmgr -i modify {holder} set {limit.split('=')[0]}=-1")


def test_a_job_that_no_wait_would_bring_within_a_limit_is_refused(site):
    for holder, limit, within, beyond, words in [
        ("account science", "MaxWall=30", "-t 30", "-t 31", "AssocMaxWallDurationPerJobLimit"),
        ("account lab", "MaxTRES=cpu=2", "-n2", "-n3", "allows 2 CPUs for each job"),
        ("account lab", "MaxTRES=node=1", "-n4", "-n5", "AssocMaxNodePerJobLimit"),
        ("account lab", "MaxTRESMins=cpu=20", "-n2", "-n3", "AssocMaxCpuMinutesPerJobLimit"),
        ("qos normal", "MaxTRES=gres/gpu=1", "-G1", "-G2", "QOSMaxGRESPerJob"),
        ("qos normal", "MaxTRESPerNode=cpu=2", "-n4", "-c3", "QOSMaxCpuPerNode"),
        ("qos normal", "MinTRES=gres/gpu=1", "-G1", "", "QOSMinGRES"),
        ("qos normal", "MaxWall=5", "", "-t 6", "QOS normal allows 00:05:00 for each job"),
        ("account lab", "MaxSubmitJobs=2", "-a 1-2", "-a 1-3", "AssocMaxSubmitJobLimit"),
        ("account science", "GrpSubmitJobs=2", "-a 1-2", "-a 1-3", "AssocGrpSubmitJobsLimit"),
        ("qos normal", "MaxSubmitPU=2", "-a 1-2", "-a 1-3", "QOSMaxSubmitJobPerUserLimit"),
        ("qos normal", "MaxSubmitPA=2", "-a 1-2", "-a 1-3", "MaxSubmitJobsPerAccount"),
        ("qos normal", "MaxTRESPU=cpu=2 Flags=DenyOnLimit", "-n2", "-n3", "QOSMaxCpuPerUserLimit"),
    ]:
        site(f"sacctmgr -i modify {holder} set {limit}")
        site.finish(site.submit(within))
        said = site.fails(f"sbatch {beyond} --wrap true")
        assert VIOLATES in said and words in said, limit
        site(f"sacctmgr -i modify {holder} set {limit.split('=')[0]}=-1")


def test_limits_follow_changes_and_bind_updates(site):
    site.running()
    site("sacctmgr -i modify account lab set MaxJobs=1 MaxSubmitJobs=2 MaxWall=20")
    waiting = site.submit()
    site.pending(waiting, "AssocMaxJobsLimit")
    assert "It has 2, and this would add 1" in site.fails("sbatch --wrap true")
    assert VIOLATES in site.fails(f"scontrol update JobId={waiting} TimeLimit=21")
    site(f"sacctmgr -i modify user {site.user} where account=lab set MaxJobs=2")
    site.finish(waiting)


def test_a_budget_stays_spent_across_a_restart_until_it_is_reset(site):
    site("sacctmgr -i modify account lab set GrpTRESMins=cpu=10")
    site("scontrol create res name=later start=now+1day duration=5 nodes=n1 accounts=lab")
    site.finish(site.submit("", "sleep 1"))
    waiting = site.submit()
    restart_controller(site)
    site.pending(waiting, "AssocGrpCPUMinutesLimit")
    assert int(site("sshare -nP -A science -o RawUsage")) >= 1
    assert site.show("reservation later")["Accounts"] == "lab"
    site("sacctmgr -i modify account lab set RawUsage=0")
    site.finish(waiting)


def test_a_partition_has_limits_and_access_lists(site):
    site("sacctmgr -i add qos few GrpJobs=1; scontrol update PartitionName=other QOS=few")
    site.running("-p other")
    site.pending(site.submit("-p other"), "QOSGrpJobsLimit")
    site.finish(site.submit("-p other,main"))
    site("scontrol update PartitionName=owner AllowAccounts=science DenyQOS=high")
    site.finish(site.submit("-p owner"))
    assert "is for account science" in site.fails("sbatch -p owner -A root --wrap true")
    assert "is closed to QOS high" in site.fails("sbatch -p owner -q high --wrap true")


def test_only_ones_own_accounts_and_qos_can_be_used(site):
    assert "Invalid account" in site.fails("sbatch -A science --wrap true")
    assert "Invalid qos" in site.fails("sbatch -A root -q high --wrap true")
    job = site.running("-A LAB")
    assert site.field(job, "%a %q") == "lab normal"
    assert "default account" in site.fails("sacctmgr -i delete account lab")
    site(f"sacctmgr -i modify user {site.user} set defaultaccount=root")
    assert f"job {job}" in site.fails("sacctmgr -i delete account lab")
    assert "beneath itself" in site.fails("sacctmgr -i modify account science set parent=lab")
    assert "Discarded" in site.fails("sacctmgr add account asked")


def test_a_dump_loads_into_an_empty_cluster(site):
    site("sacctmgr -i modify account lab set GrpTRES=cpu=8,gres/gpu:a100=2 Description='a: b'")
    site("sacctmgr -i modify qos high set Preempt=normal MaxWall=1-0 && sacctmgr dump")
    show = "sacctmgr -P show assoc; sacctmgr -P show qos; sacctmgr -P show account"
    with site.other_cluster(Path(__file__).parent / "centre") as new:
        new("sacctmgr -i load centre.cfg")
        assert new(show) == site(show)


@needs_root
def test_the_user_who_has_used_less_goes_first(site):
    site("sacctmgr -i add user nobody,daemon account=lab")
    heavy, light = as_user(site, "nobody"), as_user(site, "daemon")
    site.finish(site(f"{heavy} -n8 --wrap 'sleep 1'"))
    site.gated("-n8")
    first, second = (site(f"{who} -n8 --wrap 'sleep 600'") for who in (heavy, light))
    shares = dict(row.split("|") for row in site.lines("sshare -anP -A lab -o User,FairShare"))
    assert float(shares["daemon"]) > float(shares["nobody"])
    assert site("sprio -h -S -Y -o %i | xargs") == f"{second} {first}"
    site.open_gate()
    site.expect(lambda: [site.state(job) for job in (first, second)], ["PENDING", "RUNNING"])


@needs_root
def test_only_administrators_change_accounts_and_only_members_use_a_groups_partition(site):
    nobody = as_user(site, "nobody")
    sacctmgr = shutil.copy(site("command -v sbatch"), Path(site.env["HOME"]) / "sacctmgr")
    become = "setpriv --reuid=nobody --clear-groups"
    assert "only an administrator" in site.fails(f"{become} {sacctmgr} -i add qos mine")
    site("scontrol update PartitionName=owner AllowGroups=$(id -gn daemon)")
    assert "group not permitted" in site.fails(f"{nobody} -p owner --wrap true")
    site.finish(site(f"{as_user(site, 'daemon')} -p owner --wrap true"))


def test_preemption_by_qos_requeues_after_a_warning_and_the_grace_time(site):
    site("sacctmgr -i modify qos high set Preempt=normal")
    site("sacctmgr -i modify qos normal set Grace=2")
    victim = site.running("-n8", f"trap 'touch warned' TERM; {BEATS}")
    site.until((site.dir / "beats").exists)
    began, urgent = time.monotonic(), site.submit("-q high", "sleep 600")
    site.until((site.dir / "warned").exists)
    site.expect(lambda: site.state(urgent), "RUNNING")
    assert time.monotonic() - began >= 2
    assert site(f"sacct -nXPD -j {victim} -o State | xargs") == "REQUEUED PENDING"


def test_preemption_cancels_only_as_many_jobs_as_it_must(site):
    site("sacctmgr -i modify qos high set Preempt=normal")
    site("sacctmgr -i modify qos normal set PreemptMode=cancel")
    whole, halves = site.running("-c4"), [site.running("-c2") for _ in range(2)]
    site.finish(site.submit("-q high -c4"))
    assert [site.state(job) for job in (whole, *halves)] == ["PREEMPTED", "RUNNING", "RUNNING"]


def test_preemption_suspends_a_job_and_resumes_it_even_after_a_restart(site):
    site("scontrol update PartitionName=guest PreemptMode=SUSPEND")
    victim = site.running("-p guest -n8", f"echo $$ > pid; {BEATS}")
    state = f"cut -d' ' -f3 /proc/{site.until(lambda: site.read('pid'))}/stat | tr RD SS"
    urgent = site.gated("-p owner -n8")
    restart_controller(site)
    assert site.state(victim) == "SUSPENDED"
    site.expect(state, "T")
    site.open_gate()
    site.finish(urgent)
    site.expect(lambda: site.state(victim), "RUNNING")
    site.expect(state, "S")


def test_preemption_by_partition_spares_the_partitions_that_do_not_allow_it(site):
    safe, guest = site.running("-c4"), site.running("-p guest -c4")
    site.running("-p owner -c4")
    assert [site.state(job) for job in (safe, guest)] == ["RUNNING", "PENDING"]


def test_why_names_the_shortage_the_jobs_ahead_the_start_and_a_remedy(site):
    site.running("-N2 --gres=gpu:1 -t 60")
    wide, long = site.submit("-N2 -c4 --gres=gpu:2"), site.submit("-t 90")
    said = site(f"muster why {wide}")
    assert "(Resources)" in said and "on n[1-2] it needs 2 GPUs, and finds at most 1 of 2" in said
    why = json.loads(site(f"muster why --json {long}"))
    assert (why["reason"], why["first_ahead"]) == (site.field(long, "%r"), [int(wide)])
    starts = site.lines("SLURM_TIME_FORMAT=%s squeue --start -h -o %S")
    assert starts == [str(why["start"] - 600), str(why["start"])]
    shorter = re.search(r"--time=([\d:]+)", why["remedies"][0]["change"])[1]
    site(f"scontrol update JobId={long} TimeLimit={shorter}")
    site.finish(long)


def test_why_names_the_limit_the_dependency_and_the_reservation(site):
    site("sacctmgr -i modify qos normal set MaxTRESPU=cpu=3")
    first = site.running("-c2")
    said = site(f"muster why {site.submit('-c2')}")
    assert "QOS normal allows 3 CPUs for each user; in use: 2 CPUs" in said and "--qos=high" in said
    said = site(f"muster why {site.submit(f'-d afterok:{first}')}")
    assert f"depends on job {first}, which must succeed, and that is running" in said
    site("scontrol create res name=fix start=now+1hour dur=60 nodes=ALL users=root flags=maint")
    blocked = site.submit("-q high -t 120")
    site.pending(blocked, "ReqNodeNotAvail, Reserved for maintenance")
    assert "maintenance reservation fix takes n[1-2] in" in site(f"muster why {blocked}")
    assert "is not waiting" in site(f"muster why {first}")


def test_sreport_sums_usage_up_the_tree(site):
    site.finish(site.submit("-c4 -G1", "sleep 2"))
    report = "sreport -nP -t sec -T cpu,gres/gpu cluster AccountUtilizationByUser start=now-1hour"
    rows = [row.split("|") for row in site.lines(f"{report} end=now+1hour")]
    names = [("root", ""), ("science", ""), ("lab", ""), ("lab", site.user)]
    assert [(row[1], row[2]) for row in rows[::2]] == names
    cpu, gpu = ({int(row[-1]) for row in rows[at::2]}.pop() for at in (0, 1))
    assert gpu >= 2 and abs(cpu - 4 * gpu) <= 2


def test_sim_replays_this_clusters_history_and_its_sacct_output(site):
    for _ in range(3):
        site.finish(site.submit("-n8 -J '<b>'"))
    site("sacct -P -o JobID,User,Partition,Submit,Start,Elapsed,Timelimit,AllocTRES,State > log")
    for source in ("--history 1d", "log --cpus 8"):
        result = json.loads(site(f"muster sim {source} --against fifo --json --report r.html"))
        assert (result["jobs"], result["cpus"], result["against"]["scheduler"]) == (3, 8, "fifo")
        assert site.read("r.html").count("<svg") == 3 and "http" not in site.read("r.html")


def test_sim_gives_the_figures_that_can_be_worked_out_by_hand(sh):
    jobs = [(0, 100, 3, 100), (10, 50, 4, 50), (20, 5, 1, 60), (30, 10, 9, 10), (40, -1, 1, 10)]
    rest = "-1 1 1 1 -1 -1 -1 -1 -1"
    rows = [f"1 {at} 0 {ran} {n} -1 -1 {n} {most} {rest}" for at, ran, n, most in jobs]
    sh.write("log.swf", "\n".join(["; MaxProcs: 4", *rows]))
    result = json.loads(sh("gzip log.swf; muster sim log.swf.gz --against fifo --json"))
    keys = "jobs", "skipped", "mean_wait_s", "max_wait_s", "mean_bounded_slowdown", "utilization"
    assert [result[key] for key in keys] == pytest.approx([3, 2, 30, 90, 1.6, 505 / 600])
    assert result["against"]["max_wait_s"] == 130
    assert "not a scheduler" in sh.fails("muster sim log.swf.gz --scheduler age")
