//! Starting a session: its parameters, then authentication.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use secrecy::ExposeSecret;

use crate::net::{Frame, Wire};
use crate::{ConnectConfig, Error};

const AUTH_OK: u32 = 0;
const AUTH_CLEARTEXT: u32 = 3;
const AUTH_MD5: u32 = 5;
const AUTH_GSS: u32 = 7;
const AUTH_SSPI: u32 = 9;
const AUTH_SASL: u32 = 10;
const AUTH_SASL_CONTINUE: u32 = 11;
const AUTH_SASL_FINAL: u32 = 12;

/// What names a session in a request to cancel its query.
#[derive(Clone, Copy, Default)]
pub(crate) struct BackendKey {
    pub(crate) pid: i32,
    pub(crate) secret: i32,
}

/// Returns once the server is ready for a query.
pub(crate) fn start_session(
    wire: &mut Wire,
    config: &ConnectConfig,
    settings: &[(&str, &str)],
) -> Result<BackendKey, Error> {
    let mut parameters = vec![
        ("user", config.user.as_str()),
        ("database", config.database.as_str()),
        ("application_name", config.application_name.as_str()),
        ("client_encoding", "UTF8"),
    ];
    parameters.extend(config.options.as_deref().map(|options| ("options", options)));
    parameters.extend(settings);
    wire.send(|out| frontend::startup_message(parameters, out))?;

    authenticate(wire, config)?;

    let mut key = BackendKey::default();
    loop {
        let mut frame = wire.next_frame()?;
        match frame.tag {
            b'K' => key = BackendKey { pid: frame.i32()?, secret: frame.i32()? },
            b'Z' => return Ok(key),
            b'E' => return Err(frame.server_error()?.into()),
            tag => return Err(Error::unexpected(tag, "at the start of the session")),
        }
    }
}

fn authenticate(wire: &mut Wire, config: &ConnectConfig) -> Result<(), Error> {
    let (method, mut request) = auth_request(wire)?;
    match method {
        AUTH_OK => return Ok(()),
        AUTH_CLEARTEXT => {
            let password = password(config)?;
            wire.send(|out| frontend::password_message(password, out))?;
        }
        AUTH_MD5 => {
            let salt = request.u32()?.to_be_bytes();
            let hash = md5_hash(config.user.as_bytes(), password(config)?, salt);
            wire.send(|out| frontend::password_message(hash.as_bytes(), out))?;
        }
        AUTH_SASL => {
            let offered = request.rest()?;
            if !offered.split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256.as_bytes()) {
                let names = String::from_utf8_lossy(&offered).replace('\0', " ");
                return Err(unsupported(names.trim_end()));
            }
            exchange_scram(wire, password(config)?)?;
        }
        AUTH_GSS => return Err(unsupported("GSSAPI")),
        AUTH_SSPI => return Err(unsupported("SSPI")),
        other => return Err(unsupported(&format!("method {other}"))),
    }
    auth_step(wire, AUTH_OK).map(drop)
}

/// The last step is the server's proof that it knows the password, so it may not be left out.
fn exchange_scram(wire: &mut Wire, password: &[u8]) -> Result<(), Error> {
    let failed = |error| Error::Auth(format!("the server's SCRAM message is not valid: {error}"));
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    wire.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
    scram.update(&auth_step(wire, AUTH_SASL_CONTINUE)?.rest()?).map_err(failed)?;
    wire.send(|out| frontend::sasl_response(scram.message(), out))?;
    scram.finish(&auth_step(wire, AUTH_SASL_FINAL)?.rest()?).map_err(failed)
}

fn auth_step(wire: &mut Wire, expected: u32) -> Result<Frame<'_>, Error> {
    match auth_request(wire)? {
        (step, frame) if step == expected => Ok(frame),
        _ => Err(Error::Auth("the server did not finish the exchange that it began".into())),
    }
}

fn auth_request(wire: &mut Wire) -> Result<(u32, Frame<'_>), Error> {
    let mut frame = wire.next_frame()?;
    match frame.tag {
        b'R' => Ok((frame.u32()?, frame)),
        b'E' => Err(frame.server_error()?.into()),
        tag => Err(Error::unexpected(tag, "during authentication")),
    }
}

fn password(config: &ConnectConfig) -> Result<&[u8], Error> {
    match &config.password {
        Some(password) => Ok(password.expose_secret().as_bytes()),
        None => Err(Error::Auth(format!(
            "the server wants a password for user {:?}, and none was given in the URL, in \
             PGPASSWORD or in a password file (which must have mode 0600)",
            config.user
        ))),
    }
}

fn unsupported(method: &str) -> Error {
    Error::Auth(format!(
        "the server asks for {method}, which is not supported; allow scram-sha-256 or cert for \
         this user in pg_hba.conf"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_server::{frame, replay};

    fn start(url: &str, frames: &[Vec<u8>]) -> Result<BackendKey, Error> {
        let config = ConnectConfig::resolve(url, &[], &|_| None).unwrap();
        start_session(&mut replay(frames.concat()), &config, &[])
    }

    fn request(method: u32, rest: &[u8]) -> Vec<u8> {
        frame(b'R', &[&method.to_be_bytes(), rest])
    }

    #[test]
    fn a_session_learns_its_backend() {
        let frames = [
            request(AUTH_MD5, b"salt"),
            frame(b'N', &[b"Mhello\0\0"]),
            request(AUTH_OK, b""),
            frame(b'S', &[b"TimeZone\0UTC\0"]),
            frame(b'K', &[&42_i32.to_be_bytes(), &7_i32.to_be_bytes()]),
            frame(b'Z', &[b"I"]),
        ];
        assert_eq!(start("postgres://u:p@h", &frames).unwrap().pid, 42);
    }

    #[test]
    fn scram_may_not_be_cut_short() {
        let frames = [request(AUTH_SASL, b"SCRAM-SHA-256\0\0"), request(AUTH_OK, b"")];
        assert!(matches!(start("postgres://u:p@h", &frames), Err(Error::Auth(_))));
    }

    #[test]
    fn what_is_missing_is_named() {
        for (request, expected) in [
            (request(AUTH_CLEARTEXT, b""), "wants a password"),
            (request(AUTH_GSS, b""), "GSSAPI"),
            (request(AUTH_SASL, b"OAUTHBEARER\0\0"), "OAUTHBEARER"),
        ] {
            let result = start("postgres://u@h", &[request]);
            assert!(matches!(result, Err(Error::Auth(text)) if text.contains(expected)));
        }
    }
}
