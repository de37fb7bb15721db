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

const EXAMPLES: [&str; 8] =
    ["route", "scratch", "gpu-mode", "container", "health", "webhook", "leftovers", "usage"];

fn main() -> Result<(), String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let sources =
        EXAMPLES.iter().map(|name| format!("plugins/{name}/src")).chain(["cluster-tests/plugins".into()]);
    muster_build::build_plugins(&root, &sources.collect::<Vec<_>>(), &[&FAULTY[..], &EXAMPLES].concat())
        .map(drop)
        .map_err(|error| error.to_string())
}
