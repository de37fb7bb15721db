//! QUIC between hosts, with a certificate on both sides.

use crate::credentials::{Shown, cluster_provider};
use crate::{Credentials, FrameReader, FrameWriter, Pace, Peer, Scope, WireError};
use nix::sys::socket::{setsockopt, sockopt};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    Connection, Endpoint, EndpointConfig, RecvStream, SendStream, TokioRuntime, TransportConfig, VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::CertificateDer;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

const IDLE_TIMEOUT_MS: u32 = 15_000;
/// The usual 208 KiB overflow when thousands of nodes speak at once.
const SOCKET_BYTES: usize = 4 << 20;
/// All that a peer may have unread, until it is known to have a certificate.
const FIRST_WINDOW: u32 = 64 << 10;
const FIRST_STREAMS: u32 = 16;
/// Each forwarded request takes a stream, and `sbatch --wait` keeps its own until the job ends.
const MAX_STREAMS: u32 = 1 << 17;

impl ResolvesServerCert for Shown {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.now())
    }
}

/// Serves hosts whose certificates come from the same authority. A controller also hears hosts that
/// have none, so that they can join. It needs a tokio runtime.
pub fn listen(address: SocketAddr, credentials: &Credentials) -> Result<Endpoint, WireError> {
    listen_on(bind(address)?, credentials, Pace::default())
}

/// The same on a socket that is bound already, for as many hosts as keep this pace.
pub fn listen_on(socket: UdpSocket, credentials: &Credentials, pace: Pace) -> Result<Endpoint, WireError> {
    // The kernel grants no more than net.core.rmem_max.
    setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BYTES).map_err(io::Error::from)?;
    let mut verifier =
        WebPkiClientVerifier::builder_with_provider(roots(&credentials.authority)?, cluster_provider());
    if credentials.holder().scope == Scope::Controller {
        verifier = verifier.allow_unauthenticated();
    }
    let mut tls = rustls::ServerConfig::builder_with_provider(cluster_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(tls_error)?
        .with_client_cert_verifier(verifier.build().map_err(tls_error)?)
        .with_cert_resolver(credentials.shown.clone());
    // A resumed session would outlast its certificate.
    tls.send_tls13_tickets = 0;
    tls.alpn_protocols = protocols();
    let mut server =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(tls_error)?));
    let mut transport = transport(pace);
    transport.max_concurrent_bidi_streams(FIRST_STREAMS.into()).receive_window(FIRST_WINDOW.into());
    // It saves system calls, but every connection then keeps a buffer of ten packets.
    transport.enable_segmentation_offload(pace == Pace::default());
    server.transport_config(Arc::new(transport));
    Ok(Endpoint::new(lasting_config(credentials), Some(server), socket, Arc::new(TokioRuntime))?)
}

/// Runs `serve` in a task of its own for each stream that a trusted peer opens, until the connection ends.
pub async fn serve_streams<F: Future<Output = Result<(), WireError>> + Send + 'static>(
    connection: &Connection,
    serve: impl Fn(FrameWriter<SendStream>, FrameReader<RecvStream>) -> F,
) -> WireError {
    // Each stream has a window of its own.
    connection.set_receive_window(VarInt::from_u64(1 << 50).unwrap_or(VarInt::MAX));
    let (open, mut allowed) = (Arc::new(()), FIRST_STREAMS);
    loop {
        let served = match connection.accept_bi().await {
            Ok((send, receive)) => serve(FrameWriter::new(send), FrameReader::new(receive)),
            Err(error) => return error.into(),
        };
        let counted = open.clone();
        tokio::spawn(async move { drop((served.await, counted)) });
        // quinn keeps memory for every stream that is allowed, so the allowance follows the need.
        if 2 * Arc::strong_count(&open) > allowed as usize && allowed < MAX_STREAMS {
            allowed *= 2;
            connection.set_max_concurrent_bi_streams(allowed.into());
        }
    }
}

/// Connects to `HOST:PORT`, trying each address that the name has, and only if the host has this scope.
pub async fn dial(address: &str, scope: Scope, credentials: &Credentials) -> Result<Connection, WireError> {
    dial_at(Pace::default(), address, scope, credentials).await
}

pub(crate) async fn dial_at(
    pace: Pace,
    address: &str,
    scope: Scope,
    credentials: &Credentials,
) -> Result<Connection, WireError> {
    let tls = client_tls()?
        .with_root_certificates(roots(&credentials.authority)?)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(credentials.shown.now())));
    dial_with(pace, address, scope, tls).await
}

pub(crate) async fn dial_as_newcomer(
    address: &str,
    verifier: Arc<dyn ServerCertVerifier>,
) -> Result<Connection, WireError> {
    let tls = client_tls()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    dial_with(Pace::default(), address, Scope::Controller, tls).await
}

fn client_tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, WireError> {
    let builder = ClientConfig::builder_with_provider(cluster_provider());
    builder.with_protocol_versions(&[&rustls::version::TLS13]).map_err(tls_error)
}

async fn dial_with(
    pace: Pace,
    address: &str,
    scope: Scope,
    mut tls: ClientConfig,
) -> Result<Connection, WireError> {
    tls.alpn_protocols = protocols();
    let mut client = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(tls_error)?));
    let mut transport = transport(pace);
    transport.keep_alive_interval(Some(pace.keep_alive()));
    client.transport_config(Arc::new(transport));
    let mut failure = WireError::Io(io::Error::other("the name has no address"));
    for address in tokio::net::lookup_host(address).await? {
        failure =
            match tokio::time::timeout(pace.dial_patience(), connect(address, scope, client.clone())).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error,
                Err(_) => io::Error::other("it does not answer").into(),
            };
    }
    Err(failure)
}

/// Starts an exchange on a stream of its own. Dropping the two halves calls it off.
pub async fn open(
    connection: &Connection,
    opening: &impl serde::Serialize,
) -> Result<(FrameWriter<SendStream>, FrameReader<RecvStream>), WireError> {
    let (write, read) = connection.open_bi().await?;
    let mut writer = FrameWriter::new(write);
    writer.send(opening).await?;
    Ok((writer, FrameReader::new(read)))
}

/// What to bind in order to reach an address. Loopback traffic stays on loopback.
pub fn source_for(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        ip if ip.is_loopback() => (ip, 0).into(),
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

async fn connect(
    address: SocketAddr,
    scope: Scope,
    client: quinn::ClientConfig,
) -> Result<Connection, WireError> {
    // The connection keeps its endpoint alive.
    let endpoint =
        Endpoint::new(EndpointConfig::default(), None, bind(source_for(address))?, Arc::new(TokioRuntime))?;
    Ok(endpoint.connect_with(client, address, &scope.server_name())?.await?)
}

/// Who is at the other end, as their certificate says.
pub fn peer(connection: &Connection) -> Result<Peer, WireError> {
    let chain = connection.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer>>().ok());
    chain.and_then(|chain| Some(Peer::of(chain.first()?)?.0)).ok_or(WireError::Anonymous)
}

/// Keys drawn from the host's own, so that after a restart it can still reset its old connections.
fn lasting_config(credentials: &Credentials) -> EndpointConfig {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, credentials.key.secret_der());
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, b"stateless reset").as_ref());
    let id_key = hmac::sign(&secret, b"connection ids");
    let id_key = id_key.as_ref().iter().take(8).fold(0, |key, &byte| key << 8 | u64::from(byte));
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    // Every node needs one at once. A reset is smaller than the packet it answers, so it amplifies nothing.
    config.min_reset_interval(Duration::ZERO);
    config
}

fn transport(pace: Pace) -> TransportConfig {
    let mut transport = TransportConfig::default();
    // A launch is a few packets, and their acknowledgement can go with the reply.
    let mut acks = quinn::AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(3u32.into());
    transport
        .ack_frequency_config(Some(acks))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .initial_rtt(pace.first_round_trip())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    transport
}

pub fn bind(address: SocketAddr) -> Result<UdpSocket, WireError> {
    UdpSocket::bind(address).map_err(|cause| WireError::Bind { address, cause })
}

/// With no version, since TLS could not say which two differ. Each frame has it.
fn protocols() -> Vec<Vec<u8>> {
    vec![b"muster".into()]
}

pub(crate) fn roots(authority: &CertificateDer<'_>) -> Result<Arc<RootCertStore>, WireError> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone()).map_err(tls_error)?;
    Ok(Arc::new(roots))
}

fn tls_error(error: impl std::fmt::Display) -> WireError {
    WireError::Tls(error.to_string())
}
