//! Builds plugin crates into components, from a build script.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

pub const TARGET: &str = "wasm32-unknown-unknown";

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("this must run in a build script")]
    NotInCargo,
    #[error("the plugins did not build. They need Rust's {TARGET} target, which `make build` gets")]
    Cargo,
    #[error("{0} is not a plugin: {1}")]
    Component(String, String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Makes a component of the module that rustc built.
pub fn componentize(name: &str, module: &[u8]) -> Result<Vec<u8>, BuildError> {
    let encoded = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(module)
        .and_then(|encoder| encoder.encode());
    encoded.map_err(|error| BuildError::Component(name.into(), format!("{error:#}")))
}

/// Builds the crates `muster-plugin-NAME` of the workspace at `root`, whose sources are in its
/// folders `sources`, and writes each as `NAME.wasm` in `OUT_DIR`, which it gives back.
pub fn build_plugins(root: &Path, sources: &[String], names: &[&str]) -> Result<PathBuf, BuildError> {
    let variable = |name| env::var_os(name).map(PathBuf::from).ok_or(BuildError::NotInCargo);
    let out = variable("OUT_DIR")?;
    for input in ["wit", "sdk/src", "sdk/fit"].into_iter().chain(sources.iter().map(String::as_str)) {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }

    // Beside the profiles' folders, so that they share it, and clear of the lock on each.
    let target_dir = out.ancestors().nth(4).ok_or(BuildError::NotInCargo)?.join("plugins");
    let mut cargo = Command::new(variable("CARGO")?);
    cargo
        .current_dir(root)
        .args(["build", "--profile=plugin", "--target", TARGET, "--target-dir"])
        .arg(&target_dir);
    cargo.args(names.iter().map(|name| format!("--package=muster-plugin-{name}")));
    // The host's flags, and clippy's wrapper, are not for this build.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(variable);
    }
    if !cargo.status()?.success() {
        return Err(BuildError::Cargo);
    }

    for name in names {
        let module = fs::read(
            target_dir.join(format!("{TARGET}/plugin/muster_plugin_{}.wasm", name.replace('-', "_"))),
        )?;
        fs::write(out.join(format!("{name}.wasm")), componentize(name, &module)?)?;
    }
    Ok(out)
}
