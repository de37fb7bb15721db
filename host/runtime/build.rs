//! Builds the plugins in `plugins/` from source, to be embedded.

use std::path::Path;

const BUILT_IN: [&str; 10] =
    ["defaults", "age", "multifactor", "responsive", "backfill", "fifo", "tree", "gpu", "scripts", "mail"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = muster_build::build_plugins(&root, "plugins", &BUILT_IN).map_err(|error| error.to_string())?;
    let entries = BUILT_IN.map(|name| format!("include_bytes!({:?})", out.join(format!("{name}.wasm"))));
    Ok(std::fs::write(out.join("built_in.rs"), format!("&[{}]", entries.join(", ")))?)
}
