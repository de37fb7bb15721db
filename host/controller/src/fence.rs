//! Runs the site's command that makes sure that nothing runs on a silent node.

use crate::driver::Handle;
use muster_model::Timestamp;
use std::collections::HashSet;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const TIME_LIMIT: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_secs(30);
const MAX_AT_ONCE: usize = 16;

pub async fn fence_silent_nodes(core: Handle) {
    let (mut attempts, mut under_way) = (JoinSet::new(), HashSet::new());
    let turns = Arc::new(Semaphore::new(MAX_AT_ONCE));
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        while let Some(Ok(silence)) = attempts.try_join_next() {
            under_way.remove(&silence);
        }
        let Ok((_, silences)) = overdue(&core).await else { return };
        for silence in silences.into_iter().filter(|silence| under_way.insert(silence.clone())) {
            attempts.spawn(attempt(core.clone(), turns.clone(), silence));
        }
    }
}

/// A node, and since when it has been silent.
type Silence = (String, Timestamp);

/// The command, and whom it is due for.
async fn overdue(core: &Handle) -> Result<(Vec<String>, Vec<Silence>), muster_model::Refusal> {
    core.ask(|driver| {
        let command = driver.core.config().settings.fence_command.clone();
        let silences = if command.is_empty() { Vec::new() } else { driver.core.nodes_to_fence() };
        (command, silences)
    })
    .await
}

async fn attempt(core: Handle, turns: Arc<Semaphore>, silence: Silence) -> Silence {
    let turn = turns.acquire().await;
    // It may have come back while others were being fenced.
    let still_due = overdue(&core).await.ok().filter(|(_, silences)| silences.contains(&silence));
    let Some((command, _)) = still_due else { return silence };
    let (node, since) = silence.clone();
    match run(&command, &node).await {
        Ok(()) => {
            tracing::warn!("{node} has been fenced");
            core.tell(move |driver| driver.core.fenced(&node, since));
        }
        Err(error) => tracing::error!("cannot fence {node}: {error}"),
    }
    drop(turn);
    tokio::time::sleep(RETRY_PAUSE).await;
    silence
}

async fn run(words: &[String], node: &str) -> io::Result<()> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).arg(node).stdin(Stdio::null()).kill_on_drop(true);
    let status = tokio::time::timeout(TIME_LIMIT, command.status()).await??;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("{program} ended with {status}")))
}
