//! Certificates: who a host is, and for whom it may speak.
//!
//! The subject's common name is the host's name, and its organisational unit the scope.

use crate::WireError;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

const AUTHORITY: &str = "ca.pem";
const AUTHORITY_KEY: &str = "ca-key.pem";
const CERTIFICATE: &str = "cert.pem";
const KEY: &str = "key.pem";
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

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
    const ALL: [Self; 4] = [Self::Controller, Self::Compute, Self::Login, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Compute => "compute",
            Self::Login => "login",
            Self::Admin => "admin",
        }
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

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub scope: Scope,
}

impl Peer {
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.to_owned();
        let unit = parsed.subject().iter_organizational_unit().next()?.as_str().ok()?;
        Some(Self { name, scope: Scope::ALL.into_iter().find(|scope| scope.name() == unit)? })
    }
}

/// One host's certificate and key, and the authority that it trusts.
pub struct Credentials {
    pub(crate) authority: CertificateDer<'static>,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) key: PrivateKeyDer<'static>,
    holder: Peer,
}

impl Credentials {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`. A key that others can read is refused.
    pub fn load(folder: &Path) -> Result<Self, WireError> {
        let (authority, certificate) = (folder.join(AUTHORITY), folder.join(CERTIFICATE));
        let key = folder.join(KEY);
        let own = CertificateDer::from_pem_file(&certificate).map_err(unfit(&certificate))?;
        Ok(Self {
            holder: Peer::of(&own).ok_or(WireError::Anonymous).map_err(unfit(&certificate))?,
            certificate: own,
            authority: CertificateDer::from_pem_file(&authority).map_err(unfit(&authority))?,
            key: PrivateKeyDer::from_pem_slice(read_private(&key)?.as_bytes()).map_err(unfit(&key))?,
        })
    }

    pub fn holder(&self) -> &Peer {
        &self.holder
    }
}

/// A cluster's certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

impl Authority {
    /// Makes a new authority, and keeps it in `folder` as `ca.pem` and `ca-key.pem`.
    pub fn create(folder: &Path, cluster: &str) -> Result<Self, WireError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, format!("Muster cluster {cluster}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let pem = params.self_signed(&key)?.pem();
        write_all(folder, &[(AUTHORITY_KEY, &key.serialize_pem(), PRIVATE), (AUTHORITY, &pem, PUBLIC)])?;
        Ok(Self { issuer: Issuer::new(params, key), pem })
    }

    pub fn load(folder: &Path) -> Result<Self, WireError> {
        let (certificate, key) = (folder.join(AUTHORITY), folder.join(AUTHORITY_KEY));
        let pem = fs::read_to_string(&certificate).map_err(unfit(&certificate))?;
        let key = KeyPair::from_pem(&read_private(&key)?).map_err(unfit(&key))?;
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&pem, key).map_err(unfit(&certificate))?, pem })
    }

    /// Writes a host's credentials into `folder`, in place of any that are there.
    pub fn issue(&self, folder: &Path, name: &str, scope: Scope) -> Result<Credentials, WireError> {
        let mut params = CertificateParams::new([scope.server_name()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, scope.name());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let pem = params.signed_by(&key, &self.issuer)?.pem();
        let key = key.serialize_pem();
        write_all(
            folder,
            &[(AUTHORITY, &self.pem, PUBLIC), (KEY, &key, PRIVATE), (CERTIFICATE, &pem, PUBLIC)],
        )?;
        Credentials::load(folder)
    }
}

fn unfit<E: fmt::Display>(path: &Path) -> impl Fn(E) -> WireError {
    move |cause| WireError::Credential { path: path.to_owned(), cause: cause.to_string() }
}

fn read_private(path: &Path) -> Result<String, WireError> {
    let file = File::open(path).map_err(unfit(path))?;
    if file.metadata().map_err(unfit(path))?.permissions().mode() & 0o077 != 0 {
        return Err(unfit(path)("other users have access to this key; run chmod 600 on it"));
    }
    io::read_to_string(file).map_err(unfit(path))
}

/// Each file is whole on disk before it has its name, so a power cut leaves none half written.
fn write_all(folder: &Path, files: &[(&str, &str, u32)]) -> Result<(), WireError> {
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
