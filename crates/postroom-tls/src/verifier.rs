//! The checks of a handshake, as rustls asks for them.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::NameCheck;
use crate::certificate::Certificate;
use crate::chain::Trust;

#[derive(Debug)]
pub(crate) struct Verifier {
    /// `None` accepts any certificate.
    pub(crate) trust: Option<Trust>,
    pub(crate) host: String,
    pub(crate) name_check: NameCheck,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

fn refused(problem: &str) -> Error {
    Error::General(format!("the server's certificate {problem}"))
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, Error> {
    Certificate::parse(der).ok_or_else(|| refused("is malformed"))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let own = parse(end_entity)?;
            let chain = trust.check(&own, intermediates, now, self.algorithms.all);
            let chain = chain.map_err(|problem| refused(&problem))?;
            // webpki applies an authority's limits to alternative names only.
            let may_use_common_name = !chain.iter().any(Certificate::constrains_names);
            if !self.name_check.passes(&own, &self.host, may_use_common_name) {
                return Err(refused(&format!("does not name the host {}", self.host)));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    /// In TLS 1.2 a scheme doesn't fix the curve, so it stands for several algorithms.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let own = parse(certificate)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| own.has_signed(message, signed.signature(), *algorithm)) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.public_key.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
