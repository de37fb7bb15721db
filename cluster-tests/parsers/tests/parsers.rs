use muster_parsers::*;
use std::process::Command;

/// A fuzzer that starts from inputs which are refused at the door finds nothing.
#[test]
fn every_parser_takes_its_seeds() {
    if std::env::var_os(SCRATCH_VARIABLE).is_none() {
        // Again, in the environment that `make fuzz` gives, and without the commands' output.
        let scratch = tempfile::tempdir().unwrap();
        let mut again = Command::new(std::env::current_exe().unwrap());
        again
            .env_clear()
            .env(SCRATCH_VARIABLE, scratch.path())
            .env("MUSTER_SOCKET", scratch.path().join("socket"));
        let output = again.arg("--nocapture").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let mut refused = Vec::new();
    for parser in [&VALUES, &COMMANDS, &FILES, &WIRE].into_iter().flat_map(Group::parsers) {
        let seeds = parser.seeds.iter().filter(|seed| !(parser.read)(seed));
        refused.extend(seeds.map(|seed| format!("{}: {}", parser.name, seed.escape_ascii())));
    }
    assert!(refused.is_empty(), "{refused:#?}");
}
