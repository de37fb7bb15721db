//! `muster plugin build`. Whatever the toolchain prints goes to stderr.

use crate::{AuthorError, Result, at, bad, kit, write};
use muster_build::TARGET;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The release whose generated bindings the Python SDK is written against.
const COMPONENTIZE_PY: &str = "0.25.1";

/// Gives the component's path.
pub fn build(dir: &Path) -> Result<PathBuf> {
    let dir = dir.canonicalize().map_err(at(dir))?;
    if dir.join("Cargo.toml").exists() {
        rust(&dir)
    } else if dir.join("pyproject.toml").exists() {
        python(&dir)
    } else {
        Err(bad(&dir, "it has neither a Cargo.toml nor a pyproject.toml; `muster plugin new` makes a plugin"))
    }
}

/// Gives its stdout, unless that leads elsewhere.
fn run(command: &mut Command, failure: impl Into<String>) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|cause| AuthorError::Missing { program, cause })?;
    output.status.success().then_some(output.stdout).ok_or_else(|| AuthorError::Tool(failure.into()))
}

#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

fn rust(dir: &Path) -> Result<PathBuf> {
    let manifest = dir.join("Cargo.toml");
    if std::fs::read_to_string(&manifest).map_err(at(&manifest))?.contains(kit::FOLDER) {
        kit::install(dir, false)?;
    }
    let ask = ["--print", "target-libdir", "--target", TARGET];
    let library = run(Command::new("rustc").args(ask).current_dir(dir), "rustc does not work")?;
    if !Path::new(String::from_utf8_lossy(&library).trim()).exists() {
        return Err(AuthorError::Tool(format!(
            "this Rust lacks the {TARGET} target; with rustup, run `rustup target add {TARGET}`"
        )));
    }
    let build = ["build", "--release", "--target", TARGET, "--message-format=json-render-diagnostics"];
    let messages = run(Command::new("cargo").args(build).current_dir(dir), "the plugin did not build")?;
    let artifacts = messages
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let mut files = artifacts
        .filter(|artifact| artifact.manifest_path == manifest)
        .flat_map(|artifact| artifact.filenames);
    let module = files.find(|file| file.extension().is_some_and(|ending| ending == "wasm"));
    let module =
        module.ok_or_else(|| bad(&manifest, "a plugin needs crate-type = [\"cdylib\"] under [lib]"))?;
    let component =
        muster_build::componentize(&dir.to_string_lossy(), &std::fs::read(&module).map_err(at(&module))?)?;
    let path = module.with_extension("component.wasm");
    write(&path, &component).map(|()| path)
}

#[derive(Deserialize)]
struct PyProject {
    project: Project,
    tool: Tools,
}

#[derive(Deserialize)]
struct Project {
    name: String,
    version: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Tools {
    muster: Tool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tool {
    kind: String,
}

fn python(dir: &Path) -> Result<PathBuf> {
    let path = dir.join("pyproject.toml");
    let text = std::fs::read_to_string(&path).map_err(at(&path))?;
    let PyProject { project: Project { name, version, description }, tool } =
        toml::from_str(&text).map_err(|error| bad(&path, error))?;
    let kind: muster_model::PluginKind = tool.muster.kind.parse().map_err(|cause| bad(&path, cause))?;
    if !kind.is_chain() {
        return Err(AuthorError::Language(kind));
    }
    let about =
        serde_json::json!({ "name": name, "version": version, "description": description }).to_string();
    muster_model::Manifest::parse(&about).map_err(|error| bad(&path, error))?;
    kit::install(dir, true)?;
    let (kit, component) = (dir.join(kit::FOLDER), dir.join("target").join(format!("{name}.wasm")));
    let entry = format!(
        "from plugin import plugin\nfrom muster_sdk.{kind} import exports\n\nglobals().update(exports(plugin, {about}))\n"
    );
    write(&kit.join("python/muster_entry.py"), entry.as_bytes())?;
    std::fs::create_dir_all(dir.join("target")).map_err(at(dir))?;
    let mut command = Command::new(componentize_py(&kit)?);
    command.arg("--quiet").arg("--wit-path").arg(kit.join("wit")).args([
        "--world",
        kind.name(),
        "componentize",
        "muster_entry",
    ]);
    command
        .arg("--python-path")
        .arg(dir)
        .arg("--python-path")
        .arg(kit.join("python"))
        .arg("--output")
        .arg(&component);
    run(command.current_dir(dir).stdout(std::io::stderr()), "the plugin did not build").map(|_| component)
}

/// The one on the PATH if it is the right release, and else one that is installed for this plugin.
fn componentize_py(kit: &Path) -> Result<PathBuf> {
    let own = kit.join("venv/bin/componentize-py");
    let is_right = |program: &PathBuf| {
        Command::new(program)
            .arg("--version")
            .output()
            .is_ok_and(|said| said.stdout.trim_ascii().ends_with(COMPONENTIZE_PY.as_bytes()))
    };
    if let Some(found) = ["componentize-py".into(), own.clone()].into_iter().find(is_right) {
        return Ok(found);
    }
    let wanted = format!("componentize-py=={COMPONENTIZE_PY}");
    eprintln!("Installing {wanted} in {}", kit.join("venv").display());
    let failure = format!("cannot install {wanted}; install it yourself, and put it on the PATH");
    run(
        Command::new("python3").args(["-m", "venv"]).arg(kit.join("venv")).stdout(std::io::stderr()),
        &failure,
    )?;
    run(
        Command::new(kit.join("venv/bin/pip"))
            .args(["install", "--quiet", &wanted])
            .stdout(std::io::stderr()),
        failure,
    )
    .map(|_| own)
}
