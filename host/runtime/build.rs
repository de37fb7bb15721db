//! Builds the plugins in `plugins/` from source, to be embedded.

use std::path::Path;

const BUILT_IN: &[&str] = &[
    "defaults",
    "age",
    "multifactor",
    "responsive",
    "backfill",
    "fifo",
    "tree",
    "block",
    "gpu",
    "nic",
    "count",
    "scripts",
    "mail",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let sources: Vec<_> = BUILT_IN.iter().map(|name| format!("plugins/{name}")).collect();
    let out = muster_build::build_plugins(&root, &sources, BUILT_IN).map_err(|error| error.to_string())?;
    let entry = |name| format!("({name:?}, include_bytes!({:?})),", out.join(format!("{name}.wasm")));
    Ok(std::fs::write(
        out.join("built_in.rs"),
        format!("&[{}]", BUILT_IN.iter().map(entry).collect::<String>()),
    )?)
}
