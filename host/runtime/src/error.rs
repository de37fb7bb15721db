//! What can go wrong with a plugin.

use muster_model::PluginKind;

#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("cannot start the WebAssembly engine: {0}")]
    Engine(String),
    #[error("cannot keep compiled plugins in {}: {source}", path.display())]
    Cache { path: std::path::PathBuf, source: std::io::Error },
    #[error("the file is not a whole WebAssembly component: {0}")]
    NotAComponent(String),
    #[error("the component does not fit muster:plugin@{version}: {0}", version = crate::bindings::WIT_VERSION)]
    Contract(String),
    #[error(
        "the component was built for muster:plugin@{0}, and this release has {version}; build it again with this release",
        version = crate::bindings::WIT_VERSION
    )]
    Version(String),
    #[error("plugin {name} is of the kind {found}, not {wanted}")]
    WrongKind { name: String, found: PluginKind, wanted: PluginKind },
    #[error("plugin {name} refused its settings: {message}")]
    Settings { name: String, message: String },
    /// It trapped, passed a limit, or gave an answer that cannot be.
    #[error("plugin {name} failed: {cause}")]
    Failed { name: String, cause: String },
}

/// Text from a plugin, made fit for one line of a log or a message.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 1000;
    text.trim_start()
        .chars()
        .take(MAX_CHARS)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect::<String>()
        .trim_end()
        .into()
}
