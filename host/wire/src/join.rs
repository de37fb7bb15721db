//! How a new host gets its certificate. The token proves each side to the other.

use crate::credentials::*;
use crate::{Reply, Request, WireError, quic};
use bytes::Bytes;
use muster_model::{Digest, Timestamp};
use rcgen::{KeyPair, PublicKeyData};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, str::FromStr};

/// A new key waits here until it is certified, so that a second try comes from the same host.
const NEXT_KEY: &str = "key-next.pem";

/// Written as its fields, with dots between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub scope: Scope,
    pub made: Timestamp,
    /// How long it lasts.
    pub(crate) seconds: u32,
    /// How the digest of the authority's certificate begins.
    authority: [u8; 16],
    pub(crate) seal: [u8; 32],
}

impl Token {
    pub(crate) fn unsealed(scope: Scope, made: Timestamp, seconds: u32, authority: Digest) -> Self {
        Self { scope, made, seconds, authority: std::array::from_fn(|at| authority.0[at]), seal: [0; 32] }
    }

    /// Also if the folder trusts no authority yet.
    pub fn fits_authority_in(&self, folder: &Path) -> bool {
        let trusted = CertificateDer::from_pem_file(folder.join(AUTHORITY)).ok();
        trusted.is_none_or(|certificate| Digest::of(&certificate).0.starts_with(&self.authority))
    }

    pub(crate) fn sealed_text(&self, name: Option<&str>) -> Vec<u8> {
        let name = name.map(|name| format!(".{name}")).unwrap_or_default();
        format!("{}.{}.{}{name}", self.scope, self.made.0, self.seconds).into()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scope, made: Timestamp(made), seconds, authority, seal } = self;
        write!(f, "{scope}.{made}.{seconds}.{}.{}", hex::encode(authority), hex::encode(seal))
    }
}

impl FromStr for Token {
    type Err = WireError;

    fn from_str(text: &str) -> Result<Self, WireError> {
        use hex::FromHex;
        let read = || {
            let [scope, made, seconds, authority, seal] =
                text.trim().split('.').collect::<Vec<_>>().try_into().ok()?;
            let (authority, seal) = (FromHex::from_hex(authority).ok()?, FromHex::from_hex(seal).ok()?);
            let (made, seconds) = (Timestamp(made.parse().ok()?), seconds.parse().ok()?);
            Some(Self { scope: Scope::named(scope)?, made, seconds, authority, seal })
        };
        read().ok_or(WireError::Token)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub token: Token,
    pub name: String,
    /// A DER `SubjectPublicKeyInfo`. The secret key never leaves its host.
    pub key: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    pub cluster: String,
    /// Each one's address, by name.
    pub controllers: std::collections::BTreeMap<String, String>,
    /// These two are PEM.
    pub certificate: String,
    pub authority: String,
}

/// Asks the controller at `address` for a certificate, and keeps the credentials in `folder`.
pub async fn join(address: &str, token: Token, name: &str, folder: &Path) -> Result<Joined, WireError> {
    let connection = quic::dial_as_newcomer(address, Arc::new(Pinned(token.authority))).await?;
    let path = folder.join(NEXT_KEY);
    if !path.exists() {
        write_all(folder, &[(NEXT_KEY, &crate::credentials::new_key()?.serialize_pem(), PRIVATE)])?;
    }
    let secret = read_private(&path)?;
    let key = KeyPair::from_pem(&secret).map_err(unfit(&path))?.subject_public_key_info().into();
    let request = Request::Join(Box::new(Join { token, name: name.into(), key }));
    let (_asking, mut replies) = quic::open(&connection, &request).await?;
    let reply = replies.read().await;
    connection.close(0u32.into(), b"");
    match reply? {
        Some(Reply::Joined(joined)) => {
            let Joined { authority, certificate, .. } = &*joined;
            write_all(
                folder,
                &[
                    (AUTHORITY, authority, PUBLIC),
                    (KEY, &secret, PRIVATE),
                    (CERTIFICATE, certificate, PUBLIC),
                ],
            )?;
            std::fs::remove_file(&path).map_err(unfit(&path))?;
            Ok(*joined)
        }
        Some(Reply::Refused(refusal)) => Err(refusal.into()),
        _ => Err(WireError::Truncated),
    }
}

/// Trusts the authority that the server shows only if it has this digest.
#[derive(Debug)]
struct Pinned([u8; 16]);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let general = |error: &dyn fmt::Display| rustls::Error::General(error.to_string());
        let authority = above.iter().find(|certificate| Digest::of(certificate).0.starts_with(&self.0));
        let authority = authority.ok_or_else(|| general(&"the token is for another cluster"))?;
        let roots = quic::roots(authority).map_err(|error| general(&error))?;
        let verifier = rustls::client::WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        verifier.map_err(|error| general(&error))?.verify_server_cert(own, &[], name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            own,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
