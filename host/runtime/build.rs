//! Builds the plugins in `plugins/` from source, to be embedded.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const BUILT_IN: [&str; 8] = ["defaults", "age", "backfill", "fifo", "tree", "gpu", "scripts", "mail"];
const TARGET: &str = "wasm32-unknown-unknown";

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["wit", "sdk", "plugins"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }

    // Beside the profiles' folders, so that they share it, and clear of the lock on each.
    let target_dir = out.ancestors().nth(4).ok_or("OUT_DIR is not in a target folder")?.join("plugins");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(&root)
        .args(["build", "--profile=plugin", "--target", TARGET, "--target-dir"])
        .arg(&target_dir);
    cargo.args(BUILT_IN.map(|name| format!("--package=muster-plugin-{name}")));
    // The host's flags, and clippy's wrapper, are not for this build.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(variable);
    }
    if !cargo.status()?.success() {
        return Err(format!(
            "the plugins did not build. They need Rust's {TARGET} target, which `make build` gets"
        )
        .into());
    }

    let mut table = String::from("&[");
    for name in BUILT_IN {
        let module = fs::read(target_dir.join(format!("{TARGET}/plugin/muster_plugin_{name}.wasm")))?;
        let component =
            wit_component::ComponentEncoder::default().module(&module)?.validate(true).encode()?;
        let path = out.join(format!("{name}.wasm"));
        fs::write(&path, component)?;
        write!(table, "({name:?}, include_bytes!({path:?})),")?;
    }
    Ok(fs::write(out.join("built_in.rs"), table + "]")?)
}
