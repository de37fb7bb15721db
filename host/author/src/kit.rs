//! The contract and the SDKs, which this program carries and copies into a plugin's folder.

use crate::{Result, write};
use include_dir::{Dir, File, include_dir};
use std::path::Path;

/// In a plugin's folder. It is written anew at every build, so that it follows upgrades.
pub const FOLDER: &str = ".muster";

static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/src");
static FIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/fit/src");
static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/python");
pub static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/templates");

const WORKSPACE: &str = include_str!("../../../Cargo.toml");
const SDK_MANIFEST: &str = include_str!("../../../sdk/Cargo.toml");
const FIT_MANIFEST: &str = include_str!("../../../sdk/fit/Cargo.toml");

pub fn files<'a>(dir: &'a Dir) -> Vec<&'a File<'a>> {
    let folders = dir.dirs().filter(|inner| !inner.path().ends_with("__pycache__"));
    dir.files().chain(folders.flat_map(files)).collect()
}

fn copy(dir: &Dir, to: &Path) -> Result {
    files(dir).into_iter().try_for_each(|file| write(&to.join(file.path()), file.contents()))
}

pub fn install(plugin: &Path, is_python: bool) -> Result {
    let kit = plugin.join(FOLDER);
    write(&kit.join(".gitignore"), b"*\n")?;
    let wit = kit.join("wit");
    // Every file there is read as part of the contract.
    for old in wit.read_dir().into_iter().flatten().flatten().filter(|old| !WIT.contains(old.file_name())) {
        std::fs::remove_file(old.path()).map_err(crate::at(&old.path()))?;
    }
    copy(&WIT, &wit)?;
    if is_python {
        return copy(&PYTHON, &kit.join("python"));
    }
    copy(&SDK, &kit.join("sdk/src"))?;
    copy(&FIT, &kit.join("sdk/fit/src"))?;
    write(&kit.join("sdk/Cargo.toml"), standalone(SDK_MANIFEST, "sdk/", "").as_bytes())?;
    write(&kit.join("sdk/fit/Cargo.toml"), standalone(FIT_MANIFEST, "sdk/", "../").as_bytes())
}

/// One of this workspace's manifests, with what it inherits spelled out. In a dependency's path, `old`
/// at the start becomes `new`.
pub fn standalone(manifest: &str, old: &str, new: &str) -> String {
    let workspace: toml::Table = WORKSPACE.parse().unwrap_or_default();
    let inherited = |key: &str| {
        let all = workspace.get("workspace")?;
        let value = all.get("dependencies")?.get(key).or(all.get("package")?.get(key))?.to_string();
        Some(format!("{key} = {}", value.replace(&format!("path = \"{old}"), &format!("path = \"{new}"))))
    };
    let manifest = manifest.replace("[lints]\nworkspace = true\n\n", "");
    let line =
        |line: &str| line.strip_suffix(".workspace = true").and_then(inherited).unwrap_or(line.into()) + "\n";
    manifest.lines().map(line).collect()
}
