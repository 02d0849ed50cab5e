//! Certificate revocation lists. webpki reads only version 2, and `openssl ca` often makes version 1.

use jiff::civil::DateTime;

use crate::certificate::{Algorithms, Certificate, Extension, Signed};
use crate::der::{INTEGER, Reader, SEQUENCE};

const EXTENSIONS_TAG: u8 = 0xa0;

pub(crate) struct RevocationList<'a> {
    signed: Signed<'a>,
    issuer: &'a [u8],
    made: DateTime,
    expires: Option<DateTime>,
    serials: Vec<&'a [u8]>,
}

impl<'a> RevocationList<'a> {
    /// Also `None` for a list with a critical extension, which covers only some revocations.
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let (signed, mut fields) = Signed::parse(der)?;
        let (_version, _algorithm) = (fields.contents(INTEGER), fields.sequence()?);
        let (issuer, made, expires) = (fields.contents(SEQUENCE)?, fields.time()?, fields.time());
        let entries = fields.sequence().map_or(Some(Vec::new()), Reader::all)?;
        let serials = entries.iter().map(|entry| Reader(entry.contents).contents(INTEGER));
        let extensions = fields.contents(EXTENSIONS_TAG).map(Reader);
        let extensions = extensions.map_or(Some(Vec::new()), Extension::parse_all)?;
        if extensions.iter().any(|extension| extension.is_critical) || !fields.0.is_empty() {
            return None;
        }
        Some(Self { signed, issuer, made, expires, serials: serials.collect::<Option<_>>()? })
    }
}

/// As in OpenSSL, each certificate of the chain needs a current list from its issuer.
pub(crate) fn check(
    chain: &[Certificate<'_>],
    lists: &[RevocationList<'_>],
    now: DateTime,
    algorithms: Algorithms<'_>,
) -> Result<(), &'static str> {
    for (index, certificate) in chain.iter().enumerate() {
        let issuer = chain.get(index + 1).unwrap_or(certificate);
        let own: Vec<_> = lists
            .iter()
            .filter(|list| list.issuer == issuer.subject && list.signed.is_by(issuer, algorithms))
            .collect();
        if own.iter().any(|list| list.serials.contains(&certificate.serial)) {
            return Err("has been revoked, or its authority has");
        }
        if own.is_empty() {
            return Err("comes from an authority whose revocation list was not given");
        }
        if !own.iter().any(|list| list.made <= now && list.expires.is_none_or(|end| now <= end)) {
            return Err("comes from an authority whose revocation list is out of date");
        }
    }
    Ok(())
}
