//! Files beneath the folders that a plugin was granted.
//!
//! The daemon may be root, and users may own what lies there. So a path is walked from the granted
//! folder by handles, and no link is followed.

use super::{blocking, programs};
use crate::bindings::host::files::{Capacity, Host, Owner};
use crate::instance::State;
use muster_model::{Grant, Power, is_plain_path};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::Command;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_NAMES: usize = 100_000;

type Answer<T> = wasmtime::Result<Result<T, String>>;

/// A path, split at the folder that was granted.
pub(super) struct Beneath {
    root: PathBuf,
    rest: PathBuf,
}

impl Beneath {
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        let (folder, name) = self.parent()?;
        step(&folder, name, flags)
    }

    /// The same place, by a path with no link in it.
    pub fn resolved(&self) -> io::Result<PathBuf> {
        Ok(self.root.canonicalize()?.join(&self.rest))
    }

    fn parent(&self) -> io::Result<(File, &Path)> {
        let mut folder = open(&self.root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?.into();
        for name in self.rest.parent().into_iter().flatten() {
            folder = step(&folder, Path::new(name), OFlag::O_DIRECTORY)?;
        }
        Ok((folder, self.rest.file_name().map_or(Path::new("."), Path::new)))
    }

    /// For what must not be done to the granted folder itself.
    fn parent_within(&self) -> io::Result<(File, &Path)> {
        self.rest.file_name().ok_or_else(|| io::Error::other("that is the granted folder itself"))?;
        self.parent()
    }
}

fn step(folder: &File, name: &Path, flags: OFlag) -> io::Result<File> {
    // Not blocking, since opening a pipe would wait for its other end.
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    openat(folder, name, flags, Mode::from_bits_truncate(0o644)).map(File::from).map_err(|errno| {
        match handle_path(folder).join(name).is_symlink() {
            true => io::Error::other(format!("{} is a link, and no link is followed", name.display())),
            false => errno.into(),
        }
    })
}

/// Not through `self`, so that a child can use it too.
fn handle_path(folder: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()).into()
}

/// A second name could be a user's way to lead root to a file outside the folder.
fn plain(file: File) -> io::Result<File> {
    let found = file.metadata()?;
    (found.is_file() && found.nlink() <= 1)
        .then_some(file)
        .ok_or_else(|| io::Error::other("it is not a plain file with one name"))
}

impl State {
    /// `power` is the least that will do.
    pub(super) fn beneath<T: Send + 'static>(
        &self,
        power: Power,
        path: &str,
        work: impl FnOnce(Beneath) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        if !is_plain_path(path) {
            return Err(format!("{path}: a plugin's path has to be absolute, and have no .."));
        }
        let split = |grant: &Grant| {
            Some(Beneath {
                rest: Path::new(path).strip_prefix(&grant.subject).ok()?.into(),
                root: grant.subject.clone().into(),
            })
        };
        let places = self.powers.of(Power::Folder).chain(self.powers.of(power)).filter_map(split);
        // The nearest, since a granted folder may be reached through a link in another.
        let place =
            places.min_by_key(|place| (place.rest.as_os_str().is_empty(), place.rest.as_os_str().len()));
        let place = place.ok_or_else(|| self.powers.deny(Grant::new(power, path)))?;
        blocking::until(self.deadline, || work(place)).map_err(|error| format!("{path}: {error}"))
    }
}

impl Host for State {
    fn read(&mut self, path: String) -> Answer<Vec<u8>> {
        Ok(self.beneath(Power::Read, &path, |place| {
            let mut content = Vec::new();
            let bytes =
                plain(place.open(OFlag::O_RDONLY)?)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
            let too_long = || io::Error::other(format!("it has more than {MAX_FILE_BYTES} bytes"));
            (bytes as u64 <= MAX_FILE_BYTES).then_some(content).ok_or_else(too_long)
        }))
    }

    fn names(&mut self, path: String) -> Answer<Vec<String>> {
        Ok(self.beneath(Power::Read, &path, |place| {
            let folder = place.open(OFlag::O_DIRECTORY)?;
            let entries = handle_path(&folder).read_dir()?.take(MAX_NAMES + 1);
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            let too_many = || io::Error::other(format!("it has more than {MAX_NAMES} names"));
            (names.len() <= MAX_NAMES).then_some(names).ok_or_else(too_many)
        }))
    }

    fn space(&mut self, path: String) -> Answer<Capacity> {
        Ok(self.beneath(Power::Read, &path, |place| {
            let disk = nix::sys::statvfs::fstatvfs(place.open(OFlag::O_DIRECTORY)?)?;
            let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
            Ok(Capacity { total: bytes(disk.blocks()), free: bytes(disk.blocks_available()) })
        }))
    }

    fn write(&mut self, path: String, content: Vec<u8>, append: bool) -> Answer<()> {
        Ok(self.beneath(Power::Folder, &path, move |place| {
            let mut file = plain(place.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND)?)?;
            if !append {
                file.set_len(0)?;
            }
            file.write_all(&content)
        }))
    }

    fn make_folder(&mut self, path: String, mode: u32, owner: Option<Owner>) -> Answer<()> {
        Ok(self.beneath(Power::Folder, &path, move |place| {
            let (parent, name) = place.parent_within()?;
            mkdirat(&parent, name, Mode::S_IRWXU)
                .or_else(|errno| (errno == Errno::EEXIST).then_some(()).ok_or(errno))?;
            let folder = step(&parent, name, OFlag::O_DIRECTORY)?;
            fchown(&folder, owner.map(|owner| owner.uid), owner.map(|owner| owner.gid))?;
            folder.set_permissions(Permissions::from_mode(mode & 0o3777))
        }))
    }

    fn remove(&mut self, path: String) -> Answer<()> {
        let deadline = self.deadline;
        Ok(self.beneath(Power::Folder, &path, move |place| {
            let (parent, name) = match place.parent_within() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                found => found?,
            };
            // Rust's own takes stack and a descriptor for each level of a tree, which a user may have made.
            let mut rm = Command::new("/bin/rm");
            rm.args(["-rf", "--one-file-system", "--"])
                .arg(name)
                .env_clear()
                .current_dir(handle_path(&parent));
            let outcome = programs::run(rm, &[], deadline)?;
            let failed = || io::Error::other(String::from_utf8_lossy(&outcome.output).into_owned());
            (outcome.status == 0).then_some(()).ok_or_else(failed)
        }))
    }
}
