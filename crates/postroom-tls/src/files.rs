//! The files that settings name.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::Error;
use crate::certificate::Certificate;
use crate::revocation::RevocationList;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// What the user calls it, such as `sslrootcert`.
    pub setting: &'static str,
    pub path: PathBuf,
    /// Whether it is passed over if it doesn't exist, as a file in a default place is.
    pub is_optional: bool,
}

impl File {
    pub fn given(setting: &'static str, path: impl Into<PathBuf>) -> Self {
        Self { setting, path: path.into(), is_optional: false }
    }

    pub(crate) fn counts(&self) -> bool {
        !self.is_optional || self.path.exists()
    }

    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        self.sections("certificate")
    }

    pub(crate) fn revocation_lists(
        &self,
    ) -> Result<Vec<CertificateRevocationListDer<'static>>, Error> {
        let lists: Vec<CertificateRevocationListDer> = self.sections("revocation list")?;
        if lists.iter().any(|list| RevocationList::parse(list).is_none()) {
            return Err(self.unusable("it holds a list that is malformed, partial or a delta"));
        }
        Ok(lists)
    }

    fn sections<T: PemObject>(&self, kind: &str) -> Result<Vec<T>, Error> {
        let found: Result<Vec<T>, _> = T::pem_slice_iter(&self.read()?).collect();
        let found = found.ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| self.unusable(format_args!("it holds no PEM {kind}")))
    }

    /// PEM, or the DER that JDBC's users have.
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        let bytes = self.read()?;
        let key = PrivateKeyDer::from_pem_slice(&bytes).ok();
        key.or_else(|| PrivateKeyDer::try_from(bytes).ok())
            .ok_or_else(|| self.unusable("it holds no unencrypted private key"))
    }

    fn read(&self) -> Result<Vec<u8>, Error> {
        let bytes = fs::read(&self.path).map_err(|error| self.unusable(error))?;
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }

    fn unusable(&self, reason: impl Display) -> Error {
        let (setting, path) = (self.setting, self.path.display().to_string());
        // A key that was given in place of its path must not be shown.
        Error(match path.contains("-----") || path.contains('\n') {
            true => format!("{setting} must be a file's path, not its contents"),
            false => format!("cannot use {setting} {path}: {reason}"),
        })
    }
}

pub(crate) fn system_roots() -> Result<Vec<CertificateDer<'static>>, Error> {
    Some(rustls_native_certs::load_native_certs().certs)
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| Error("this system has no root certificates".into()))
}

/// With no file of its own, the key is sought beside the certificate.
pub(crate) fn identity(
    certificate: &File,
    key: Option<&File>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let (chain, key_file) = (certificate.certificates()?, key.unwrap_or(certificate));
    let key = provider.key_provider.load_private_key(key_file.private_key()?);
    let key = key.map_err(|error| key_file.unusable(error))?;
    // rustls's own comparison can't read a certificate of version 1.
    let own = chain.first().and_then(|der| Certificate::parse(der));
    let own = own.ok_or_else(|| certificate.unusable("its certificate is malformed"))?;
    if key.public_key().is_some_and(|public| *public != *own.public_key) {
        return Err(key_file.unusable(format_args!("it is not the key of {}", certificate.setting)));
    }
    Ok(CertifiedKey::new(chain, key))
}
