"""squeue, sinfo and scontrol show: the text that people read and scripts cut."""

import re
from datetime import datetime, timedelta


def has(shown, **wanted):
    assert {key: shown.get(key) for key in wanted} == wanted


def test_squeue_default_columns(sh):
    run, held = sh.running("-J alpha -w ib[01-02]"), sh.submit("-H -J beta -p gpu")
    header, *rest = (line.split() for line in sh.lines("squeue"))
    assert " ".join(header) == "JOBID PARTITION NAME USER ST TIME NODES NODELIST(REASON)"
    rows, user = {row[0]: row[1:] for row in rest}, sh.user[:8]
    assert re.fullmatch(r"\d+:\d\d", rows[run].pop(4))
    assert rows == {
        run: ["standard", "alpha", user, "R", "2", "ib[01-02]"],
        held: ["gpu", "beta", user, "PD", "0:00", "1", "(JobHeldUser)"],
    }


def test_squeue_format_letters(sh):
    job = sh.running("-J fmt -w ib[01-02] -n4 --mem=2G -t 1-02:03:00 -C ib")
    seen = sh("squeue -h -o '%i|%A|%j|%u|%t|%T|%P|%D|%C|%m|%l|%f|%N|%B|%Z'")
    assert seen == (
        f"{job}|{job}|fmt|{sh.user}|R|RUNNING|standard|2|4|2G|1-02:03:00|ib|ib[01-02]|ib01|{sh.dir}"
    )
    start, end = map(datetime.fromisoformat, sh.field(job, "%S %e").split())
    assert end - start == timedelta(days=1, hours=2, minutes=3)


def test_squeue_pads_aligns_and_truncates(sh):
    sh.submit("-H -J abcdef")
    assert sh.raw("squeue -o '[%8j][%.8j][%3j]'") == (
        "[NAME    ][    NAME][NAM]\n[abcdef  ][  abcdef][abc]\n"
    )


def test_squeue_long_field_names(sh):
    job = sh.running("-J long -p gpu -c2 --gres=gpu:2")
    assert sh("squeue -h -O JobID,Name,State,NumCPUs").split() == [job, "long", "RUNNING", "2"]
    assert sh.raw("squeue -h -O 'name:6,partition:.5|,statecompact:'") == "long    gpu|R\n"
    assert {"cpu=2", "gres/gpu=2"} <= set(sh("squeue -h -O tres-alloc:200").split(","))


def test_squeue_filters(sh):
    a, b, c = sh.running("-J a -w ib04"), sh.submit("-H -J b -p gpu"), sh.submit("-H -J c")
    wanted = {
        "--me": {a, b, c},
        "-u nobody": set(),
        "-t PD": {b, c},
        "--states=running": {a},
        "-p gpu": {b},
        "-n a,c": {a, c},
        "-w ib04": {a},
        f"-j {a},{b}": {a, b},
        "-t PD -p standard": {c},
    }
    assert {option: set(sh.lines(f"squeue -h -o %i {option}")) for option in wanted} == wanted


def test_squeue_sort_and_format_from_the_environment(sh):
    for name in "bca":
        sh.submit(f"-H -J {name}")
    assert sh.lines("squeue -h -o %j -S j") == ["a", "b", "c"]
    assert sh.lines("squeue -h --sort=-i", env={"SQUEUE_FORMAT": "%j"}) == ["a", "c", "b"]


def test_finished_and_unknown_jobs(sh):
    job = sh.submit()
    sh.finish(job)
    assert sh("squeue -h") == ""
    assert sh(f"squeue -h -t CD -j {job} -o %t") == "CD"
    assert "Invalid job id specified" in sh.fails("squeue -j 9999999")
    assert "Invalid job id specified" in sh.fails("scontrol show job 9999999")


def test_sinfo_default_and_summary(sh):
    sh.expect("sinfo -h -o %t", "idle")
    assert [" ".join(line.split()) for line in sh.lines("sinfo")] == [
        "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST",
        "standard* up 2-00:00:00 6 idle cpu[01-02],ib[01-04]",
        "gpu up 1-00:00:00 3 idle gnode[1-2],visu1",
        "shared-gpu up 12:00:00 1 idle gpu017",
    ]
    sh.running("-p gpu")
    assert sh("sinfo -s -h -p gpu").split()[3] == "1/2/0/3"


def test_sinfo_groups_nodes_by_the_fields_asked_for(sh):
    assert sorted(sh.lines("sinfo -h -p gpu -o '%G %D %N'")) == [
        "gpu:a100:4 2 gnode[1-2]",
        "gpu:a40:2 1 visu1",
    ]
    assert sh.lines("sinfo -h -N -n cpu02,ib01 -o '%N|%R|%c|%z|%m|%f|%G'") == [
        "cpu02|standard|8|2:4:1|32000|loc_ecn,skylake|(null)",
        "ib01|standard|16|2:8:1|64000|loc_ecn,genoa,ib|(null)",
    ]


def test_sinfo_shows_what_is_in_use(sh):
    sh.expect("sinfo -h -o %t", "idle")
    sh.running("-w cpu01 -c8")
    sh.running("-p gpu -w visu1 -c3 --mem=500 --gres=gpu:1")
    assert sh.lines("sinfo -h -N -n cpu[01-02],visu1 -o '%N %t %T %C'") == [
        "cpu01 alloc allocated 8/0/0/8",
        "cpu02 idle idle 0/8/0/8",
        "visu1 mix mixed 3/93/0/96",
    ]
    assert sh("sinfo -h -t mix -o %N") == "visu1"
    memory, used = sh("sinfo -h -n visu1 -p gpu -O AllocMem,GresUsed:60").split()
    assert memory == "500"
    assert used.startswith("gpu:a40:1")


def test_show_node(sh):
    sh.running("-p gpu -w gnode2 -c4 --mem=1G --gres=gpu:3")
    node = sh.show("node gnode2")
    has(node, NodeName="gnode2", State="MIXED", CPUTot="96", CPUAlloc="4", Sockets="2")
    has(node, RealMemory="768000", AllocMem="1024", Gres="gpu:a100:4", Partitions="gpu")
    has(node, AvailableFeatures="loc_ecn,genoa,ib,gpu_a100_80")
    assert {"cpu=96", "mem=750G", "gres/gpu=4"} <= set(node["CfgTRES"].split(","))
    assert {"cpu=4", "mem=1G", "gres/gpu=3"} <= set(node["AllocTRES"].split(","))
    assert len(re.findall(r"^NodeName=", sh("scontrol show nodes"), re.MULTILINE)) == 10


def test_show_job(sh):
    job = sh.running("-J shown -w ib[01-02] -n2 -c3 -t 20 -o out.%j")
    shown = sh.job(job)
    has(shown, JobId=job, JobName="shown", JobState="RUNNING", Partition="standard")
    has(shown, NodeList="ib[01-02]", BatchHost="ib01", NumNodes="2", NumCPUs="6", NumTasks="2")
    has(shown, TimeLimit="00:20:00", WorkDir=str(sh.dir), StdOut=f"{sh.dir}/out.{job}")
    assert re.fullmatch(rf"{sh.user}\(\d+\)", shown["UserId"])
    assert sh.lines(f"scontrol show job {job}")[0] == f"JobId={job} JobName=shown"


def test_show_partition_and_config(sh):
    shown = sh.show("partition gpu")
    has(shown, PartitionName="gpu", State="UP", Default="NO", Nodes="gnode[1-2],visu1")
    has(shown, MaxTime="1-00:00:00", DefaultTime="00:30:00", TotalNodes="3", TotalCPUs="288")
    config = dict(re.findall(r"^(\w+) += (.*)$", sh("scontrol show config"), re.MULTILINE))
    has(config, ClusterName="nautilus", MaxArraySize="10001", DefMemPerCPU="1000")
    assert re.fullmatch(r"\d+ sec", config["MinJobAge"])


def test_hostlists_expand_and_fold(sh):
    assert sh.lines("scontrol show hostnames 'n[08-10],x,r[1-2]c[1,3]'") == [
        *("n08", "n09", "n10", "x", "r1c1", "r1c3", "r2c1", "r2c3")
    ]
    assert sh.batch("-w ib[01-02]", "scontrol show hostname") == "ib01\nib02"
    assert sh("scontrol show hostlist n01,n02,n03,n07,m1") == "n[01-03,07],m1"


def test_show_topology(sh):
    rows = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in sh.lines("scontrol show topology")]
    switches = {row["SwitchName"]: row for row in rows if "SwitchName" in row}
    assert set(switches) == {"eth", "leaf1", "leaf2", "spine"}
    has(switches["spine"], Level="1", Switches="eth,leaf[1-2]")
    leaf = sh.lines(f"scontrol show hostnames '{switches['leaf1']['Nodes']}'")
    assert sorted(leaf) == ["gnode1", "ib01", "ib02"]


def test_a_column_reads_the_same_whichever_others_are_asked_for(sh):
    """Muster sends less of a waiting job when the columns allow it."""
    blocker = sh.running("-w cpu01 --exclusive")
    for options in ("-w cpu01 -J wait", "-H -p gpu,shared-gpu -t 9", "-H -N2 -J é", "-H -a 1-3"):
        sh.submit(options)
    sh.submit(f"-d afterok:{blocker}")
    sh.expect("squeue -h -n wait -o %r", "Resources")
    common = "%i|%A|%P|%j|%u|%U|%t|%T|%D|%C|%R|%r|%N|%l|%V"
    listing = f"squeue -h -t PD -S i -o '{common}"
    assert sh(f"{listing}'") == sh(f"{listing}#%Z' | cut -d'#' -f1") != ""
