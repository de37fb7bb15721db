//! The commands that need no cluster. `musterd` carries them out, since they need wasmtime.

use muster_model::PluginKind;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Authoring {
    /// Write a small, complete plugin with a test, named after its folder
    New {
        dir: PathBuf,
        /// admission, priority, scheduler, topology, gres or hooks
        #[arg(long)]
        kind: PluginKind,
        /// Python is for admission and hooks
        #[arg(long, default_value = "rust", value_parser = ["rust", "python"], ignore_case = true)]
        lang: String,
    },
    /// Build a plugin, and print its component's path as the last line
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Build a plugin, and run the cases in its cases.toml on a private cluster
    Test {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Test this build, and make none
        #[arg(long, value_name = "FILE")]
        component: Option<PathBuf>,
    },
    /// Show a component's kind, version, contract, settings, options, and the powers that it asks for
    Inspect {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}
