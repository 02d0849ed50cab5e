//! Whether a server's certificate comes from a trusted root.
//!
//! webpki finds and checks the chain. It can't for a certificate of version 1, or one that is an
//! authority's too, and PostgreSQL's manual makes both. For those, only the certificates that the
//! user listed can be issuers, so nothing that the server sends adds to what is trusted.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage, anchor_from_trusted_cert};

use crate::certificate::{Algorithms, Certificate};
use crate::revocation::{self, RevocationList};

const MAX_CHAIN_LENGTH: usize = 8;
const UNTRUSTED: &str = "does not come from a trusted root";

#[derive(Debug)]
pub(crate) struct Trust {
    /// As in OpenSSL, only those that issued themselves are roots. The others can link to one.
    pub(crate) listed: Vec<CertificateDer<'static>>,
    pub(crate) revocation_lists: Option<Vec<CertificateRevocationListDer<'static>>>,
}

impl Trust {
    /// Returns the chain from `own` to its root. An error completes "the server's certificate …".
    pub(crate) fn check<'a>(
        &'a self,
        own: &Certificate<'a>,
        sent: &'a [CertificateDer<'_>],
        time: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<Vec<Certificate<'a>>, String> {
        let now = utc(time).ok_or("can't be checked, since the clock is wrong")?;
        if !own.validity.contains(&now) {
            let (start, end) = (own.validity.start(), own.validity.end());
            return Err(format!("is valid only from {start}Z to {end}Z"));
        }
        if !own.may_serve() {
            return Err("is not meant for a server".into());
        }
        let issuers = |certificates: &'a [CertificateDer<'_>]| -> Vec<Certificate<'a>> {
            let parsed = certificates.iter().filter_map(|der| Certificate::parse(der));
            parsed.filter(|it| it.validity.contains(&now) && it.may_issue()).collect()
        };
        let chain = if own.is_self_issued() && self.listed.iter().any(|der| **der == *own.der) {
            vec![own.clone()]
        } else if own.is_version_1 || own.is_authority() == Some(true) {
            chain_of_listed(own, &issuers(&self.listed), algorithms).ok_or_else(|| match sent {
                [] => UNTRUSTED.to_owned(),
                _ => format!("{UNTRUSTED}; if it does, list its intermediates beside that root"),
            })?
        } else {
            chain_by_webpki(own, issuers(&self.listed), issuers(sent), time, algorithms)?
        };
        if let Some(lists) = &self.revocation_lists {
            let lists: Vec<_> = lists.iter().filter_map(|der| RevocationList::parse(der)).collect();
            revocation::check(&chain, &lists, now, algorithms)?;
        }
        Ok(chain)
    }
}

fn utc(time: UnixTime) -> Option<DateTime> {
    let time = Timestamp::from_second(time.as_secs().try_into().ok()?).ok()?;
    Some(TimeZone::UTC.to_datetime(time))
}

fn chain_of_listed<'a>(
    own: &Certificate<'a>,
    listed: &[Certificate<'a>],
    algorithms: Algorithms<'_>,
) -> Option<Vec<Certificate<'a>>> {
    let (mut chain, mut last) = (vec![own.clone()], own);
    while chain.len() < MAX_CHAIN_LENGTH {
        last = listed.iter().find(|issuer| {
            issuer.subject == last.issuer && last.signed.is_by(issuer, algorithms)
        })?;
        chain.push(last.clone());
        if last.is_self_issued() {
            return (!chain.iter().any(Certificate::has_other_demands)).then_some(chain);
        }
    }
    None
}

fn chain_by_webpki<'a>(
    own: &Certificate<'a>,
    listed: Vec<Certificate<'a>>,
    sent: Vec<Certificate<'a>>,
    time: UnixTime,
    algorithms: Algorithms<'_>,
) -> Result<Vec<Certificate<'a>>, String> {
    let refused = |error| match error {
        webpki::Error::UnknownIssuer => UNTRUSTED.to_owned(),
        other => format!("is not valid: {other}"),
    };
    let (roots, mut links): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(Certificate::is_self_issued);
    links.extend(sent);
    let anchor_of = |root: &Certificate<'_>| {
        anchor_from_trusted_cert(&root.der.into()).ok().map(|anchor| anchor.to_owned())
    };
    let anchors: Vec<_> = roots.iter().filter_map(anchor_of).collect();
    let intermediates: Vec<CertificateDer> = links.iter().map(|link| link.der.into()).collect();

    let (der, usage) = (CertificateDer::from(own.der), KeyUsage::server_auth());
    let end = EndEntityCert::try_from(&der).map_err(refused)?;
    let path = end.verify_for_usage(algorithms, &anchors, &intermediates, time, usage, None, None);
    let path = path.map_err(refused)?;

    let used = path.intermediate_certificates();
    let used = used.map(|used| links.iter().find(|link| *link.der == *used.der()));
    let root = roots.iter().find(|root| anchor_of(root).as_ref() == Some(path.anchor()));
    let chain = [Some(own)].into_iter().chain(used).chain([root]).map(Option::<&_>::cloned);
    chain.collect::<Option<_>>().ok_or_else(|| UNTRUSTED.to_owned())
}
