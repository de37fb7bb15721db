//! `muster status`, `muster backup` and `muster restore`.

use crate::plugin::table;
use anyhow::{Context, Result, bail};
use muster_model::{ControllerView, Status};
use muster_wire::{Client, Reply, Request};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Restore {
    /// A backup, or one of the controller's snapshots
    pub file: PathBuf,
    /// The cluster's muster.toml
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// Which of several controllers this host is
    #[arg(long, default_value = muster_model::config::Controller::NAME)]
    pub name: String,
}

pub(crate) fn settle(reply: Reply) -> Result<Reply> {
    if let Reply::Refused(refusal) = reply { Err(refusal.into()) } else { Ok(reply) }
}

pub fn status(as_json: bool) -> Result<()> {
    let Reply::Status(status) = settle(Client::from_env()?.call(&Request::Status)?)? else {
        bail!("the controller answered another question")
    };
    let Status { cluster, leader, controllers, .. } = &status;
    let row = |ControllerView { name, address, role, behind }: &ControllerView| {
        [
            name.clone(),
            address.clone(),
            format!("{role:?}").to_lowercase(),
            behind.map_or("-".into(), |groups| groups.to_string()),
        ]
    };
    let text = match as_json {
        true => serde_json::to_string_pretty(&status)? + "\n",
        false => format!(
            "{leader} leads {cluster}.\n\n{}",
            table(["NAME", "ADDRESS", "ROLE", "BEHIND"], controllers.iter().map(row))
        ),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// A file that is there is replaced only by a whole backup, which only its owner can read.
pub fn backup(path: &Path) -> Result<()> {
    let mut client = Client::from_env()?;
    let first = settle(client.call(&Request::Backup)?)?;
    let copy = |out: &mut dyn Write| {
        let mut reply = first;
        while let Reply::Piece(piece) = reply {
            out.write_all(&piece)?;
            reply = settle(client.next()?)?;
        }
        anyhow::Ok(out.flush()?)
    };
    if path == "-" {
        return copy(&mut std::io::stdout());
    }
    let write = || {
        let path = std::path::absolute(path)?;
        anyhow::ensure!(!path.exists() || path.is_file(), "it is not a plain file; - is standard output");
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        copy(&mut file)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot back up to {}", path.display()))
}
