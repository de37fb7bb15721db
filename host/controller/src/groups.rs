//! Partitions that are for some Unix groups only. Membership is looked up here, and never taken from a client.

use muster_model::plan::Site;
use muster_model::{JobRequest, Refusal, RefusalCode, User};
use nix::unistd::{Gid, Group, geteuid, getgrouplist};
use std::ffi::CString;

/// Administrators may use every partition.
pub fn check(site: &Site, owner: &User, request: &JobRequest) -> Result<(), Refusal> {
    let named = site
        .partitions
        .iter()
        .map(|(partition, _)| partition)
        .filter(|partition| request.partitions().contains(&partition.name));
    let mut restricted = named.filter(|partition| !partition.allow_groups.is_empty()).peekable();
    if restricted.peek().is_none()
        || [0, geteuid().as_raw()].iter().chain(&site.settings.admin_uids).any(|&uid| uid == owner.uid)
    {
        return Ok(());
    }
    let primary = Gid::from_raw(owner.gid);
    let own = CString::new(owner.name.as_str())
        .ok()
        .and_then(|name| getgrouplist(&name, primary).ok())
        .unwrap_or(vec![primary]);
    let is_own = |name: &String| {
        let gid = Group::from_name(name).ok().flatten().map(|group| group.gid);
        gid.or_else(|| name.parse().ok().map(Gid::from_raw)).is_some_and(|gid| own.contains(&gid))
    };
    match restricted.find(|partition| !partition.allow_groups.iter().any(is_own)) {
        Some(partition) => {
            let (name, groups) = (&partition.name, partition.allow_groups.join(", "));
            Err(RefusalCode::GroupDenied.because(format!(
                "partition {name} is for the groups {groups}, and {} is in none of them.",
                owner.name
            )))
        }
        None => Ok(()),
    }
}
