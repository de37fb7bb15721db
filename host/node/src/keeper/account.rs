//! Who a job runs as, by this node's own account of users and groups.

use muster_model::{RunEnd, User};
use nix::errno::Errno;
use nix::unistd::{self, Gid, Group, geteuid, getgrouplist};
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(60);
const NO_GROUP: u32 = 65534;

pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

pub struct Account {
    /// None where the keeper has no root, and so stays who it is.
    pub identity: Option<Identity>,
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
    read_at: Instant,
}

/// Keeps accounts for a minute, since a look-up may go to a directory server.
#[derive(Default)]
pub struct Accounts(Mutex<FxHashMap<(u32, u32), Arc<Account>>>);

impl Accounts {
    /// It may block.
    pub fn get(&self, owner: &User) -> Result<Arc<Account>, RunEnd> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (owner.uid, owner.gid);
        if let Some(account) = known().get(&key).filter(|account| account.read_at.elapsed() < LIFETIME) {
            return Ok(account.clone());
        }
        let failed = |errno| RunEnd::NodeFault(format!("cannot look up uid {}: {errno}", owner.uid));
        let account = Arc::new(look_up(owner).map_err(failed)?);
        let mut known = known();
        known.retain(|_, account| account.read_at.elapsed() < LIFETIME);
        known.insert(key, account.clone());
        Ok(account)
    }
}

/// Whether this keeper can run a user's jobs at all.
pub fn admit(owner: &User) -> Result<(), RunEnd> {
    let own = geteuid();
    // To setresuid, the last id means "leave it as it is".
    if owner.uid == u32::MAX || owner.gid == u32::MAX {
        return Err(RunEnd::JobFault(format!("{} is no user's or group's id", u32::MAX)));
    }
    if !own.is_root() && own.as_raw() != owner.uid {
        return Err(RunEnd::JobFault(format!(
            "this node has no root, so it runs only the jobs of uid {own}"
        )));
    }
    Ok(())
}

fn look_up(owner: &User) -> Result<Account, Errno> {
    let entry = unistd::User::from_uid(owner.uid.into())?;
    let identity = geteuid().is_root().then(|| identity(owner, entry.as_ref())).transpose()?;
    let (name, home, shell) = match entry {
        Some(entry) => (entry.name, entry.dir, entry.shell),
        None => (owner.uid.to_string(), "/".into(), PathBuf::new()),
    };
    let shell = if shell.as_os_str().is_empty() { "/bin/sh".into() } else { shell };
    Ok(Account { identity, name, home, shell, read_at: Instant::now() })
}

/// The group that a job was submitted with is another host's word, so it counts only if this node agrees.
fn identity(owner: &User, entry: Option<&unistd::User>) -> Result<Identity, Errno> {
    let Some(entry) = entry else {
        let gid = if Group::from_gid(owner.gid.into())?.is_none() { owner.gid } else { NO_GROUP };
        return Ok(Identity { uid: owner.uid, gid, groups: vec![gid] });
    };
    let name = CString::new(entry.name.as_str()).map_err(|_| Errno::EINVAL)?;
    let groups: Vec<u32> = getgrouplist(&name, entry.gid)?.into_iter().map(Gid::as_raw).collect();
    let gid = if entry.uid.is_root() || groups.contains(&owner.gid) { owner.gid } else { entry.gid.as_raw() };
    Ok(Identity { uid: owner.uid, gid, groups })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(uid: u32, gid: u32) -> User {
        User { uid, gid, name: String::new() }
    }

    #[test]
    fn a_claim_to_the_root_group_is_not_believed() {
        let entry = unistd::User::from_name("nobody").unwrap().unwrap();
        let known = identity(&user(entry.uid.as_raw(), 0), Some(&entry)).unwrap();
        assert_eq!((known.gid, known.groups.contains(&0)), (entry.gid.as_raw(), false));
        assert_eq!(identity(&user(3_999_999, 0), None).unwrap().groups, [NO_GROUP]);
        assert_eq!(identity(&user(3_999_999, 3_999_999), None).unwrap().gid, 3_999_999);
    }

    #[test]
    fn the_id_that_would_leave_a_job_as_root_is_refused() {
        assert!(admit(&user(u32::MAX, 1)).is_err());
    }
}
