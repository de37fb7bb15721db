//! Makes, builds, tests and inspects plugins, with nothing but this program and the language's toolchain.

mod bench;
mod cases;
mod compile;
mod inspect;
mod kit;
mod new;

pub use cases::test;
pub use compile::build;
pub use inspect::inspect;
pub use new::new;

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum AuthorError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Content { path: PathBuf, cause: String },
    #[error("{0:?} cannot name a plugin: a name is a letter, and then up to 63 letters, digits, - and _")]
    Name(String),
    #[error("a {0} plugin is written in Rust; Python is for admission and hooks")]
    Language(muster_model::PluginKind),
    #[error("cannot run {program}: {cause}")]
    Missing { program: String, cause: io::Error },
    #[error("{0}")]
    Tool(String),
    #[error("{failed} of {all} cases failed")]
    Cases { failed: usize, all: usize },
    #[error(transparent)]
    Build(#[from] muster_build::BuildError),
    #[error(transparent)]
    Plugin(#[from] muster_runtime::PluginError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T = ()> = std::result::Result<T, AuthorError>;

fn at(path: &Path) -> impl FnOnce(io::Error) -> AuthorError {
    |cause| AuthorError::File { path: path.into(), cause }
}

fn bad(path: &Path, cause: impl ToString) -> AuthorError {
    AuthorError::Content { path: path.into(), cause: cause.to_string() }
}

/// A file that is the same already is left alone, so that nothing is built again for it.
fn write(path: &Path, content: &[u8]) -> Result {
    if std::fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(path, content))
        .map_err(at(path))
}
