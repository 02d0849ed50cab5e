//! What ties a login to one TLS connection: `tls-server-end-point`, of RFC 5929.

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::certificate::Signed;
use crate::der::{OID, Reader};

const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1];
const RSA_PSS: u8 = 10;
const ECDSA: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4];
const SHA_2: &[u8] = &[0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2];
const PSS_HASH_TAG: u8 = 0xa0;

/// The server's certificate, hashed as its signature is, but with SHA-256 in place of MD5 or SHA-1.
/// `None` if the signature names no hash, as Ed25519 doesn't.
pub fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    Some(match hash_bits(Reader(Signed::parse(certificate)?.0.algorithm))? {
        224 => Sha224::digest(certificate).to_vec(),
        384 => Sha384::digest(certificate).to_vec(),
        512 => Sha512::digest(certificate).to_vec(),
        _ => Sha256::digest(certificate).to_vec(),
    })
}

fn hash_bits(mut algorithm: Reader<'_>) -> Option<u16> {
    let id = algorithm.contents(OID)?;
    Some(match (id.strip_prefix(RSA), id.strip_prefix(ECDSA), id.strip_prefix(SHA_2)) {
        (Some([RSA_PSS]), ..) => match algorithm.sequence()?.contents(PSS_HASH_TAG) {
            Some(hash) => hash_bits(Reader(hash).sequence()?)?,
            None => 256,
        },
        (Some([14]), ..) | (_, Some([3, 1]), _) | (.., Some([4])) => 224,
        (Some([4 | 5 | 11]), ..) | (_, Some([1] | [3, 2]), _) | (.., Some([1])) => 256,
        (Some([12]), ..) | (_, Some([3, 3]), _) | (.., Some([2])) => 384,
        (Some([13]), ..) | (_, Some([3, 4]), _) | (.., Some([3])) => 512,
        _ => return None,
    })
}
