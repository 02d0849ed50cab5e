//! Signatures by the Standard Webhooks scheme.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The scheme's shortest secret.
const MIN_SECRET_BYTES: usize = 24;

/// One key, or several while a secret is being replaced.
pub(super) struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    /// From secrets such as `whsec_BASE64`, separated by commas.
    pub(super) fn new(secrets: &str) -> Option<Self> {
        let key = |secret: &str| {
            let bytes = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok()?;
            Hmac::new_from_slice(&bytes).ok().filter(|_| bytes.len() >= MIN_SECRET_BYTES)
        };
        secrets.split(',').map(str::trim).map(key).collect::<Option<_>>().map(Self)
    }

    /// The value of `webhook-signature`.
    pub(super) fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let signature = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        };
        self.0.iter().map(signature).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "whsec_cG9zdHJvb20ncyB0ZXN0IHNlY3JldCEh";

    /// The signature is what Python's `hmac` gives.
    #[test]
    fn each_secret_signs_the_id_the_time_and_the_body() {
        let signer = Signer::new(&format!("{SECRET}, {SECRET}")).unwrap();
        let one = "v1,aF66oQ+wCErGJTDU+bISySUz7eSnVb/35PkSj780w5M=";
        assert_eq!(signer.sign("17", "1700000000", b"{}"), format!("{one} {one}"));
    }

    #[test]
    fn a_secret_that_is_short_or_not_base64_is_refused() {
        for bad in ["", "whsec_", "whsec_c2hvcnQ=", "a password that is long but plain text!"] {
            assert!(Signer::new(bad).is_none(), "{bad}");
        }
    }
}
