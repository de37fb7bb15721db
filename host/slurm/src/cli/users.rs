//! Users and groups by name. A look-up can cross the network, so none is made until it is needed.

use super::{Failure, Given};
use nix::unistd::{Gid, Group, Uid, User};
use std::cell::RefCell;
use std::collections::BTreeMap;

pub fn me() -> u32 {
    Uid::current().as_raw()
}

pub fn uid(name: &str) -> Result<u32, Failure> {
    let known = || User::from_name(name).ok()?.map(|user| user.uid.as_raw());
    known().or(name.parse().ok()).ok_or_else(|| Failure::error(format!("Invalid user: {name}")))
}

pub fn gid(name: &str) -> Result<u32, Failure> {
    let known = || Group::from_name(name).ok()?.map(|group| group.gid.as_raw());
    known().or(name.parse().ok()).ok_or_else(|| Failure::error(format!("Invalid group: {name}")))
}

/// Whom `--user` or `--me` names.
pub fn chosen(given: &Given) -> Result<Vec<u32>, Failure> {
    match given.last_of(&["user", "me"]) {
        Some(entry) if entry.name == "me" => Ok(vec![me()]),
        // An unset shell variable must not turn one user's jobs into everyone's.
        Some(_) if given.list("user").is_empty() => Err(Failure::error("Invalid user: the name is empty")),
        _ => given.list("user").iter().map(|name| uid(name)).collect(),
    }
}

pub fn group_name(gid: u32) -> String {
    thread_local!(static NAMES: RefCell<BTreeMap<u32, String>> = const { RefCell::new(BTreeMap::new()) });
    let look_up =
        || Group::from_gid(Gid::from_raw(gid)).ok().flatten().map_or(gid.to_string(), |group| group.name);
    NAMES.with_borrow_mut(|names| names.entry(gid).or_insert_with(look_up).clone())
}
