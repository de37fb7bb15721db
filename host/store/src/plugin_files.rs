//! The components that a node has fetched, by digest.

use crate::{StoreError, io_at};
use muster_model::Digest;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct PluginFiles(PathBuf);

impl PluginFiles {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(io_at(folder))?;
        Ok(Self(folder.to_owned()))
    }

    /// Once this returns, the file will survive a power cut.
    pub fn keep(&self, bytes: &[u8]) -> Result<(), StoreError> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(self.path(Digest::of(bytes)))?;
            self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        write().map_err(io_at(&self.0))
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.path(digest).exists()
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>, StoreError> {
        let path = self.path(digest);
        let bytes = fs::read(&path).map_err(io_at(&path))?;
        if Digest::of(&bytes) == digest {
            Ok(bytes)
        } else {
            Err(StoreError::Damaged(format!("{} is not what was loaded", path.display())))
        }
    }

    pub fn keep_only(&self, digests: &[Digest]) -> Result<(), StoreError> {
        let prune = || {
            for entry in fs::read_dir(&self.0)? {
                let path = entry?.path();
                // Any other is still being written.
                if path.extension().is_some_and(|ending| ending == "wasm")
                    && !digests.iter().any(|&digest| self.path(digest) == path)
                {
                    fs::remove_file(path)?;
                }
            }
            Ok(())
        };
        prune().map_err(io_at(&self.0))
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(format!("{digest}.wasm"))
    }
}
