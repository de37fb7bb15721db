//! Builds the plugins that the tests load.

use std::path::Path;

const FAULTY: [&str; 6] = [
    "faulty-admission",
    "faulty-priority",
    "faulty-scheduler",
    "faulty-topology",
    "faulty-gres",
    "faulty-hooks",
];

fn main() -> Result<(), String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    muster_build::build_plugins(&root, "cluster-tests/plugins", &FAULTY)
        .map(drop)
        .map_err(|error| error.to_string())
}
