//! Batch scripts and hostfiles on disk: one file for each owner and content, however many tasks run it.

use muster_model::Digest;
use rustc_hash::FxHashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Scripts {
    folder: PathBuf,
    /// A file is in use for as long as a launch holds its path.
    files: FxHashMap<(u32, Digest), Arc<Path>>,
}

impl Scripts {
    /// Starts empty. Users can reach their own files in the folder, and cannot list it.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        Ok(Self { folder, files: FxHashMap::default() })
    }

    pub fn path(&mut self, uid: u32, digest: Digest, content: &[u8]) -> io::Result<Arc<Path>> {
        let name = || self.folder.join(format!("{uid}-{digest}")).into();
        let path = self.files.entry((uid, digest)).or_insert_with(name);
        // Some scripts remove or add to themselves, which must not reach the next job.
        if !fs::metadata(&path).is_ok_and(|file| file.len() == content.len() as u64) {
            let fresh = self.folder.join("new");
            let _ = fs::remove_file(&fresh);
            let mut file = File::options().write(true).create_new(true).mode(0o500).open(&fresh)?;
            file.write_all(content)?;
            fchown(&file, Some(uid), None)?;
            fs::rename(fresh, &path)?;
        }
        Ok(path.clone())
    }

    pub fn remove_unused(&mut self) {
        for (_, path) in self.files.extract_if(|_, path| Arc::strong_count(path) == 1) {
            let _ = fs::remove_file(path);
        }
    }
}
