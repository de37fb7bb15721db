//! The log of what administrators asked for.

use crate::requests::Service;
use muster_model::{RefusalCode, User};
use muster_wire::{PluginChange, PluginRequest, PluginSource, Request};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE: &str = "audit.log";

/// None if the request needs no record.
pub fn describe(request: &Request) -> Option<Value> {
    match request {
        Request::Plugin(PluginRequest::Change(change)) => Some(json!({ "Plugin": without_settings(change) })),
        // Its text may hold plugins' secrets.
        Request::ApplyConfig(text) => {
            Some(json!({ "ApplyConfig": muster_model::Digest::of(text.as_bytes()).to_string() }))
        }
        Request::Token(muster_wire::TokenRequest::Issue { .. } | muster_wire::TokenRequest::Revoke(_))
        | Request::Act { .. }
        | Request::UpdateNodes(_)
        | Request::UpdatePartition(_)
        | Request::UpdateAccounts(_)
        | Request::Reserve(_)
        | Request::Reconfigure
        | Request::Backup
        | Request::Diagnostics { reset: true } => {
            Some(serde_json::to_value(request).unwrap_or_else(|_| format!("{request:?}").into()))
        }
        _ => None,
    }
}

/// Settings may be secrets, and a component is megabytes.
fn without_settings(change: &PluginChange) -> Value {
    match change {
        PluginChange::Load { offer, .. } => match &offer.source {
            PluginSource::Named(name) => json!({ "Load": name }),
            PluginSource::Component(bytes) => json!({ "Load": muster_model::Digest::of(bytes).to_string() }),
        },
        PluginChange::Configure { name, .. } => json!({ "Configure": name }),
        other => json!(other),
    }
}

impl Service {
    /// Other users are left out, since they could fill the disk. So are a refusal's words, which may quote a secret.
    pub fn audit(&self, caller: &User, request: &Value, refusal: Option<RefusalCode>) {
        let (path, uid) = (self.own.folder.join(FILE), caller.uid);
        let mut entry =
            json!({ "time": crate::now().seconds(), "user": caller.name, "uid": uid, "request": request });
        if let Some(refusal) = refusal {
            entry["refused"] = json!(refusal);
        }
        self.users.core.tell(move |driver| {
            if driver.core.is_admin(uid)
                && let Err(error) = append(&path, &entry)
            {
                tracing::error!("cannot add {entry} to {}: {error}", path.display());
            }
        });
    }
}

/// It is opened each time, so that it can be rotated.
fn append(path: &Path, entry: &Value) -> io::Result<()> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?
        .write_all(format!("{entry}\n").as_bytes())
}
