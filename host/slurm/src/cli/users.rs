//! Users and groups by name. A look-up can cross the network, so none is made until it is needed.

use super::{Failure, Given};
use nix::unistd::Uid;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::process::Command;

pub fn me() -> u32 {
    Uid::current().as_raw()
}

/// A user's or a group's name and number. The client is linked statically, and so cannot load the
/// system's name services itself.
fn look_up(database: &str, key: &str) -> Option<(String, u32)> {
    let output = Command::new("/usr/bin/getent").args(["--", database, key]).output().ok()?;
    let mut fields = std::str::from_utf8(&output.stdout).ok()?.split(':');
    Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
}

pub fn own_name() -> Option<String> {
    look_up("passwd", &me().to_string()).map(|(name, _)| name)
}

/// Takes no number for a name.
pub fn uid_of_name(name: &str) -> Option<u32> {
    look_up("passwd", name).filter(|(found, _)| found == name).map(|(_, uid)| uid)
}

pub fn uid(name: &str) -> Result<u32, Failure> {
    let known = || Some(look_up("passwd", name)?.1);
    name.parse().ok().or_else(known).ok_or_else(|| Failure::error(format!("Invalid user: {name}")))
}

pub fn gid(name: &str) -> Result<u32, Failure> {
    let known = || Some(look_up("group", name)?.1);
    name.parse().ok().or_else(known).ok_or_else(|| Failure::error(format!("Invalid group: {name}")))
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
    let find = || look_up("group", &gid.to_string()).map_or(gid.to_string(), |(name, _)| name);
    NAMES.with_borrow_mut(|names| names.entry(gid).or_insert_with(find).clone())
}
