//! The server's certificate, which is read again when it has been renewed.

use crate::WebError;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    /// The certificate and the key.
    files: (PathBuf, PathBuf),
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn unfit<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> WebError {
    move |cause| WebError::Tls { path: path.into(), cause: cause.to_string() }
}

fn modified((certificate, key): &(PathBuf, PathBuf)) -> [Option<SystemTime>; 2] {
    [certificate, key].map(|path| path.metadata().and_then(|file| file.modified()).ok())
}

impl Tls {
    pub fn load(files: (PathBuf, PathBuf)) -> Result<Self, WebError> {
        let (modified, (certificate, key)) = (modified(&files), &files);
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .map_err(unfit(certificate))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(unfit(key))?;
        let config = ServerConfig::builder_with_provider(muster_wire::provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(unfit(certificate))?;
        Ok(Self { files, modified, acceptor: Arc::new(config).into() })
    }

    /// While only one of the files is new they do not match, and the old pair stays.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.modified, now) != now {
            match Self::load(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                Err(error) => tracing::warn!(%error, "the old certificate stays in use"),
            }
        }
        self.acceptor.clone()
    }
}
