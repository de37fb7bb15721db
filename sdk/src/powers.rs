//! What a plugin can do once its [`crate::Manifest`] asks and an administrator grants.
//! An error names the grant that is missing. `wit/powers.wit` has the limits.

pub use crate::host::{clock, files, http, programs, secrets};

/// Runs a granted program and gives what it printed. Any status but 0 is an error, with its last line.
pub fn run(
    path: &str,
    arguments: &[impl AsRef<str>],
    environment: &[(String, String)],
    input: &[u8],
) -> Result<String, String> {
    let arguments: Vec<String> = arguments.iter().map(|argument| argument.as_ref().into()).collect();
    let outcome = programs::run(path, &arguments, environment, input)?;
    let output = String::from_utf8_lossy(&outcome.output);
    if outcome.status == 0 {
        return Ok(output.into_owned());
    }
    let last_line = output.trim_end().lines().next_back().map(|line| format!(": {line}"));
    Err(format!("{path} exited with {}{}", outcome.status, last_line.unwrap_or_default()))
}

/// A granted file, as text.
pub fn read_text(path: &str) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&files::read(path)?).into_owned())
}
