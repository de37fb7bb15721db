//! Who is calling on a local socket, and each user's share of the daemon's files and memory.

use crate::frame::MAX_WEIGHT;
use crate::{FrameReader, FrameWriter, Listener, Reply, Request, Stream, WireError};
use muster_model::{RefusalCode, User};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const NAME_LIFETIME: Duration = Duration::from_secs(60);
/// The pause after a failed accept, which mostly means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A client that is refused before it has written would see only a broken pipe.
const HEARING: Duration = Duration::from_millis(100);

const OPEN_FILES: u64 = 1 << 17;
/// For each user.
const MAX_CONNECTIONS: u64 = 10_000;

/// One connection of a user.
pub struct Visit {
    pub user: User,
    tab: Arc<Tab>,
}

/// Each of a user's connections holds it.
struct Tab {
    /// The bytes of requests that are being read, and of those being served. Any more wait.
    reading: Semaphore,
    serving: Arc<Semaphore>,
    /// Kept for a while, since a look-up may go to a directory server.
    name: tokio::sync::Mutex<Option<(String, Instant)>>,
}

struct Callers {
    tabs: Mutex<HashMap<u32, Arc<Tab>>>,
    max_connections: usize,
}

/// Runs `serve` in a task of its own for each connection.
pub async fn accept<F: Future<Output = Result<(), WireError>> + Send>(
    listener: Listener,
    serve: impl Fn(Stream, Visit) -> F + Send + Sync + 'static,
) {
    let max_connections = MAX_CONNECTIONS.min(allow_files() / 2) as usize;
    let shared = Arc::new((Callers { tabs: Mutex::default(), max_connections }, serve));
    loop {
        let shared = shared.clone();
        match listener.accept().await {
            Ok(mut stream) => drop(tokio::spawn(async move {
                match shared.0.admit(&mut stream).await? {
                    Some(visit) => shared.1(stream, visit).await,
                    None => Ok(()),
                }
            })),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// The usual soft limit is 1,024, and each `sbatch --wait` and `srun` takes a file. Gives the limit.
fn allow_files() -> u64 {
    let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return OPEN_FILES };
    let wanted = soft.max(OPEN_FILES.min(hard));
    setrlimit(RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted)
}

impl Callers {
    async fn admit(&self, stream: &mut Stream) -> Result<Option<Visit>, WireError> {
        let caller = stream.peer()?;
        let (uid, gid, tab) = (caller.uid(), caller.gid(), self.tab(caller.uid()));
        // The table holds one too.
        if Arc::strong_count(&tab) - 1 <= self.max_connections {
            return Ok(Some(Visit { user: User { uid, gid, name: tab.name(uid).await? }, tab }));
        }
        drop(tab);
        let _ = tokio::time::timeout(HEARING, stream.read_u8()).await;
        let detail = format!(
            "{} of your commands are connected to this host, which is the limit",
            self.max_connections
        );
        FrameWriter::new(stream)
            .send(&Reply::Refused(RefusalCode::Limit.because(detail)))
            .await
            .map(|()| None)
    }

    fn tab(&self, uid: u32) -> Arc<Tab> {
        let room = || Semaphore::new(MAX_WEIGHT);
        let new = || Arc::new(Tab { reading: room(), serving: room().into(), name: None.into() });
        self.tabs().entry(uid).or_insert_with(new).clone()
    }

    fn tabs(&self) -> MutexGuard<'_, HashMap<u32, Arc<Tab>>> {
        self.tabs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tab {
    /// A user who has no name goes by their number.
    async fn name(&self, uid: u32) -> io::Result<String> {
        let mut known = self.name.lock().await;
        if let Some((name, _)) = known.as_ref().filter(|(_, at)| at.elapsed() < NAME_LIFETIME) {
            return Ok(name.clone());
        }
        let entry = tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await??;
        let name = entry.map_or_else(|| uid.to_string(), |entry| entry.name);
        Ok(known.insert((name, Instant::now())).0.clone())
    }
}

impl Visit {
    /// The next request, which counts against the user until the permit is dropped. None if the
    /// client has left, or has been told that it makes no sense.
    pub async fn request(
        &self,
        requests: &mut FrameReader<impl AsyncRead + Unpin>,
        replies: &mut FrameWriter<impl AsyncWrite + Unpin>,
    ) -> Option<(Request, OwnedSemaphorePermit)> {
        let read = async {
            let Some(length) = requests.next_length().await? else { return Ok(None) };
            let _reading = self.tab.reading.acquire_many(length as u32).await;
            let Some(weight) = requests.next_weight().await? else { return Ok(None) };
            let permit = self.tab.serving.clone().acquire_many_owned(weight as u32).await.ok();
            Ok::<_, WireError>(requests.read().await?.zip(permit))
        };
        match read.await {
            Ok(request) => request,
            Err(error) => {
                let _ = replies.send(&Reply::Refused(RefusalCode::Invalid.because(error.to_string()))).await;
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kernel_names_the_caller_and_one_connection_too_many_is_refused_by_name() {
        let callers = Callers { tabs: Mutex::default(), max_connections: 2 };
        let connect = async || {
            let (client, daemon) = std::os::unix::net::UnixStream::pair().unwrap();
            let [client, mut daemon] = [client, daemon].map(|end| Stream::new(end).unwrap());
            (callers.admit(&mut daemon).await.unwrap(), client)
        };
        let (first, _second, (third, refused)) =
            (connect().await.0.unwrap(), connect().await, connect().await);
        let User { uid, gid, name } = &first.user;
        assert_eq!((*uid, *gid), (nix::unistd::geteuid().into(), nix::unistd::getegid().into()));
        assert!(!name.is_empty() && third.is_none());
        let Some(Reply::Refused(refusal)) = FrameReader::new(refused).read().await.unwrap() else { panic!() };
        assert!(refusal.detail.starts_with("2 of your commands"), "{refusal}");
        drop(first);
        assert!(connect().await.0.is_some());
    }
}
