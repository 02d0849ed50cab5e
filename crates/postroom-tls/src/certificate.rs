//! The parts of an X.509 certificate (RFC 5280) that webpki doesn't show.

use std::ops::RangeInclusive;

use jiff::civil::DateTime;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::RawPublicKeyEntity;

use crate::der::{BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE};

pub(crate) type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

const VERSION_TAG: u8 = 0xa0;
const EXTENSIONS_TAG: u8 = 0xa3;

const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
pub(crate) const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 30];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 0x1d, 37];
const SERVER_AUTHENTICATION: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];

/// Signing, key encipherment and key agreement, in the key usage's first byte.
const USES_OF_A_SERVER: u8 = 0b1010_1000;
const SIGNING_CERTIFICATES: u8 = 0b0000_0100;

/// A certificate or a revocation list, from the outside.
#[derive(Clone)]
pub(crate) struct Signed<'a> {
    body: &'a [u8],
    pub(crate) algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    /// Also returns the body's fields.
    pub(crate) fn parse(der: &'a [u8]) -> Option<(Self, Reader<'a>)> {
        let mut outer = Reader(der).sequence()?;
        let (body, algorithm) = (outer.element(SEQUENCE)?, outer.contents(SEQUENCE)?);
        let signature = outer.contents(BIT_STRING)?.strip_prefix(&[0])?;
        Some((Self { body: body.whole, algorithm, signature }, Reader(body.contents)))
    }

    pub(crate) fn is_by(&self, signer: &Certificate<'_>, algorithms: Algorithms<'_>) -> bool {
        let mut fitting = algorithms.iter().filter(|it| *it.signature_alg_id() == *self.algorithm);
        fitting.any(|algorithm| signer.has_signed(self.body, self.signature, *algorithm))
    }
}

#[derive(Clone)]
pub(crate) struct Extension<'a> {
    id: &'a [u8],
    pub(crate) is_critical: bool,
    value: &'a [u8],
}

impl<'a> Extension<'a> {
    pub(crate) fn parse_all(mut outer: Reader<'a>) -> Option<Vec<Self>> {
        let parse = |mut fields: Reader<'a>| {
            let id = fields.contents(OID)?;
            let is_critical = fields.contents(BOOLEAN).is_some_and(|flag| flag != [0]);
            Some(Self { id, is_critical, value: fields.contents(OCTET_STRING)? })
        };
        outer.sequence()?.all()?.iter().map(|element| parse(Reader(element.contents))).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Certificate<'a> {
    pub(crate) der: &'a [u8],
    pub(crate) signed: Signed<'a>,
    pub(crate) is_version_1: bool,
    pub(crate) serial: &'a [u8],
    pub(crate) issuer: &'a [u8],
    pub(crate) validity: RangeInclusive<DateTime>,
    pub(crate) subject: &'a [u8],
    /// The whole SubjectPublicKeyInfo.
    pub(crate) public_key: &'a [u8],
    extensions: Vec<Extension<'a>>,
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let (signed, mut fields) = Signed::parse(der)?;
        let is_version_1 = fields.element(VERSION_TAG).is_none();
        let (serial, _algorithm) = (fields.contents(INTEGER)?, fields.sequence()?);
        let (issuer, mut times) = (fields.contents(SEQUENCE)?, fields.sequence()?);
        let validity = times.time()?..=times.time()?;
        let (subject, public_key) = (fields.contents(SEQUENCE)?, fields.element(SEQUENCE)?.whole);
        let extensions = match fields.all()?.iter().find(|field| field.tag == EXTENSIONS_TAG) {
            Some(field) => Extension::parse_all(Reader(field.contents))?,
            None => Vec::new(),
        };
        Some(Self {
            der,
            signed,
            is_version_1,
            serial,
            issuer,
            validity,
            subject,
            public_key,
            extensions,
        })
    }

    pub(crate) fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(self.public_key))
            .and_then(|key| key.verify_signature(algorithm, message, signature))
            .is_ok()
    }

    pub(crate) fn extension(&self, id: &[u8]) -> Option<Reader<'a>> {
        self.extensions.iter().find(|it| it.id == id).map(|it| Reader(it.value))
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    pub(crate) fn constrains_names(&self) -> bool {
        self.extension(NAME_CONSTRAINTS).is_some()
    }

    /// Whether it demands a check that only webpki, or nobody, makes.
    pub(crate) fn has_other_demands(&self) -> bool {
        let known = [KEY_USAGE, ALTERNATIVE_NAMES, BASIC_CONSTRAINTS, EXTENDED_KEY_USAGE];
        self.constrains_names()
            || self.extensions.iter().any(|it| it.is_critical && !known.contains(&it.id))
    }

    /// What its basic constraints say, if it has any.
    pub(crate) fn is_authority(&self) -> Option<bool> {
        let flag =
            self.extension(BASIC_CONSTRAINTS)?.sequence().and_then(|mut it| it.contents(BOOLEAN));
        Some(flag.is_some_and(|flag| flag != [0]))
    }

    /// Whether it may sign the certificates of servers. A root may be older than basic constraints.
    pub(crate) fn may_issue(&self) -> bool {
        let is_old_root =
            self.is_self_issued() && (self.is_version_1 || self.extension(KEY_USAGE).is_some());
        self.is_authority().unwrap_or(is_old_root)
            && self.allows(SIGNING_CERTIFICATES)
            && self.is_for_servers()
    }

    pub(crate) fn may_serve(&self) -> bool {
        self.allows(USES_OF_A_SERVER) && self.is_for_servers()
    }

    fn allows(&self, any_of_these_uses: u8) -> bool {
        self.extension(KEY_USAGE).is_none_or(|mut usage| {
            let uses = usage.contents(BIT_STRING).and_then(|bits| bits.get(1));
            uses.is_some_and(|uses| uses & any_of_these_uses != 0)
        })
    }

    fn is_for_servers(&self) -> bool {
        self.extension(EXTENDED_KEY_USAGE).is_none_or(|mut usage| {
            let purposes = usage.sequence().and_then(Reader::all).unwrap_or_default();
            purposes.iter().any(|purpose| purpose.contents == SERVER_AUTHENTICATION)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NameCheck;

    #[test]
    fn no_damage_to_a_certificate_causes_a_panic_or_keeps_its_signature() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let der = made.cert.der().to_vec();
        let algorithms = rustls::crypto::aws_lc_rs::default_provider();
        let algorithms = algorithms.signature_verification_algorithms.all;
        let whole = Certificate::parse(&der).unwrap();
        assert!(whole.signed.is_by(&whole, algorithms));

        for index in 0..der.len() {
            assert!(Certificate::parse(&der[..index]).is_none());
            for flipped in [0x01, 0x80, 0xff] {
                let mut damaged = der.clone();
                damaged[index] ^= flipped;
                let Some(parsed) = Certificate::parse(&damaged) else { continue };
                _ = (parsed.may_issue(), parsed.may_serve());
                _ = NameCheck::AsLibpq.passes(&parsed, "localhost", true);
                assert!(!parsed.signed.is_by(&whole, algorithms), "byte {index}");
            }
        }
    }
}
