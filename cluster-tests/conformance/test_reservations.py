"""Reservations."""

import pytest

pytestmark = pytest.mark.needs("reservations")


def reserve(sh, name, settings):
    sh.undo(f"scontrol delete ReservationName={name}")
    return sh(f"scontrol create reservation ReservationName={name} {settings}")


def test_create_show_update_delete(sh):
    said = reserve(sh, "class", f"StartTime=now Duration=60 Users={sh.user} Nodes=ib[01-02]")
    assert said == "Reservation created: class"
    shown = sh.show("reservation class")
    wanted = {"Nodes": "ib[01-02]", "NodeCnt": "2", "Duration": "01:00:00", "State": "ACTIVE"}
    assert {key: shown[key] for key in wanted} == wanted
    sh("scontrol update ReservationName=class Duration=2:00:00")
    assert sh.show("reservation class")["Duration"] == "02:00:00"
    sh("scontrol delete ReservationName=class")
    assert "class" not in sh("scontrol show reservations")


def test_reserved_nodes_are_for_jobs_that_name_the_reservation(sh):
    reserve(sh, "mine", f"StartTime=now Duration=120 Users={sh.user} Nodes=ib03")
    outsider = sh.submit("-w ib03")
    assert sh.batch("--reservation=mine", "echo $SLURMD_NODENAME $SLURM_JOB_RESERVATION") == (
        "ib03 mine"
    )
    assert sh.state(outsider) == "PENDING"
    sh("scontrol delete ReservationName=mine")
    sh.finish(outsider)


def test_only_jobs_that_end_before_maintenance_start(sh):
    reserve(sh, "maint", f"StartTime=now+2hours Duration=60 Users={sh.user} Flags=MAINT Nodes=ALL")
    long = sh.submit("-t 3:00:00")
    sh.finish(sh.submit("-t 30"))
    assert sh.state(long) == "PENDING"
    sh(f"scontrol update JobId={long} TimeLimit=30")
    sh.finish(long)


def test_unknown_and_overlapping_reservations_are_refused(sh):
    assert "Requested reservation is invalid" in sh.fails("sbatch --reservation=none --wrap true")
    settings = f"StartTime=now Duration=60 Users={sh.user} Nodes=cpu01"
    reserve(sh, "one", settings)
    sh.undo("scontrol delete ReservationName=two")
    sh.fails(f"scontrol create reservation ReservationName=two {settings}")
    assert "ReservationName=two" not in sh("scontrol show reservations")
