//! Raft's calls over QUIC. Each has a stream, on which a value goes as pieces, and an empty one ends it.

use crate::types::{Applied, LogId, Member, Snapshot, Types, Vote};
use crate::{Identity, Replica, ReplicaError, machine, raft_error};
use bytes::Bytes;
use muster_store::{FORMAT, Store};
use muster_wire::{FrameReader, FrameWriter, Opening, Pieces, Scope, WireError, quic};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, VoteRequest,
    VoteResponse,
};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const PIECE_BYTES: usize = 1 << 20;
/// For each piece of a call, and for its answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// QUIC tries ever less often, and a member that has come back has to be found before the next election.
const DIAL_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    /// The store's dump follows.
    Install(Vote, Applied),
}

/// [`AppendResult`], which openraft leaves to the transport to encode.
#[derive(Serialize, Deserialize)]
enum Appended {
    UpTo(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl Appended {
    fn of(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }

    fn result(self) -> AppendResult<Types> {
        match self {
            Self::UpTo(last) => Ok(last),
            Self::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// Who the caller takes the other to be. None only asks for its [`Standing`].
#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    to: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub name: String,
    pub id: u64,
    pub origin: Option<u64>,
    pub is_in_use: bool,
}

#[derive(Clone)]
pub struct Network {
    pub own: Arc<Identity>,
    pool: Arc<Mutex<HashMap<String, Connection>>>,
    /// One store is taken in at a time.
    installing: Arc<tokio::sync::Mutex<()>>,
}

pub struct Line {
    network: Network,
    id: u64,
    address: String,
}

struct Exchange(FrameWriter<SendStream>, FrameReader<RecvStream>);

async fn in_time<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, WireError>>,
) -> Result<T, ReplicaError> {
    Ok(timeout(patience, work).await.map_err(io::Error::from)??)
}

impl Exchange {
    async fn send(&mut self, value: &impl Serialize) -> Result<(), ReplicaError> {
        let bytes = Bytes::from(rmp_serde::to_vec_named(value).map_err(io::Error::other)?);
        for piece in bytes.chunks(PIECE_BYTES) {
            if self.0.pending() > PIECE_BYTES {
                in_time(PATIENCE, self.0.flush()).await?;
            }
            self.0.push(&bytes.slice_ref(piece))?;
        }
        in_time(PATIENCE, self.0.send(&Bytes::new())).await
    }

    async fn receive_into(&mut self, out: &mut impl Write, patience: Duration) -> Result<(), ReplicaError> {
        loop {
            match in_time(patience, self.1.read::<Bytes>()).await?.ok_or(WireError::Truncated)? {
                piece if piece.is_empty() => return Ok(()),
                piece => out.write_all(&piece)?,
            }
        }
    }

    async fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T, ReplicaError> {
        let mut bytes = Vec::new();
        self.receive_into(&mut bytes, patience).await?;
        Ok(rmp_serde::from_slice(&bytes).map_err(WireError::from)?)
    }

    async fn answer<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T, ReplicaError> {
        self.receive::<Result<T, String>>(patience).await?.map_err(ReplicaError::Refused)
    }
}

impl Network {
    pub fn new(own: Arc<Identity>) -> Self {
        Self { own, pool: Arc::default(), installing: Arc::default() }
    }

    /// The other members that answer, by name.
    pub async fn survey(&self, members: &BTreeMap<String, String>) -> BTreeMap<String, Standing> {
        let mut asked = tokio::task::JoinSet::new();
        for (name, address) in members.clone().into_iter().filter(|(name, _)| *name != self.own.member.name) {
            let network = self.clone();
            asked.spawn(async move {
                let ask = async |mut exchange: Exchange| exchange.answer::<Standing>(PATIENCE).await;
                match network.exchange(&address, None, ask).await {
                    Ok(standing) if standing.name == name => return Some((name, standing)),
                    Ok(standing) => tracing::error!("{address} is {}, and should be {name}", standing.name),
                    Err(error @ ReplicaError::Refused(_)) => {
                        tracing::error!("{name} refuses this controller: {error}")
                    }
                    Err(_) => {}
                }
                None
            });
        }
        asked.join_all().await.into_iter().flatten().collect()
    }

    /// A connection that has failed once is not used again.
    async fn exchange<T>(
        &self,
        address: &str,
        to: Option<u64>,
        work: impl AsyncFnOnce(Exchange) -> Result<T, ReplicaError>,
    ) -> Result<T, ReplicaError> {
        let pooled =
            self.pool.lock().get(address).filter(|connection| connection.close_reason().is_none()).cloned();
        let connection = match pooled {
            Some(connection) => connection,
            None => {
                let fresh =
                    in_time(DIAL_PATIENCE, quic::dial(address, Scope::Controller, &self.own.credentials))
                        .await?;
                self.pool.lock().insert(address.into(), fresh.clone());
                fresh
            }
        };
        let envelope = Envelope { format: FORMAT, to: to.zip(*self.own.origin.lock()) };
        let outcome = async {
            let (send, receive) = in_time(PATIENCE, async { Ok(connection.open_bi().await?) }).await?;
            let mut writer = FrameWriter::new(send);
            writer.push(&Opening::Replication)?;
            writer.push(&envelope)?;
            if envelope.to.is_none() {
                in_time(PATIENCE, writer.flush()).await?;
            }
            work(Exchange(writer, FrameReader::new(receive))).await
        };
        let outcome = outcome.await;
        if outcome.as_ref().is_err_and(|error| !matches!(error, ReplicaError::Refused(_))) {
            self.pool.lock().retain(|_, pooled| pooled.stable_id() != connection.stable_id());
        }
        outcome
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, id: u64, member: &Member) -> Line {
        Line { network: self.clone(), id, address: member.address.clone() }
    }
}

impl Line {
    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RPCError<Types>> {
        let work = async move |mut exchange: Exchange| {
            exchange.send(&call).await?;
            exchange.answer(PATIENCE).await
        };
        self.network
            .exchange(&self.address, Some(self.id), work)
            .await
            .map_err(|error| Unreachable::new(&error).into())
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.call(Call::Append(request)).await.map(Appended::result)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let store = self.network.own.store.clone();
        let work = async move |mut exchange: Exchange| {
            exchange.send(&Call::Install(vote, snapshot.meta)).await?;
            let mut pieces = Pieces::of(move |out| store.dump(out));
            while let Some(piece) = pieces.next().await? {
                in_time(10 * PATIENCE, exchange.0.send(&piece)).await?;
            }
            in_time(10 * PATIENCE, exchange.0.send(&Bytes::new())).await?;
            // It takes as long as the store is large, and the connection notices a member that dies.
            exchange.answer(Duration::MAX).await
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.network.exchange(&self.address, Some(self.id), work) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}

impl Replica {
    /// Serves [`Opening::Replication`] from a host whose certificate is a controller's.
    pub async fn serve(
        &self,
        writer: FrameWriter<SendStream>,
        mut reader: FrameReader<RecvStream>,
    ) -> Result<(), ReplicaError> {
        let Envelope { format, to } = reader.read().await?.ok_or(WireError::Truncated)?;
        let (own, mut exchange) = (&self.network.own, Exchange(writer, reader));
        let name = &own.member.name;
        let refusal = match to {
            _ if format > FORMAT => {
                format!("the caller's store has format {format}, and {name} reads only up to {FORMAT}")
            }
            None => {
                let origin = *own.origin.lock();
                let standing =
                    Standing { name: name.clone(), id: own.id, origin, is_in_use: own.store.is_in_use() };
                return exchange.send(&Ok::<_, ()>(standing)).await;
            }
            Some((id, _)) if id != own.id => format!("{name} has another store than it had"),
            Some((_, origin)) if !own.adopt(origin)? => {
                format!("{name} belongs to another group of controllers")
            }
            Some(_) => return self.answer(exchange).await,
        };
        exchange.send(&Err::<(), _>(refusal)).await
    }

    async fn answer(&self, mut exchange: Exchange) -> Result<(), ReplicaError> {
        fn worded<T>(outcome: Result<T, impl std::fmt::Display>) -> Result<T, String> {
            outcome.map_err(|error| error.to_string())
        }
        match exchange.receive(PATIENCE).await? {
            Call::Append(request) => {
                exchange.send(&worded(self.raft.append_entries(request).await.map(Appended::of))).await
            }
            Call::Vote(request) => exchange.send(&worded(self.raft.vote(request).await)).await,
            Call::PreVote(request) => exchange.send(&worded(self.raft.pre_vote(request).await)).await,
            Call::Install(vote, meta) => {
                let (own, _alone) = (self.network.own.clone(), self.network.installing.lock().await);
                let mut file = tempfile::NamedTempFile::new_in(&own.folder)?;
                exchange.receive_into(&mut file, 10 * PATIENCE).await?;
                let keep = move || {
                    file.rewind()?;
                    Store::read_dump(io::BufReader::new(&file), |_| Ok(()))?;
                    file.persist(machine::incoming(&own)).map_err(io::Error::from)?.sync_all()?;
                    Ok::<_, ReplicaError>(std::fs::File::open(&own.folder)?.sync_all()?)
                };
                tokio::task::spawn_blocking(keep).await.map_err(raft_error)??;
                exchange
                    .send(&worded(
                        self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot: () }).await,
                    ))
                    .await
            }
        }
    }
}
