//! Certificates: who a host is, and for whom it may speak.
//!
//! The subject's common name is the host's name, and its organisational unit the scope.

use crate::WireError;
use bytes::Bytes;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

pub(crate) const AUTHORITY: &str = "ca.pem";
pub(crate) const CERTIFICATE: &str = "cert.pem";
pub(crate) const KEY: &str = "key.pem";
pub(crate) const PUBLIC: u32 = 0o644;
pub(crate) const PRIVATE: u32 = 0o600;

pub(crate) const LIFETIME: Duration = Duration::from_hours(365 * 24);
/// So a host can be off for eleven months, and still get in.
const RENEW_AFTER: Duration = Duration::from_hours(30 * 24);
/// How often a daemon looks whether its certificate is due.
pub const RENEWAL_CHECK: Duration = Duration::from_hours(1);

/// For whom a host may speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Scope {
    /// Nodes take orders from it.
    Controller,
    /// For the owners of the jobs that run on it.
    Compute,
    /// For any user who is no administrator.
    Login,
    /// For anyone.
    Admin,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Compute => "compute",
            Self::Login => "login",
            Self::Admin => "admin",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Controller, Self::Compute, Self::Login, Self::Admin]
            .into_iter()
            .find(|scope| scope.name() == name)
    }

    /// The scope as a DNS name, so that TLS itself refuses a server of another scope.
    pub(crate) fn server_name(self) -> String {
        format!("{self}.muster.invalid")
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a certificate says of its holder. A renewal changes none of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub scope: Scope,
    /// A DER `SubjectPublicKeyInfo`.
    pub key: Bytes,
}

impl Peer {
    /// With the time at which the certificate expires.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<(Self, SystemTime)> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.to_owned();
        let scope = Scope::named(parsed.subject().iter_organizational_unit().next()?.as_str().ok()?)?;
        let key = Bytes::copy_from_slice(parsed.public_key().raw);
        Some((Self { name, scope, key }, parsed.validity().not_after.to_datetime().into()))
    }
}

/// One host's certificate and key, and the authority that it trusts.
pub struct Credentials {
    pub(crate) authority: CertificateDer<'static>,
    pub(crate) key: PrivateKeyDer<'static>,
    pub(crate) shown: Arc<Shown>,
    holder: Peer,
    folder: PathBuf,
}

/// What each new connection is shown, so that a renewal needs no restart.
#[derive(Debug)]
pub(crate) struct Shown(RwLock<Arc<CertifiedKey>>);

impl Shown {
    pub fn now(&self) -> Arc<CertifiedKey> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Credentials {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`. A key that others can read is refused.
    pub fn load(folder: &Path) -> Result<Self, WireError> {
        let [authority, certificate, key] = [AUTHORITY, CERTIFICATE, KEY].map(|name| folder.join(name));
        let own = CertificateDer::from_pem_file(&certificate).map_err(unfit(&certificate))?;
        let (holder, _) = Peer::of(&own).ok_or(WireError::Anonymous).map_err(unfit(&certificate))?;
        let authority = CertificateDer::from_pem_file(&authority).map_err(unfit(&authority))?;
        let secret = PrivateKeyDer::from_pem_slice(read_private(&key)?.as_bytes()).map_err(unfit(&key))?;
        // The authority's goes along for a host that is joining, which has only its digest.
        let shown = CertifiedKey::from_der(vec![own, authority.clone()], secret.clone_key(), &provider());
        let shown = Arc::new(Shown(Arc::new(shown.map_err(unfit(&key))?).into()));
        Ok(Self { authority, key: secret, shown, holder, folder: folder.into() })
    }

    pub fn are_in(folder: &Path) -> bool {
        folder.join(CERTIFICATE).exists()
    }

    pub fn holder(&self) -> &Peer {
        &self.holder
    }

    pub fn expiry(&self) -> SystemTime {
        Peer::of(&self.shown.now().cert[0]).map_or(SystemTime::UNIX_EPOCH, |(_, expiry)| expiry)
    }

    pub fn are_due(&self) -> bool {
        self.expiry() < SystemTime::now() + LIFETIME - RENEW_AFTER
    }

    /// Takes a later certificate for the same holder. It is in use even if it cannot be written.
    pub fn renew(&self, pem: &str) -> Result<(), WireError> {
        let path = self.folder.join(CERTIFICATE);
        let own = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unfit(&path))?;
        if Peer::of(&own).is_none_or(|(holder, _)| holder != self.holder) {
            return Err(unfit(&path)("its renewal is for another host"));
        }
        let shown = CertifiedKey::new(vec![own, self.authority.clone()], self.shown.now().key.clone());
        *self.shown.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(shown);
        write_all(&self.folder, &[(CERTIFICATE, pem, PUBLIC)])
    }
}

/// Not rcgen's default of P-384, for which ring has no fast code.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

// rustls deprecates ring for its lack of post-quantum key exchange; ring builds far more simply.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Between hosts. Given a choice, rustls's server takes P-384, whatever the order.
pub(crate) fn cluster_provider() -> Arc<CryptoProvider> {
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    Arc::new(CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(provider()) })
}

pub(crate) fn unfit<E: fmt::Display>(path: &Path) -> impl Fn(E) -> WireError {
    move |cause| WireError::Credential { path: path.to_owned(), cause: cause.to_string() }
}

pub(crate) fn read_private(path: &Path) -> Result<String, WireError> {
    let file = File::open(path).map_err(unfit(path))?;
    if file.metadata().map_err(unfit(path))?.permissions().mode() & 0o077 != 0 {
        return Err(unfit(path)("other users have access to this key; run chmod 600 on it"));
    }
    io::read_to_string(file).map_err(unfit(path))
}

/// Each file is whole on disk before it has its name, so a power cut leaves none half written.
pub(crate) fn write_all(folder: &Path, files: &[(&str, &str, u32)]) -> Result<(), WireError> {
    let write = || {
        fs::create_dir_all(folder)?;
        for &(name, text, mode) in files {
            let fresh = folder.join(format!("{name}.new"));
            let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&fresh)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(fresh, folder.join(name))?;
        }
        File::open(folder)?.sync_all()
    };
    write().map_err(unfit(folder))
}
