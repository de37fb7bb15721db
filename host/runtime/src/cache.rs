//! Compiled plugins, kept between runs. Compiling one in Python takes seconds.

use crate::PluginError;
use muster_model::Digest;
use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use wasmtime::Engine;
use wasmtime::component::Component;

/// Those used last are kept.
const MAX_FILES: usize = 64;

pub struct Cache(PathBuf);

impl Cache {
    pub fn open(folder: &Path, engine: &Engine) -> Result<Self, PluginError> {
        // Machine code does not carry over to another CPU, engine or user.
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        let path = folder.join(format!("{}-{:016x}", nix::unistd::geteuid(), hasher.finish()));
        match std::fs::create_dir_all(folder)
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&path))
        {
            Ok(()) => Ok(Self(path)),
            Err(source) => Err(PluginError::Cache { path, source }),
        }
    }

    #[allow(unsafe_code)]
    pub fn read(&self, digest: Digest, engine: &Engine) -> Option<Component> {
        let mut file = File::open(self.path(digest)).ok()?;
        file.metadata()
            .ok()
            .filter(|found| found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o077 == 0)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).and(file.set_modified(SystemTime::now())).ok()?;
        // SAFETY: only this user could have written the file, and `write` names it only once all that
        // `serialize` gave is on disk.
        unsafe { Component::deserialize(engine, bytes) }.ok()
    }

    pub fn write(&self, digest: Digest, component: &Component) -> Result<(), PluginError> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&component.serialize().map_err(io::Error::other)?)?;
            file.as_file().sync_data()?;
            file.persist(self.path(digest))?;
            let dated =
                |entry: std::fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
            let mut files: Vec<_> = self.0.read_dir()?.flatten().filter_map(dated).collect();
            files.sort_unstable();
            // Hosts that share the folder may get there first.
            files.iter().rev().skip(MAX_FILES).for_each(|(_, path)| drop(std::fs::remove_file(path)));
            Ok(())
        };
        write().map_err(|source| PluginError::Cache { path: self.0.clone(), source })
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(format!("{digest}.cwasm"))
    }
}
