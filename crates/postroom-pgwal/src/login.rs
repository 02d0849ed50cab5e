//! Answering a server's requests for a password. It does no I/O, so either kind of connection can use it.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use secrecy::{ExposeSecret, SecretString};

use crate::{ConnectConfig, Error};

pub(crate) const AUTH_OK: u32 = 0;
pub(crate) const AUTH_CLEARTEXT: u32 = 3;
pub(crate) const AUTH_MD5: u32 = 5;
pub(crate) const AUTH_GSS: u32 = 7;
const AUTH_SSPI: u32 = 9;
pub(crate) const AUTH_SASL: u32 = 10;
const AUTH_SASL_CONTINUE: u32 = 11;
const AUTH_SASL_FINAL: u32 = 12;

/// PostgreSQL's, and the one that PgBouncer has for everything.
const WRONG_PASSWORD: [&str; 2] = ["28P01", "08P01"];

/// The accounts for which a password file has been right in this process.
static ADMITTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub struct Login<'a> {
    config: &'a ConnectConfig,
    certificate: Option<Vec<u8>>,
    step: Step,
}

/// Which request has been answered last.
enum Step {
    None,
    Scram(ScramSha256),
    Challenge(ScramSha256),
    Last,
}

impl<'a> Login<'a> {
    /// `certificate` is the server's, if the connection has TLS.
    pub fn new(config: &'a ConnectConfig, certificate: Option<Vec<u8>>) -> Self {
        Self { config, certificate, step: Step::None }
    }

    /// Takes the body of a request. Gives the bytes to send, or `None` once the user is logged in.
    ///
    /// SCRAM's last step is the server's proof that it knows the password, so it may not be left out.
    pub fn answer(&mut self, mut request: &[u8]) -> Result<Option<BytesMut>, Error> {
        let method =
            request.try_get_u32().map_err(|_| Error::Protocol("an empty request".into()))?;
        let invalid =
            |error| Error::Auth(format!("the server's SCRAM message is not valid: {error}"));
        let mut out = BytesMut::new();
        self.step = match (std::mem::replace(&mut self.step, Step::None), method) {
            (Step::None, AUTH_SASL) => Step::Scram(self.begin_scram(request, &mut out)?),
            (Step::None, _) if self.config.binds_channel => return Err(unbound()),
            (Step::None | Step::Last, AUTH_OK) => {
                admitted().extend(self.account_in_file());
                return Ok(None);
            }
            (Step::None, AUTH_CLEARTEXT | AUTH_MD5) => {
                let password = self.password()?;
                let password = password.expose_secret().as_bytes();
                let salt = request.first_chunk().filter(|_| method == AUTH_MD5);
                match salt.map(|salt| md5_hash(self.config.user.as_bytes(), password, *salt)) {
                    Some(hash) => frontend::password_message(hash.as_bytes(), &mut out)?,
                    None if method == AUTH_MD5 => return Err(Error::Protocol("no salt".into())),
                    None => frontend::password_message(password, &mut out)?,
                }
                Step::Last
            }
            (Step::None, AUTH_GSS) => return Err(unsupported("GSSAPI")),
            (Step::None, AUTH_SSPI) => return Err(unsupported("SSPI")),
            (Step::None, other) => return Err(unsupported(&format!("method {other}"))),
            (Step::Scram(mut scram), AUTH_SASL_CONTINUE) => {
                scram.update(request).map_err(invalid)?;
                frontend::sasl_response(scram.message(), &mut out)?;
                Step::Challenge(scram)
            }
            (Step::Challenge(mut scram), AUTH_SASL_FINAL) => {
                scram.finish(request).map_err(invalid)?;
                Step::Last
            }
            _ => {
                return Err(Error::Auth(
                    "the server did not finish the exchange that it began".into(),
                ));
            }
        };
        Ok(Some(out))
    }

    /// Whether a refusal with this SQLSTATE is of a file's password that has worked before. The
    /// server and the file can't both be changed at the same moment.
    pub fn is_being_rotated(&self, code: &str) -> bool {
        WRONG_PASSWORD.contains(&code)
            && self.account_in_file().is_some_and(|account| admitted().contains(&account))
    }

    /// The hosts of one URL are copies of each other.
    fn account_in_file(&self) -> Option<String> {
        let ConnectConfig { password_file, user, database, .. } = self.config;
        Some(format!("{:?}", (password_file.as_ref()?, user, database)))
    }

    fn begin_scram(&self, offered: &[u8], out: &mut BytesMut) -> Result<ScramSha256, Error> {
        let is_offered =
            |name: &str| offered.split(|&byte| byte == 0).any(|it| it == name.as_bytes());
        let (name, binding) = match (self.config.binds_channel, &self.certificate) {
            (true, Some(certificate)) if is_offered(SCRAM_SHA_256_PLUS) => {
                let hash = postroom_tls::end_point_hash(certificate).ok_or_else(|| {
                    Error::Auth(
                        "the signature of the server's certificate allows no channel binding"
                            .into(),
                    )
                })?;
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
            }
            (true, _) => return Err(unbound()),
            (false, _) if is_offered(SCRAM_SHA_256) => {
                (SCRAM_SHA_256, ChannelBinding::unsupported())
            }
            (false, _) => {
                return Err(unsupported(
                    String::from_utf8_lossy(offered).replace('\0', " ").trim_end(),
                ));
            }
        };
        let scram = ScramSha256::new(self.password()?.expose_secret().as_bytes(), binding);
        frontend::sasl_initial_response(name, scram.message(), out)?;
        Ok(scram)
    }

    fn password(&self) -> Result<SecretString, Error> {
        self.config.current_password().ok_or_else(|| {
            Error::Auth(format!(
                "the server wants a password for user {:?}, and none was given in the URL, in \
                 PGPASSWORD or in a password file (which must have mode 0600)",
                self.config.user
            ))
        })
    }
}

fn admitted() -> MutexGuard<'static, BTreeSet<String>> {
    ADMITTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unbound() -> Error {
    Error::Auth(
        "channel_binding=require needs TLS and scram-sha-256, and the server does not offer the two together"
            .into(),
    )
}

fn unsupported(method: &str) -> Error {
    Error::Auth(format!(
        "the server asks for {method}, which is not supported; allow scram-sha-256 or cert for \
         this user in pg_hba.conf"
    ))
}
