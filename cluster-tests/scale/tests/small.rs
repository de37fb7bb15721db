//! The load generator's own checks, at a size that takes seconds. Its figures count for nothing here.

use std::process::Command;

#[test]
fn no_work_is_lost_or_done_twice_in_any_bench() {
    let run = Command::new(env!("CARGO_BIN_EXE_muster-scale")).args(["--scale", "0.004"]).output().unwrap();
    let table = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success(), "{table}{}", String::from_utf8_lossy(&run.stderr));
    for bench in ["submit:", "throughput:", "idle:", "deep:", "history:", "churn:", "real:", "survey:"] {
        assert!(table.lines().any(|line| line.starts_with(bench)), "{table}");
    }
}
