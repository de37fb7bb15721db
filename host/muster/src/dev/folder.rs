//! The folder of a development cluster.
//!
//! The configuration and the certificates are written once, and synced. The rest is written at every
//! start, so a power cut cannot leave it wrong.

use crate::quoted;
use anyhow::{Context, Result, ensure};
use muster_model::config::Config;
use muster_model::hostlist;
use muster_wire::lock::Lock;
use muster_wire::{Authority, Credentials, SOCKET, SOCKET_VARIABLE, Scope};
use nix::unistd::geteuid;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// The `state_dir`.
pub const STATE: &str = "state";
const CONFIG: &str = "muster.toml";
const CONFIG_HEADING: &str = "# After an edit, run `muster config apply`. Run `muster dev up` again to start daemons that were added.\n\n";

/// Only one command works on a folder at a time.
pub struct Folder {
    pub path: PathBuf,
    /// The daemons' program, which lies beside this one.
    pub musterd: PathBuf,
    _lock: Lock,
}

impl Folder {
    pub fn holds_cluster(path: &Path) -> bool {
        path.join(CONFIG).exists()
    }

    pub fn open(path: &Path) -> Result<Self> {
        let musterd = std::env::current_exe()?.with_file_name("musterd");
        let musterd = musterd.canonicalize().with_context(|| format!("cannot find {}", musterd.display()))?;
        let made = fs::create_dir_all(path).and_then(|()| path.canonicalize());
        let path = made.with_context(|| format!("cannot make {}", path.display()))?;
        // Its owner could have the daemons run any program, as whoever starts them.
        ensure!(
            fs::metadata(&path)?.uid() == geteuid().as_raw(),
            "{} belongs to another user",
            path.display()
        );
        Ok(Self { _lock: Lock::take(&path.join("dev.lock"))?, path, musterd })
    }

    pub fn config_path(&self) -> PathBuf {
        self.path.join(CONFIG)
    }

    pub fn env_path(&self) -> PathBuf {
        self.path.join("env")
    }

    pub fn log_path(&self, daemon: &str) -> PathBuf {
        self.path.join("logs").join(format!("{daemon}.log"))
    }

    /// Only where the state lies, so that a cluster can be stopped whatever its `muster.toml` now says.
    pub fn layout(&self) -> Config {
        Config { state_dir: self.path.join(STATE), ..Config::default() }
    }

    pub fn create(&self, config: &Config, notes: &[String]) -> Result<()> {
        if geteuid().is_root() {
            fs::set_permissions(
                &self.path,
                Permissions::from_mode(fs::metadata(&self.path)?.mode() | 0o055),
            )?;
        }
        if !notes.is_empty() {
            let path = self.path.join("site-notes.txt");
            write(&path, &(notes.join("\n") + "\n"))?;
            eprintln!("muster: some of the site's settings were not taken over; see {}", path.display());
        }
        let (path, text) = (self.config_path(), format!("{CONFIG_HEADING}{}", config.to_toml()?));
        replace(&path, |fresh| {
            let mut file = File::create(fresh)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        })?;
        Ok(File::open(&self.path)?.sync_all()?)
    }

    /// Makes all that the daemons and their users need. Gives the configuration, and its nodes' names.
    pub fn prepare(&self) -> Result<(Config, Vec<String>)> {
        let config = crate::read_config(&self.config_path())?;
        ensure!(config.state_dir == self.layout().state_dir, "in {CONFIG}, state_dir has to stay {STATE:?}");
        let mut nodes = Vec::new();
        for group in &config.nodes {
            nodes.extend(hostlist::expand(&group.names)?);
        }
        self.certify(&config, &nodes)?;
        self.link_commands()?;
        fs::create_dir_all(self.path.join("logs"))?;
        let sockets = std::env::join_paths(
            config.controller.all().keys().map(|name| config.controller_dir(name).join(SOCKET)),
        )?;
        let (socket, bin) = (quoted(Path::new(&sockets))?, quoted(&self.path.join("bin"))?);
        write(
            &self.env_path(),
            &format!("export {SOCKET_VARIABLE}={socket}\nexport PATH={bin}:\"$PATH\"\n"),
        )?;
        Ok((config, nodes))
    }

    /// The nodes share the controller's machine and user, so a narrower scope would protect nothing, and
    /// would refuse the commands in an administrator's jobs.
    fn certify(&self, config: &Config, nodes: &[String]) -> Result<()> {
        let home = config.authority_dir();
        let is_new = !Authority::is_in(&home);
        let authority =
            if is_new { Authority::create(&home, &config.cluster) } else { Authority::load(&home) }?;
        let nodes = nodes.iter().map(|name| (config.node_dir(name), name.as_str(), Scope::Admin));
        let controllers = config.controller.all();
        let controllers =
            controllers.keys().map(|name| (config.controller_dir(name), name.as_str(), Scope::Controller));
        for (folder, name, scope) in controllers.chain(nodes) {
            if is_new || !Credentials::are_in(&folder) {
                authority.issue(&folder, name, scope)?;
                for parent in folder.ancestors().skip(1).take_while(|parent| parent.starts_with(&self.path)) {
                    File::open(parent)?.sync_all()?;
                }
            }
        }
        Ok(())
    }

    fn link_commands(&self) -> Result<()> {
        let (bin, muster) = (self.path.join("bin"), std::env::current_exe()?);
        fs::create_dir_all(&bin)?;
        if muster.parent() != Some(&bin) {
            let is_closed = |path: &Path| fs::metadata(path).is_ok_and(|it| it.mode() & 0o001 == 0);
            // Root's cluster is for other users too, and they cannot follow a link into root's home.
            let copy = geteuid().is_root() && muster.ancestors().any(is_closed);
            replace(&bin.join("muster"), |fresh| match copy {
                true => fs::copy(&muster, fresh)
                    .and_then(|_| fs::set_permissions(fresh, Permissions::from_mode(0o755))),
                false => symlink(&muster, fresh),
            })?;
            replace(&bin.join("musterd"), |fresh| symlink(&self.musterd, fresh))?;
        }
        muster_slurm::COMMANDS
            .iter()
            .try_for_each(|name| replace(&bin.join(name), |fresh| symlink("muster", fresh)))
    }
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    replace(path, |fresh| fs::write(fresh, text))
}

/// Has `make` fill another name first, so that no reader sees the file missing or half made.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let fresh = path.with_added_extension("new");
    let _ = fs::remove_file(&fresh);
    make(&fresh)
        .and_then(|()| fs::rename(&fresh, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
