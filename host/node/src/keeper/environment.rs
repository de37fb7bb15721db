//! A job's environment, from layers of NUL-ended entries.

use super::account::Account;
use super::processes::Session;
use super::spawn::{self, Output, Plan, Watch};
use rustc_hash::FxHashSet;
use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const LOGIN_PATIENCE: Duration = Duration::from_secs(120);
const LOGIN_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
const MAX_LOGIN_BYTES: usize = 2 * muster_model::MAX_ENVIRONMENT_BYTES;
/// The marks set the variables apart from what a profile prints. Every common shell reads this alike.
const PRINT_ENVIRONMENT: &CStr =
    c"/usr/bin/printf '\\0MUSTER_BEGIN\\0'; /usr/bin/env -0; /usr/bin/printf 'MUSTER_END\\0'";
const BEGIN: &CStr = c"MUSTER_BEGIN";
const END: &CStr = c"MUSTER_END";
/// These describe the shell that printed them.
const SHELLS_OWN: [&[u8]; 4] = [b"_", b"SHLVL", b"PWD", b"OLDPWD"];

pub fn entries(layer: &[u8]) -> impl DoubleEndedIterator<Item = &CStr> {
    layer.split_inclusive(|&byte| byte == 0).filter_map(|entry| CStr::from_bytes_with_nul(entry).ok())
}

pub fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

/// Adds an entry. Without a value, it unsets the name. One that could not be passed on is left out.
pub fn push(layer: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    if name.contains(['=', '\0']) || value.is_some_and(|value| value.contains(&0)) {
        return;
    }
    layer.extend_from_slice(name.as_bytes());
    if let Some(value) = value {
        layer.push(b'=');
        layer.extend_from_slice(value);
    }
    layer.push(0);
}

/// The last word on each name wins.
pub fn merge<'a>(layers: &[&'a [u8]]) -> Vec<&'a CStr> {
    let mut seen = FxHashSet::with_capacity_and_hasher(192, Default::default());
    let newest_first = layers.iter().rev().flat_map(|layer| entries(layer).rev());
    let wins = |entry: &&'a CStr| {
        let name = name_of(entry);
        !name.is_empty() && seen.insert(name) && name.len() < entry.count_bytes()
    };
    let mut merged: Vec<_> = newest_first.filter(wins).collect();
    merged.reverse();
    merged
}

/// What the user's login shell sets up. A user who cannot log in gets what `login` itself would give.
pub fn at_login(
    account: &Account,
    doors: Option<&muster_confine::Doors>,
    abandon: &AtomicBool,
) -> io::Result<Vec<u8>> {
    let (home, shell) = (account.home.as_os_str().as_bytes(), account.shell.as_os_str().as_bytes());
    let (name, mut layer) = (account.name.as_bytes(), Vec::new());
    for (key, value) in
        [("HOME", home), ("SHELL", shell), ("USER", name), ("LOGNAME", name), ("PATH", LOGIN_PATH)]
    {
        push(&mut layer, key, Some(value));
    }

    let (near, far) = UnixStream::pair()?;
    let login_name = CString::new([b"-", account.shell.file_name().unwrap_or_default().as_bytes()].concat())?;
    let work_dir = if account.home.is_dir() { CString::new(home)? } else { c"/".into() };
    let plan = Plan {
        identity: account.identity.as_ref(),
        mounts: None,
        doors,
        umask: 0o022,
        work_dir: &work_dir,
        stdin: c"/dev/null",
        output: Output::Pipe(far.as_fd()),
        program: &CString::new(shell)?,
        arguments: &[&login_name, c"-c", PRINT_ENVIRONMENT],
        environment: &merge(&[&layer]),
    };
    let watch = Watch::default();
    spawn::start(&plan, &watch, None)?;
    drop(far);
    let printed = read_to_mark(near, abandon);
    if let Some(pid) = watch.pid() {
        Session(pid).clear();
    }

    let printed = printed?;
    let variables =
        entries(&printed).skip_while(|&entry| entry != BEGIN).skip(1).take_while(|&entry| entry != END);
    for entry in variables.filter(|entry| !SHELLS_OWN.contains(&name_of(entry))) {
        layer.extend_from_slice(entry.to_bytes_with_nul());
    }
    Ok(layer)
}

/// Does not wait for the end of the stream, which an agent that the profile started may hold open.
fn read_to_mark(mut stream: UnixStream, abandon: &AtomicBool) -> io::Result<Vec<u8>> {
    stream.set_read_timeout(Some(Duration::from_millis(100)))?;
    let (began, mut printed, mut chunk) = (Instant::now(), Vec::new(), [0; 16 << 10]);
    while !entries(&printed).any(|entry| entry == END) && !abandon.load(Ordering::SeqCst) {
        match stream.read(&mut chunk) {
            Ok(0) => break,
            Ok(count) => printed.extend_from_slice(&chunk[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        if began.elapsed() > LOGIN_PATIENCE {
            return Err(io::Error::other(format!("the shell took over {} s", LOGIN_PATIENCE.as_secs())));
        }
        if printed.len() > MAX_LOGIN_BYTES {
            return Err(io::Error::other(format!("the shell printed over {MAX_LOGIN_BYTES} bytes")));
        }
    }
    Ok(printed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_layers_replace_and_unset_and_any_bytes_survive() {
        let submitted = b"A=1\0B=2\0BASH_FUNC_f%%=() { x=1\n}\0RAW=\xff\0\0=odd\0unended=1";
        let merged = merge(&[submitted, b"A=2\0B\0A=3\0EMPTY=\0"]);
        assert_eq!(merged, [c"BASH_FUNC_f%%=() { x=1\n}", c"RAW=\xff", c"A=3", c"EMPTY="]);
    }

    #[test]
    fn a_value_cannot_smuggle_in_a_second_variable() {
        let mut layer = Vec::new();
        push(&mut layer, "NAME", Some(b"x\0OTHER=1"));
        push(&mut layer, "GONE", None);
        assert_eq!(layer, b"GONE\0");
    }
}
