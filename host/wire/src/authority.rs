//! A cluster's certificate authority. Every controller holds it.

use crate::credentials::*;
use crate::{Token, WireError};
use muster_model::{Digest, Refusal, RefusalCode, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use ring::hmac;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

const AUTHORITY_KEY: &str = "ca-key.pem";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    digest: Digest,
    /// Drawn from its key, so that every controller can check a token and none has to be stored.
    sealer: hmac::Key,
}

impl Authority {
    /// Makes a new authority, and keeps it in `folder` as `ca.pem` and `ca-key.pem`.
    pub fn create(folder: &Path, cluster: &str) -> Result<Self, WireError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, format!("Muster cluster {cluster}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key()?;
        let pem = params.self_signed(&key)?.pem();
        write_all(folder, &[(AUTHORITY_KEY, &key.serialize_pem(), PRIVATE), (AUTHORITY, &pem, PUBLIC)])?;
        Self::load(folder)
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(AUTHORITY).exists()
    }

    pub fn load(folder: &Path) -> Result<Self, WireError> {
        let (certificate, key) = (folder.join(AUTHORITY), folder.join(AUTHORITY_KEY));
        let pem = fs::read_to_string(&certificate).map_err(unfit(&certificate))?;
        let key = KeyPair::from_pem(&read_private(&key)?).map_err(unfit(&key))?;
        let sealer = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.serialized_der()), b"join tokens");
        Ok(Self {
            digest: Digest::of(&CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unfit(&certificate))?),
            sealer: hmac::Key::new(hmac::HMAC_SHA256, sealer.as_ref()),
            issuer: Issuer::from_ca_cert_pem(&pem, key).map_err(unfit(&certificate))?,
            pem,
        })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Writes a host's credentials into `folder`, in place of any that are there.
    pub fn issue(&self, folder: &Path, name: &str, scope: Scope) -> Result<Credentials, WireError> {
        let key = new_key()?;
        let pem =
            self.certify(&Peer { name: name.into(), scope, key: key.subject_public_key_info().into() })?;
        let key = key.serialize_pem();
        write_all(
            folder,
            &[(AUTHORITY, &self.pem, PUBLIC), (KEY, &key, PRIVATE), (CERTIFICATE, &pem, PUBLIC)],
        )?;
        Credentials::load(folder)
    }

    /// Gives the certificate as PEM.
    pub fn certify(&self, holder: &Peer) -> Result<String, WireError> {
        self.certify_until(holder, SystemTime::now() + LIFETIME)
    }

    pub fn certify_until(&self, holder: &Peer, expiry: SystemTime) -> Result<String, WireError> {
        // It is valid from long ago, so that a clock which is behind does no harm.
        let mut params = CertificateParams::new([holder.scope.server_name()])?;
        params.not_after = expiry.into();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, &holder.name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, holder.scope.name());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(&holder.key)?, &self.issuer)?.pem())
    }

    /// With no name, any host may use it.
    pub fn invite(&self, scope: Scope, name: Option<&str>, now: Timestamp, seconds: u32) -> Token {
        let mut token = Token::unsealed(scope, now, seconds, self.digest);
        let seal = hmac::sign(&self.sealer, &token.sealed_text(name));
        token.seal.copy_from_slice(seal.as_ref());
        token
    }

    pub fn check(&self, token: &Token, name: &str, now: Timestamp) -> Result<(), Refusal> {
        let is_for = |name| hmac::verify(&self.sealer, &token.sealed_text(name), &token.seal).is_ok();
        let fault = match is_for(None) || is_for(Some(name)) {
            false => "is not valid, or is for a host of another name",
            true if now >= token.made.plus_seconds(token.seconds.into()) => "has expired",
            true => return Ok(()),
        };
        Err(RefusalCode::AccessDenied
            .because(format!("the token {fault}; `muster host invite` makes another")))
    }
}
