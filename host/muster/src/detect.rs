//! The options of `muster detect`, which `musterd` carries out.

use anyhow::Result;
use muster_model::config::Config;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Command {
    #[arg(long)]
    json: bool,
    /// Apply this muster.toml's declarations and plugin settings too
    #[arg(long, value_name = "FILE", requires = "name")]
    config: Option<PathBuf>,
    /// The node that this machine is in the configuration
    #[arg(long, requires = "config")]
    name: Option<String>,
}

impl Command {
    pub fn run<E>(
        self,
        detect: impl FnOnce(Option<(Config, String)>, bool) -> Result<String, E>,
    ) -> Result<()>
    where
        anyhow::Error: From<E>,
    {
        let config = self.config.as_deref().map(crate::read_config).transpose()?;
        Ok(std::io::stdout().write_all(detect(config.zip(self.name), self.json)?.as_bytes())?)
    }
}
