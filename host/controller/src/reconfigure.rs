//! Changing the configuration while jobs run: all of it, or nothing.

use crate::driver::Driver;
use crate::requests::{Service, internal};
use crate::{ControllerError, parse_config, read_config};
use muster_model::config::Config;
use muster_model::{Refusal, RefusalCode, User, record};
use muster_wire::Reply;
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The plugins and the core are changed in turn, so two changes at once could leave one half of each.
static CHANGING: Mutex<()> = Mutex::new(());

fn invalid(error: ControllerError) -> Refusal {
    RefusalCode::Invalid.because(error.to_string())
}

impl Service {
    pub fn reconfigure(&self, caller: &User) -> Result<Reply, Refusal> {
        let _alone = CHANGING.lock();
        let (config, text) = read_config(&self.own.config_path).map_err(invalid)?;
        self.put_in_force(caller, config, text)
    }

    /// The file is written first and named last, so that a folder which is read-only changes nothing.
    pub fn apply_config(&self, caller: &User, text: String) -> Result<Reply, Refusal> {
        let (path, _alone) = (&self.own.config_path, CHANGING.lock());
        let config = parse_config(&text, path).map_err(invalid)?;
        let is_same = fs::read_to_string(path).is_ok_and(|old| old == text);
        let fresh = (!is_same).then(|| write_beside(path, &text)).transpose().map_err(|error| {
            let advice = "put the file there yourself, and run `muster config apply`";
            RefusalCode::Invalid
                .because(format!("the controller cannot replace {}: {error}; {advice}", path.display()))
        })?;
        let done = self.put_in_force(caller, config, text)?;
        let Some((file, target)) = fresh else { return Ok(done) };
        let replace = || {
            file.persist(&target)?;
            File::open(target.parent().unwrap_or(&target))?.sync_all()
        };
        replace().map(|()| done).map_err(|error| {
            internal(format!(
                "the configuration is in force, but {} may not have it: {error}",
                path.display()
            ))
        })
    }

    pub fn show_config(&self) -> Result<Reply, Refusal> {
        Ok(Reply::Config(self.store.config().map_err(internal)?.unwrap_or_default()))
    }

    fn put_in_force(&self, caller: &User, config: Config, text: String) -> Result<Reply, Refusal> {
        let core = &self.users.core;
        let (config, old_plugins) = core.ask_blocking(|Driver { core, .. }| {
            core.check_config(&config).map(|()| (config, core.config().plugins.clone()))
        })??;
        self.plugins.configure(caller, config.plugins.clone())?;
        let members = config.controller.all();
        let applied = core.ask_blocking(|Driver { core, sessions, .. }| {
            // Again, since a job may have started meanwhile on a node that is to go.
            core.check_config(&config)?;
            core.reconfigure(config);
            core.save(record::Write::Config(text));
            sessions.follow(core);
            Ok(())
        })?;
        applied.or_else(|refusal| self.plugins.configure(caller, old_plugins).and(Err(refusal)))?;
        self.members.send_replace(members);
        Ok(Reply::Done)
    }
}

/// A synced file with the owner and mode of the one at `path`, and that one's name with its links followed.
fn write_beside(path: &Path, text: &str) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize()?;
    let (mut file, old) = (NamedTempFile::new_in(target.parent().unwrap_or(&target))?, target.metadata()?);
    std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
    file.as_file().set_permissions(old.permissions())?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok((file, target))
}
