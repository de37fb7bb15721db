//! A cluster's files, and its controller's process.

use crate::workload;
use anyhow::{Context, Result, ensure};
use muster_model::config::Config;
use muster_wire::{Authority, Credentials, SOCKET, SOCKET_VARIABLE, Scope};
use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const NODES_A_LEAF: usize = 100;
const PATIENCE: Duration = Duration::from_secs(600);

/// `muster` or `musterd`, from beside this program.
pub fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// The stdout of a command that has to succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_so().await? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep((began.elapsed() / 200).max(Duration::from_millis(2))).await;
    }
    Ok(())
}

/// Of every 20 nodes, 16 are plain, 3 have GPUs and 1 has much memory. Half of the plain ones are newer.
fn config_text(address: &str, twentieths: usize, settings: &str) -> String {
    let mut text = format!(
        "cluster = 'scale'\nstate_dir = 'state'\n[controller]\naddress = '{address}'\n[settings]\n{settings}\n"
    );
    let [old, plain, gpu, all] = [8, 16, 19, 20].map(|share| share * twentieths);
    let groups = [
        (0, old, 256, "features = ['rome']"),
        (old, plain, 256, "features = ['genoa']"),
        (plain, gpu, 512, "gres = [{ name = 'gpu', model = 'a100', count = 4 }]"),
        (gpu, all, 2048, ""),
    ];
    let names = |after: usize, last: usize| format!("n[{}-{last}]", after + 1);
    for (after, last, gib, more) in groups {
        let hardware =
            format!("sockets = 2, cores_per_socket = 32, threads_per_core = 1, memory_mib = {gib}000");
        text += &format!("[[nodes]]\nnames = '{}'\nemulate = {{ {hardware} }}\n{more}\n", names(after, last));
    }
    for (name, after, last) in [("cpu", 0, plain), ("gpu", plain, gpu), ("bigmem", gpu, all)] {
        let (nodes, default) = (names(after, last), after == 0);
        text += &format!("[[partitions]]\nname = '{name}'\nnodes = '{nodes}'\ndefault = {default}\n");
    }
    let leaves = all.div_ceil(NODES_A_LEAF);
    for leaf in 0..leaves {
        let nodes = names(leaf * NODES_A_LEAF, all.min((leaf + 1) * NODES_A_LEAF));
        text += &format!("[[switches]]\nname = 'leaf{leaf}'\nnodes = '{nodes}'\n");
    }
    text + &format!("[[switches]]\nname = 'spine'\nswitches = 'leaf[0-{}]'\n", leaves - 1)
}

pub struct Site {
    pub config: Config,
    pub nodes: usize,
    folder: TempDir,
    /// In memory, since each host's files are synced.
    keys: TempDir,
    authority: Authority,
    controller: Option<Child>,
}

impl Site {
    /// With at least this many nodes. The controller is not started.
    pub fn new(nodes: usize, settings: &str) -> Result<Self> {
        let (folder, twentieths) = (TempDir::with_prefix("muster-scale-")?, nodes.div_ceil(20));
        // The dashboard takes the same number for TCP.
        let address = UdpSocket::bind(TcpListener::bind("127.0.0.1:0")?.local_addr()?)?.local_addr()?;
        let text = config_text(&address.to_string(), twentieths, settings);
        fs::write(folder.path().join("muster.toml"), &text)?;
        let config = Config::parse(&text, folder.path())?;
        let authority = Authority::create(&config.authority_dir(), &config.cluster)?;
        let keys = TempDir::with_prefix_in("muster-scale-", "/dev/shm")?;
        Ok(Self { config, nodes: 20 * twentieths, folder, keys, authority, controller: None })
    }

    pub fn workload(&self, seed: u64) -> workload::Workload {
        workload::Workload::new(seed, self.nodes)
    }

    pub fn certify(&self, name: &str, scope: Scope) -> Result<Arc<Credentials>> {
        Ok(Arc::new(self.authority.issue(self.keys.path(), name, scope)?))
    }

    pub fn controller_dir(&self) -> PathBuf {
        self.config.controller_dir("controller")
    }

    pub fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.log())?;
        // So that it does not outlive a run that is killed.
        let mut musterd = Command::new("setpriv");
        musterd.args(["--pdeathsig", "KILL"]).arg(program("musterd")?);
        musterd.arg("controller").arg("--config").arg(self.folder.path().join("muster.toml")).stderr(log);
        self.controller = Some(musterd.spawn()?);
        Ok(())
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut controller) = self.controller.take() {
            controller.kill()?;
            controller.wait()?;
        }
        Ok(())
    }

    /// One of Slurm's commands, or `muster`.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(program("muster")?);
        command.arg0(name).current_dir(self.folder.path()).env("TZ", "UTC").env("MUSTER_TIMEOUT", "600");
        command.env(SOCKET_VARIABLE, self.controller_dir().join(SOCKET));
        Ok(command)
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join("controller.log")
    }

    fn process(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}", self.controller.as_ref().context("no controller runs")?.id()).into())
    }

    /// `VmRSS`, or its peak `VmHWM`.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.process()?.join("status"))?;
        let mut words = status.split_whitespace().skip_while(|word| word.strip_suffix(':') != Some(field));
        Ok(words.nth(1).context("the controller has ended")?.parse::<f64>()? / 1024.0)
    }

    /// Of all of the controller's threads, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(self.process()?.join("stat"))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(10 * ticks))
    }

    pub fn store_mib(&self) -> Result<f64> {
        fn blocks(path: &Path) -> u64 {
            let within = path.read_dir().into_iter().flatten().flatten().map(|entry| blocks(&entry.path()));
            path.metadata().map_or(0, |own| own.blocks()) + within.sum::<u64>()
        }
        Ok(blocks(&self.controller_dir().join("store")) as f64 / 2048.0)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.kill();
        let log = fs::read_to_string(self.log()).unwrap_or_default();
        log.lines().filter(|line| !line.contains(" INFO ")).take(20).for_each(|line| eprintln!("{line}"));
    }
}
