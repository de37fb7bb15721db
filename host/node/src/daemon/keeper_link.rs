//! Finding the node's keeper, or starting one.

use crate::error::{Doing, NodeError};
use crate::keeper::protocol::{FRAMING, FromKeeper, Kept, SOCKET};
use muster_wire::{FrameReader, FrameWriter, Stream, WireError, local, lock};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

const LOG: &str = "keeper.log";
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_STARTS: u32 = 3;

pub struct KeeperLink {
    pub id: u64,
    pub reader: FrameReader<Stream>,
    pub writer: FrameWriter<Stream>,
}

impl KeeperLink {
    /// Gives the link, and the runs that the keeper holds. With no program, it only waits for one.
    pub async fn attach(folder: &Path, program: Option<&Path>) -> Result<(Self, Vec<Kept>), NodeError> {
        let (began, mut starts, mut started) = (Instant::now(), 0, None::<JoinHandle<()>>);
        while began.elapsed() < PATIENCE {
            match Self::greet(folder).await {
                Ok(Some(attached)) => return Ok(attached),
                Err(error @ (WireError::Version { .. } | WireError::Decode(_))) => {
                    return Err(NodeError::Keeper(error));
                }
                Ok(None) | Err(_) => {}
            }
            let starting = started.as_ref().is_some_and(|keeper| !keeper.is_finished());
            if let Some(program) = program
                && !starting
                && lock::holder(&folder.join(lock::KEEPER))?.is_none()
            {
                if starts == MOST_STARTS {
                    break;
                }
                starts += 1;
                started = Some(start(folder, program).doing("start a keeper")?);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Err(NodeError::NoKeeper { log: folder.join(LOG) })
    }

    async fn greet(folder: &Path) -> Result<Option<(Self, Vec<Kept>)>, WireError> {
        let (read, write) = local::connect_async(&folder.join(SOCKET))?.split();
        let (mut reader, mut runs) = (FRAMING.reader(read), Vec::new());
        loop {
            match reader.read().await? {
                Some(FromKeeper::Kept(run)) => runs.push(run),
                Some(FromKeeper::Ready { id }) => {
                    return Ok(Some((Self { id, reader, writer: FRAMING.writer(write) }, runs)));
                }
                _ => return Ok(None),
            }
        }
    }
}

/// The task ends when the keeper does.
fn start(folder: &Path, program: &Path) -> std::io::Result<JoinHandle<()>> {
    let log = File::options().append(true).create(true).mode(0o600).open(folder.join(LOG))?;
    let mut command = tokio::process::Command::new(program);
    command.args(["keeper", "--dir"]).arg(folder).current_dir("/");
    let mut keeper = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?;
    Ok(tokio::spawn(async move { drop(keeper.wait().await) }))
}
