//! Whether a certificate names the host.

use std::net::IpAddr;

use crate::certificate::{ALTERNATIVE_NAMES, Certificate};
use crate::der::{OID, Reader};

const DNS_NAME_TAG: u8 = 0x82;
const ADDRESS_TAG: u8 = 0x87;
const COMMON_NAME: &[u8] = &[0x55, 4, 3];

/// Both clients look at the alternative names first. They differ in when the common name counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameCheck {
    None,
    /// It counts if no alternative name is of the host's kind: a DNS name, or an address.
    AsLibpq,
    /// It counts if no alternative name is a DNS name.
    AsMySql,
}

impl NameCheck {
    pub(crate) fn passes(
        self,
        certificate: &Certificate<'_>,
        host: &str,
        may_use_common_name: bool,
    ) -> bool {
        let address = host.parse().ok().map(|address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let overriding_tag = match self {
            Self::None => return true,
            Self::AsLibpq if address.is_some() => ADDRESS_TAG,
            Self::AsLibpq | Self::AsMySql => DNS_NAME_TAG,
        };
        let names = certificate.extension(ALTERNATIVE_NAMES);
        let Some(names) = names.map_or(Some(Vec::new()), |mut names| names.sequence()?.all())
        else {
            return false;
        };
        let is_named = names.iter().any(|name| match name.tag {
            DNS_NAME_TAG => matches(name.contents, host),
            ADDRESS_TAG => address.as_deref() == Some(name.contents),
            _ => false,
        });
        is_named
            || may_use_common_name
                && names.iter().all(|name| name.tag != overriding_tag)
                && common_name(certificate).is_some_and(|name| matches(name, host))
    }
}

fn common_name<'a>(certificate: &Certificate<'a>) -> Option<&'a [u8]> {
    let sets = Reader(certificate.subject).all()?;
    let mut attributes = sets.iter().filter_map(|set| Reader(set.contents).all()).flatten();
    attributes.find_map(|attribute| {
        let mut fields = Reader(attribute.contents);
        fields.contents(OID).filter(|id| *id == COMMON_NAME)?;
        Some(fields.any()?.contents)
    })
}

/// A leading `*` stands for one whole label.
fn matches(name: &[u8], host: &str) -> bool {
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) if !label.is_empty() && !rest.is_empty() => {
            domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(matches(b"*.Example.com", "db.example.COM"));
        for host in ["example.com", "a.db.example.com", ".example.com", "db.example.org"] {
            assert!(!matches(b"*.example.com", host), "{host}");
        }
        assert!(!matches(b"*", "db") && !matches(b"db\0.other.com", "db"));
    }
}
