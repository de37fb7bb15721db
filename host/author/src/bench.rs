//! A private cluster on loopback, which lasts for one run of a plugin's cases.

use crate::{AuthorError, Result, at, write};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const NOBODY: u32 = 65534;

pub struct Bench {
    top: PathBuf,
    muster: PathBuf,
    /// It takes the cluster down when its input closes, as it does even if this process is killed.
    sweeper: Child,
}

pub struct Said {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Bench {
    pub fn new() -> Result<Self> {
        let muster = std::env::current_exe()?.with_file_name("muster");
        // Not /tmp, which a plugin may well hide from jobs.
        let parent = std::env::var_os("TMPDIR").map_or(PathBuf::from("/var/tmp"), PathBuf::from);
        let top =
            tempfile::Builder::new().prefix("muster-test-").tempdir_in(&parent).map_err(at(&parent))?.keep();
        let mut sweeper = Command::new("sh");
        sweeper
            .args(["-c", r#"read _; "$0" dev down --dir "$1/cluster"; rm -rf "$1""#])
            .arg(&muster)
            .arg(&top);
        let sweeper = sweeper
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let bench = Self { top, muster, sweeper };
        std::fs::create_dir(bench.work())?;
        std::fs::set_permissions(&bench.top, Permissions::from_mode(0o755))?;
        std::fs::set_permissions(bench.work(), Permissions::from_mode(0o1777))?;
        Ok(bench)
    }

    pub fn work(&self) -> PathBuf {
        self.top.join("work")
    }

    pub fn cache(&self) -> PathBuf {
        self.top.join("cluster/state/cache")
    }

    pub fn start(
        &self,
        slurm_conf: &str,
        setup: Option<&str>,
        plugins: &toml::Table,
        component: &Path,
    ) -> Result {
        let (site, cluster) = (self.top.join("site"), self.top.join("cluster"));
        write(&site.join("slurm.conf"), slurm_conf.as_bytes())?;
        Self::require(
            Command::new(&self.muster)
                .args(["dev", "up", "--from-slurm"])
                .arg(&site)
                .arg("--dir")
                .arg(&cluster),
        )?;
        Self::require(&mut self.shell(&format!("set -e\n{}", setup.unwrap_or(""))))?;
        let config = cluster.join("muster.toml");
        write(&config, format!("{}\n{plugins}", std::fs::read_to_string(&config)?).as_bytes())?;
        // The second time, its grants are checked against its manifest.
        Self::require(
            self.shell(r#"scontrol reconfigure && muster plugin load "$1" && scontrol reconfigure"#)
                .arg(component),
        )
        .map(drop)
    }

    /// A command line, as the cluster's administrator would type it in the work folder.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["--norc", "-c", &format!(". \"$0\" || exit\n{line}")])
            .arg(self.top.join("cluster/env"));
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .current_dir(self.work())
            .stdin(Stdio::null());
        command
    }

    /// The same for a user. Root stands aside, since policies often exempt it.
    pub fn user_shell(&self, line: &str) -> Command {
        let mut command = self.shell(line);
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn hear(command: &mut Command) -> Result<Said> {
        let program = command.get_program().to_string_lossy().into_owned();
        let output = command.output().map_err(|cause| AuthorError::Missing { program, cause })?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Ok(Said {
            succeeded: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    /// The stdout of a command that has to succeed.
    pub fn require(command: &mut Command) -> Result<String> {
        let Said { succeeded, stdout, stderr } = Self::hear(command)?;
        succeeded.then_some(stdout).ok_or_else(|| AuthorError::Tool(stderr.replace("muster: error: ", "")))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.sweeper.wait();
    }
}
