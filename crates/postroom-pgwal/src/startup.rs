//! Starting a session: its parameters, then authentication.

use postgres_protocol::message::frontend;

use crate::net::Wire;
use crate::{ConnectConfig, Error, Login};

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
    let mut login = Login::new(config, wire.certificate());
    loop {
        let mut frame = wire.next_frame()?;
        let request = match frame.tag {
            b'R' => frame.rest()?,
            b'E' => {
                return Err(match frame.server_error()? {
                    refusal if login.is_being_rotated(&refusal.code) => Error::Rotated(refusal),
                    refusal => refusal.into(),
                });
            }
            tag => return Err(Error::unexpected(tag, "during authentication")),
        };
        let Some(answer) = login.answer(&request)? else { return Ok(()) };
        wire.send_fixed(|out| *out = answer)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::login::{AUTH_CLEARTEXT, AUTH_GSS, AUTH_MD5, AUTH_OK, AUTH_SASL};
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
    fn a_server_cannot_talk_its_way_out_of_channel_binding() {
        let offers = [b"SCRAM-SHA-256\0\0".as_slice(), b"SCRAM-SHA-256-PLUS\0\0"];
        let others = [AUTH_OK, AUTH_CLEARTEXT, AUTH_MD5].map(|method| request(method, b"salt"));
        for request in offers.map(|offer| request(AUTH_SASL, offer)).into_iter().chain(others) {
            let result = start("postgres://u:p@h?channel_binding=require", &[request]);
            assert!(matches!(result, Err(Error::Auth(text)) if text.contains("channel_binding")));
        }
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
