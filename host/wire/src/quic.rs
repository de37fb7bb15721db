//! QUIC between hosts, with a certificate on both sides.

use crate::{Credentials, FrameReader, FrameWriter, Peer, Scope, WireError};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    Connection, Endpoint, EndpointConfig, RecvStream, SendStream, TokioRuntime, TransportConfig, VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

/// A restarted controller answers the next of these with a reset, which is how a node learns of it.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// QUIC waits ever longer between tries, so a fresh start finds a host that has come back sooner.
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT_MS: u32 = 15_000;
/// quinn's default suits the internet, and would wait a second to repeat a lost handshake.
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(20);
/// Each forwarded request takes a stream, and `sbatch --wait` keeps its own until the job ends.
const MAX_STREAMS: u32 = 4096;

/// Serves hosts whose certificates come from the same authority. It needs a tokio runtime.
pub fn listen(address: SocketAddr, credentials: &Credentials) -> Result<Endpoint, WireError> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(credentials)?, provider());
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(tls_error)?
        .with_client_cert_verifier(verifier.build().map_err(tls_error)?)
        .with_single_cert(vec![credentials.certificate.clone()], credentials.key.clone_key())
        .map_err(tls_error)?;
    tls.alpn_protocols = protocols();
    let mut server =
        quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(tls_error)?));
    let mut transport = transport();
    transport.max_concurrent_bidi_streams(MAX_STREAMS.into());
    server.transport_config(Arc::new(transport));
    Ok(Endpoint::new(lasting_config(credentials), Some(server), bind(address)?, Arc::new(TokioRuntime))?)
}

/// Connects to `HOST:PORT`, trying each address that the name has, and only if the host has this scope.
pub async fn dial(address: &str, scope: Scope, credentials: &Credentials) -> Result<Connection, WireError> {
    let mut failure = WireError::Io(io::Error::other("the name has no address"));
    for address in tokio::net::lookup_host(address).await? {
        failure = match tokio::time::timeout(DIAL_PATIENCE, connect(address, scope, credentials)).await {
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
    credentials: &Credentials,
) -> Result<Connection, WireError> {
    let mut tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(tls_error)?
        .with_root_certificates(roots(credentials)?)
        .with_client_auth_cert(vec![credentials.certificate.clone()], credentials.key.clone_key())
        .map_err(tls_error)?;
    tls.alpn_protocols = protocols();
    let mut client = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(tls_error)?));
    let mut transport = transport();
    transport.keep_alive_interval(Some(KEEP_ALIVE));
    client.transport_config(Arc::new(transport));

    // The connection keeps its endpoint alive.
    let endpoint =
        Endpoint::new(EndpointConfig::default(), None, bind(source_for(address))?, Arc::new(TokioRuntime))?;
    Ok(endpoint.connect_with(client, address, &scope.server_name())?.await?)
}

/// Who is at the other end, as their certificate says.
pub fn peer(connection: &Connection) -> Result<Peer, WireError> {
    let chain = connection.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer>>().ok());
    chain.and_then(|chain| Peer::of(chain.first()?)).ok_or(WireError::Anonymous)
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

fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .initial_rtt(INITIAL_ROUND_TRIP)
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    transport
}

fn bind(address: SocketAddr) -> Result<UdpSocket, WireError> {
    UdpSocket::bind(address).map_err(|cause| WireError::Bind { address, cause })
}

/// With no version, since TLS could not say which two differ. Each frame has it.
fn protocols() -> Vec<Vec<u8>> {
    vec![b"muster".into()]
}

// rustls deprecates ring for its lack of post-quantum key exchange; ring builds far more simply.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(credentials: &Credentials) -> Result<Arc<RootCertStore>, WireError> {
    let mut roots = RootCertStore::empty();
    roots.add(credentials.authority.clone()).map_err(tls_error)?;
    Ok(Arc::new(roots))
}

fn tls_error(error: impl std::fmt::Display) -> WireError {
    WireError::Tls(error.to_string())
}
