//! `muster plugin new`.

use crate::{AuthorError, Result, bad, kit, write};
use muster_model::PluginKind;
use std::io::Write;
use std::path::Path;

/// Its own workspace, so that it builds inside another's folder too.
const CARGO_ENDING: &str =
    "\n[profile.release]\nlto = true\ncodegen-units = 1\nstrip = true\n\n[workspace]\n";

pub fn new(dir: &Path, kind: PluginKind, is_python: bool, out: &mut impl Write) -> Result {
    let whole = std::path::absolute(dir)?;
    let name = whole.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || name.len() > 64 || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(AuthorError::Name(name.into()));
    }
    let source = format!("{}/{kind}", if is_python { "python" } else { "rust" });
    let template = kit::TEMPLATES.get_dir(&source).ok_or(AuthorError::Language(kind))?;
    let cases = kit::TEMPLATES.get_file(format!("rust/{kind}/cases.toml"));
    let ignored = (dir.join(".gitignore"), "/target\n__pycache__/\n".to_owned());
    let mut files = vec![];
    for file in kit::files(template).into_iter().chain(cases.filter(|_| is_python)) {
        let path = dir.join(file.path().iter().skip(2).collect::<std::path::PathBuf>());
        let mut text = String::from_utf8_lossy(file.contents()).replace(&format!("template-{kind}"), &name);
        if path.ends_with("Cargo.toml") {
            text = kit::standalone(&text, "sdk", &format!("{}/sdk", kit::FOLDER)) + CARGO_ENDING;
        }
        files.push((path, text));
    }
    let manifests = ["Cargo.toml", "pyproject.toml"].map(|name| dir.join(name));
    if let Some(path) = files.iter().map(|(path, _)| path).chain(&manifests).find(|path| path.exists()) {
        return Err(bad(path, "it is there already, so nothing was written"));
    }
    files.extend(Some(ignored).filter(|(path, _)| !path.exists()));
    files.iter().try_for_each(|(path, text)| write(path, text.as_bytes()))?;
    kit::install(dir, is_python)?;
    let (code, dir) = (dir.join(if is_python { "plugin.py" } else { "src/lib.rs" }), dir.display());
    writeln!(out, "The {kind} plugin {name} is in {}. Next:\n", code.display())?;
    Ok(writeln!(
        out,
        "    muster plugin test {dir}\n    muster plugin load \"$(muster plugin build {dir})\""
    )?)
}
