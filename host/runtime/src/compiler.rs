//! Turns a component into machine code.
//!
//! A daemon has a child do it. Otherwise the compiler's memory would stay with the daemon for good, and
//! a hostile component could exhaust it.

use crate::PluginError;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

/// The argument on which the program has to call [`serve_compile`].
pub const COMPILE_COMMAND: &str = "compile";

/// A component above this size takes a second or more to compile, and so gives way to jobs.
const LARGE_BYTES: usize = 2 << 20;
/// How a child says that the fault is the component's.
const REJECTED: i32 = 3;

static IN_CHILDREN: AtomicBool = AtomicBool::new(false);

pub fn compile_in_child_processes() {
    IN_CHILDREN.store(true, Relaxed);
}

pub(crate) fn engine() -> Result<Engine, PluginError> {
    Engine::new(Config::new().epoch_interruption(true))
        .map_err(|error| PluginError::Engine(format!("{error:#}")))
}

/// From standard input to standard output.
#[allow(unsafe_code)]
pub fn serve_compile() -> io::Result<()> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    if bytes.len() > LARGE_BYTES {
        // SAFETY: it takes no pointers.
        unsafe { nix::libc::nice(19) };
    }
    match engine().map_err(io::Error::other)?.precompile_component(&bytes) {
        Ok(code) => io::stdout().write_all(&code).and_then(|()| io::stdout().flush()),
        Err(error) => {
            eprint!("{}", error.root_cause());
            std::process::exit(REJECTED)
        }
    }
}

#[allow(unsafe_code)]
pub(crate) fn compile(engine: &Engine, bytes: &[u8]) -> Result<Component, PluginError> {
    let rejected = |cause: &dyn std::fmt::Display| not_a_component(bytes, cause);
    if !IN_CHILDREN.load(Relaxed) {
        return Component::from_binary(engine, bytes).map_err(|error| rejected(&error.root_cause()));
    }
    let failed = |cause: &dyn std::fmt::Display| PluginError::Engine(format!("the compiler failed: {cause}"));
    let run = || {
        // This very program, even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg(COMPILE_COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        // If this fails the child has died, and its status says more.
        let _ = child.stdin.take().map(|mut input| input.write_all(bytes));
        child.wait_with_output()
    };
    let output = run().map_err(|error| failed(&error))?;
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        // SAFETY: it is all of what this same program has just compiled, under the same configuration.
        Some(0) => unsafe { Component::deserialize(engine, output.stdout) }.map_err(|error| failed(&error)),
        Some(REJECTED) => Err(rejected(&said)),
        _ => Err(failed(&format_args!("{} {}", output.status, crate::error::one_line(&said)))),
    }
}

fn not_a_component(bytes: &[u8], cause: &dyn std::fmt::Display) -> PluginError {
    PluginError::NotAComponent(match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            "it is a core module; `muster plugin build` makes a component".into()
        }
        [0, b'a', b's', b'm', ..] => format!("it is cut short or damaged ({cause})"),
        [] => "it is empty".into(),
        _ => "it does not begin as WebAssembly does".into(),
    })
}
