//! The node's end of the relay, for steps whose `srun` runs here.

use muster_wire::relay::{self, Relay};
use muster_wire::{Credentials, FrameReader, Opening, WireError, quic};
use quinn::{Endpoint, Incoming};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub struct Listener {
    pub relay: Arc<Relay>,
    pub credentials: Arc<Credentials>,
    pub controller: String,
    /// Without it, the address from which the controller is reached. Port 0 is any.
    pub advertise: Option<SocketAddr>,
    /// Holds the last port, at which the steps that are running will look for this node again.
    pub port_file: PathBuf,
}

impl Listener {
    pub async fn serve(self) {
        let mut last_cause = String::new();
        let endpoint = loop {
            match self.bind().await {
                Ok(endpoint) => break endpoint,
                Err(error) if error.to_string() == last_cause => {}
                Err(error) => {
                    tracing::error!("srun cannot be used on this host yet: {error}");
                    last_cause = error.to_string();
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(serve_host(incoming));
        }
    }

    async fn bind(&self) -> Result<Endpoint, WireError> {
        let wanted = match self.advertise {
            Some(address) => address,
            None => (self.own_address().await?, 0).into(),
        };
        let last_port = std::fs::read_to_string(&self.port_file).ok().and_then(|port| port.parse().ok());
        let as_before =
            last_port.filter(|_| wanted.port() == 0).map(|port| SocketAddr::new(wanted.ip(), port));
        let endpoint = match as_before.map(|address| quic::listen(address, &self.credentials)) {
            Some(Ok(endpoint)) => endpoint,
            _ => quic::listen(wanted, &self.credentials)?,
        };
        let address = endpoint.local_addr()?;
        std::fs::write(&self.port_file, address.port().to_string())?;
        self.relay.advertise(address.to_string());
        Ok(endpoint)
    }

    /// Connecting a datagram socket sends nothing, and has the kernel choose the route.
    async fn own_address(&self) -> io::Result<IpAddr> {
        let own = |controller| {
            let socket = UdpSocket::bind(quic::source_for(controller))?;
            socket.connect(controller).and_then(|()| socket.local_addr())
        };
        let found =
            tokio::net::lookup_host(&self.controller).await?.find_map(|controller| own(controller).ok());
        found
            .map(|address| address.ip())
            .ok_or_else(|| io::Error::other("there is no route to the controller"))
    }
}

async fn serve_host(incoming: Incoming) -> Result<(), WireError> {
    let connection = incoming.await?;
    let serve = async |writer, mut reader: FrameReader<_>| match reader.read().await? {
        Some(Opening::Relay { place, uid }) => relay::receive(place, uid, reader, writer).await,
        _ => Ok(()),
    };
    Err(quic::serve_streams(&connection, serve).await)
}
