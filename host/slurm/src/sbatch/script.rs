//! Finding a batch script, and checking that a node can run it.

use crate::cli::{Failure, Given, Outcome};
use muster_model::MAX_SCRIPT_BYTES;
use std::io::Read;
use std::path::{Path, PathBuf};

const NOT_A_SCRIPT: &str = "This does not look like a batch script.  The first line must start with #! followed by the path to an interpreter.";

#[derive(Default)]
pub struct Script {
    pub text: Vec<u8>,
    /// The job's name, unless an option gives one.
    pub name: String,
    pub path: Option<PathBuf>,
    pub arguments: Vec<String>,
    /// It came from `--wrap`, and so has no directives.
    pub wrapped: bool,
}

impl Script {
    pub fn read(given: &Given) -> Result<Self, Failure> {
        let script = match (given.get("wrap"), given.operands.split_first()) {
            (Some(_), Some(_)) => {
                return Err(Failure::error("Script arguments not permitted with --wrap option"));
            }
            (Some(command), None) => {
                let text = format!("#!/bin/sh\n{command}\n").into();
                return Ok(Self { text, name: "wrap".into(), wrapped: true, ..Self::default() });
            }
            (None, None) => {
                let unreadable = |error| Failure::error(format!("Unable to read the script: {error}"));
                Self {
                    text: take(std::io::stdin()).map_err(unreadable)?,
                    name: "sbatch".into(),
                    ..Self::default()
                }
            }
            (None, Some((file, arguments))) => {
                let path = find(file);
                let unreadable = |error| Failure::error(format!("Unable to open file {file}")).because(error);
                let text = std::fs::File::open(&path).and_then(take).map_err(unreadable)?;
                let name = file.rsplit('/').next().unwrap_or(file).into();
                Self { text, name, path: Some(path), arguments: arguments.into(), wrapped: false }
            }
        };
        check(&script.text)?;
        Ok(script)
    }
}

/// A bare name that is not here is looked for on `PATH`, as Slurm does.
fn find(file: &str) -> PathBuf {
    let on_path =
        || std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(file)).find(|p| p.is_file());
    let elsewhere = !file.contains('/') && !Path::new(file).exists();
    elsewhere.then(on_path).flatten().unwrap_or_else(|| file.strip_prefix("./").unwrap_or(file).into())
}

fn take(reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    reader.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text)
}

pub fn check(text: &[u8]) -> Outcome {
    let line_at = |at: usize| text[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
    let fail = |words: &str, cause: String| Err(Failure::error(words).because(cause));
    if text.len() > MAX_SCRIPT_BYTES {
        return fail(
            "Batch script is too large",
            format!("a script is at most {} MiB", MAX_SCRIPT_BYTES >> 20),
        );
    }
    if text.trim_ascii().is_empty() {
        return Err(Failure::error("Batch script is empty!"));
    }
    if text.starts_with(b"\xef\xbb\xbf") {
        return fail(
            NOT_A_SCRIPT,
            "line 1 begins with a byte order mark; save the script as UTF-8 without one".into(),
        );
    }
    if text.starts_with(b"\xff\xfe")
        || text.starts_with(b"\xfe\xff")
        || text.iter().take(2).any(|&byte| byte == 0)
    {
        return fail(NOT_A_SCRIPT, "the script is in UTF-16 or UTF-32; save it as UTF-8".into());
    }
    if !text.starts_with(b"#!") {
        let cause = match text.trim_ascii_start().starts_with(b"#!") {
            true => "line 1 has blank space before the #!; remove it",
            false => "line 1 should be something like #!/bin/bash",
        };
        return fail(NOT_A_SCRIPT, cause.into());
    }
    if let Some(at) = text.iter().position(|&byte| byte == 0) {
        return fail("Batch script contains a NULL character", format!("it is on line {}", line_at(at)));
    }
    if let Some(at) = text.windows(2).position(|pair| pair == b"\r\n") {
        let words =
            r"Batch script contains DOS line breaks (\r\n) instead of expected UNIX line breaks (\n).";
        return fail(
            words,
            format!("line {} is the first to end with CRLF; dos2unix mends the file", line_at(at)),
        );
    }
    if text.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == b'\r') {
        return fail(NOT_A_SCRIPT, "line 1 ends with a bare CR; save the script with UNIX line ends".into());
    }
    Ok(())
}
