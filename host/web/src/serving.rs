//! Connections, and the limits on them.

use crate::tls::Tls;
use crate::{Controller, routes};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// More wait their turn, so that the controller keeps file descriptors for its own work.
const MAX_CONNECTIONS: usize = 256;
/// For a handshake or a request's headers, and so also between requests.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub fn start(listener: std::net::TcpListener, tls: Option<Tls>, controller: Controller) -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = move || runtime.block_on(accept(listener, tls, Arc::new(controller)));
    std::thread::Builder::new().name("web".into()).spawn(serve).map(drop)
}

async fn accept(listener: TcpListener, mut tls: Option<Tls>, controller: Arc<Controller>) {
    let (room, mut router) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), None);
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) =
            listener.accept().await.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Only now, so that a controller which nobody calls does not even page this code in.
        let router = router.get_or_insert_with(|| routes::router(controller.clone())).clone();
        let acceptor = tls.as_mut().map(Tls::acceptor);
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            match acceptor {
                None => serve(stream, router).await,
                Some(acceptor) => match timeout(PATIENCE, acceptor.accept(stream))
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
                {
                    Ok(stream) => serve(stream, router).await,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                },
            }
            drop(place);
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEADER_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await {
        tracing::debug!(%error, "an HTTP connection ended");
    }
}
