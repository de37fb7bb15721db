//! The node's part of `muster doctor`.

use muster_model::PluginReport;
use muster_wire::relay::{Host, Relay};
use muster_wire::{Examined, Reply};
use nix::unistd::User;
use std::collections::BTreeMap;
use std::time::SystemTime;

pub async fn examine(
    users: BTreeMap<u32, String>,
    asker: &Host,
    relay: &Relay,
    plugins: Vec<PluginReport>,
) -> Examined {
    let clock = SystemTime::now().into();
    let compared = tokio::task::spawn_blocking(|| Vec::from_iter(users.into_iter().filter_map(difference)));
    let failing = plugins.into_iter().filter(|report| report.stats.traps > 0).map(|PluginReport { plugin, .. }| {
        format!("plugin {plugin} has failed there; see `muster plugin logs {plugin}`, and mend it or roll it back")
    });
    let mut problems = Vec::from_iter(relay.probe(asker).await.into_iter().chain(failing));
    problems.extend(compared.await.into_iter().flatten());
    let host = if let Reply::Here(host) = relay.here() { Some(host) } else { None };
    Examined { clock, host, problems }
}

/// A user whom no host knows goes by their number, and one whom only this node lacks can still run jobs.
fn difference((uid, name): (u32, String)) -> Option<String> {
    let fault = match (User::from_name(&name).ok()?, User::from_uid(uid.into()).ok()?) {
        (_, Some(same)) if same.name == name => return None,
        (_, Some(other)) => format!("uid {uid} is {} there, and {name} elsewhere", other.name),
        (Some(other), None) => format!("user {name} has uid {} there, and {uid} elsewhere", other.uid),
        (None, None) if name == uid.to_string() => return None,
        (None, None) => format!("it does not know user {name}, whose jobs lack their groups and home there"),
    };
    Some(format!("{fault}; give every host the same users, such as from one directory service"))
}
