//! `muster plugin inspect`.

use crate::{Result, at};
use muster_model::{DeclaredOption, Manifest};
use muster_runtime::{Compiled, Runtime};
use std::io::Write;
use std::path::Path;

pub fn inspect(file: &Path, as_json: bool, out: &mut impl Write) -> Result {
    let (bytes, cache) = (std::fs::read(file).map_err(at(file))?, tempfile::tempdir()?);
    let compiled = Runtime::new(cache.path())?.compile(&bytes)?;
    let (Compiled { plugin, manifest, .. }, contract) = (&compiled, compiled.contract());
    if as_json {
        let mut object = serde_json::json!(**manifest);
        for (key, value) in
            [("kind", plugin.kind.to_string()), ("contract", contract), ("digest", plugin.digest.to_string())]
        {
            object[key] = value.into();
        }
        return Ok(writeln!(out, "{object:#}")?);
    }
    let Manifest { name, version, description, settings, asks, options, before } = &**manifest;
    let option = |DeclaredOption { name, value, help }: &DeclaredOption| {
        format!("--{name}{}  {help}", value.as_ref().map(|value| format!("={value}")).unwrap_or_default())
    };
    let rows: [(_, Vec<String>); 10] = [
        ("Name", vec![name.clone()]),
        ("Kind", vec![plugin.kind.to_string()]),
        ("Version", vec![version.clone()]),
        ("Contract", vec![contract]),
        ("Digest", vec![plugin.digest.to_string()]),
        ("Description", Vec::from_iter((!description.is_empty()).then(|| description.clone()))),
        ("Settings", settings.iter().map(|(key, default)| format!("{key} = {default}")).collect()),
        ("Asks for", asks.iter().map(|ask| format!("{}  {}", ask.spelled(), ask.why)).collect()),
        ("Options", options.iter().map(option).collect()),
        ("Goes before", Vec::from_iter(before.as_ref().map(|other| other.escape_debug().to_string()))),
    ];
    for (title, lines) in rows {
        let lines = if lines.is_empty() { "none".into() } else { lines.join(&format!("\n{:13}", "")) };
        writeln!(out, "{:13}{lines}", format!("{title}:"))?;
    }
    Ok(())
}
