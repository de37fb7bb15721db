//! The mounts that hooks ask for, in a namespace of the process's own.

use muster_model::Mount;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::fchdir;
use std::ffi::{CStr, CString, NulError};
use std::os::unix::ffi::OsStrExt;

/// Spelled out beforehand, since the child that makes them cannot allocate.
pub struct Mounts(Vec<(Vec<CString>, CString)>);

impl Mounts {
    pub fn new(mounts: &[Mount]) -> Result<Self, NulError> {
        let spell = |Mount { source, target }: &Mount| {
            let parts = source.iter().skip(1).map(|part| CString::new(part.as_bytes()));
            Ok((parts.collect::<Result<_, _>>()?, CString::new(target.as_os_str().as_bytes())?))
        };
        mounts.iter().map(spell).collect::<Result<_, _>>().map(Self)
    }

    /// In the child, while it is still root. It changes the work directory.
    pub fn make(&self) -> Result<(), Errno> {
        const NONE: Option<&CStr> = None;
        if self.0.is_empty() {
            return Ok(());
        }
        unshare(CloneFlags::CLONE_NEWNS)?;
        // The node's later mounts, such as an automounter's, still arrive, and none of these leaves.
        mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
        // A user may own part of the way to a source, and so could put a link there.
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        for (source, target) in &self.0 {
            let root = open(c"/", flags, Mode::empty())?;
            fchdir(
                source
                    .iter()
                    .try_fold(root, |folder, part| openat(folder, part.as_c_str(), flags, Mode::empty()))?,
            )?;
            mount(Some(c"."), target.as_c_str(), NONE, MsFlags::MS_BIND, NONE)?;
        }
        Ok(())
    }
}
