//! PostgreSQL's way of starting TLS, for the [tunnel](crate::sql::tunnel).

use async_trait::async_trait;
use postroom_pgwal::Encryption;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::UnixStream;

use crate::sql::tunnel::{Failure, Protocol, Upstream, dial, handshake, send};

/// SQLSTATEs of the tunnel's own, in a class that PostgreSQL doesn't use.
pub(super) const UNREACHABLE: &str = "ZT001";
pub(super) const TLS_FAILED: &str = "ZT002";
pub(super) const NOT_POSTGRES: &str = "ZT003";

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// The field of an error that says that pg_hba.conf doesn't admit the connection.
const NOT_ADMITTED: &[u8] = b"C28000";
const MAX_MESSAGE_BYTES: u32 = 1 << 20;

pub(super) struct Server {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) encryption: Encryption,
    pub(super) tls: postroom_tls::Settings,
}

/// A connection that has been sent the startup message, with the server's first answer.
struct Started {
    server: Upstream,
    answer: Vec<u8>,
}

impl Started {
    async fn new(mut server: Upstream, startup: &[u8]) -> Result<Self, Failure> {
        let sent = send(&mut server.stream, startup).await;
        // A server that refused the client's certificate has said so before it closed.
        let tag = server.stream.read_u8().await?;
        sent?;
        let answer = [vec![tag], read_sized(&mut server.stream).await?].concat();
        Ok(Self { server, answer })
    }

    fn is_not_admitted(&self) -> bool {
        let mut fields = self.answer.get(5..).unwrap_or_default().split(|byte| *byte == 0);
        self.answer.starts_with(b"E") && fields.any(|field| field == NOT_ADMITTED)
    }
}

impl Server {
    async fn start(&self, startup: &[u8]) -> Result<Started, Failure> {
        let mut stream = dial(&self.host, self.port).await?;
        send(&mut stream, &TLS_REQUEST).await?;
        // One byte and no more: whatever follows it must pass through TLS to be believed.
        let server = match stream.read_u8().await? {
            b'S' => Upstream {
                stream: handshake(stream, &self.tls, &self.host).await?,
                offers_tls: true,
            },
            b'N' if self.encryption == Encryption::Preferred => {
                Upstream { stream, offers_tls: false }
            }
            b'N' => {
                let problem = "the server does not offer TLS, which sslmode requires";
                return Err(Failure::Handshake(problem.into()));
            }
            // The error's text is not yet authenticated, so it is not shown.
            b'E' => {
                return Err(Failure::Unreachable("the server turned the connection away".into()));
            }
            _ => return Err(Failure::Protocol("it didn't answer the request for TLS".into())),
        };
        Started::new(server, startup).await
    }

    async fn start_without_tls(&self, startup: &[u8]) -> Result<Started, Failure> {
        let stream = dial(&self.host, self.port).await?;
        Started::new(Upstream { stream, offers_tls: true }, startup).await
    }
}

#[async_trait]
impl Protocol for Server {
    async fn open(&self, driver: &mut UnixStream) -> Result<Upstream, Failure> {
        let startup = read_sized(driver).await?;
        let mut outcome = self.start(&startup).await;
        let tls_was_refused = match &outcome {
            Ok(started) => started.server.offers_tls && started.is_not_admitted(),
            Err(failure) => matches!(failure, Failure::Handshake(_)),
        };
        if tls_was_refused && self.encryption == Encryption::Preferred {
            // If neither way is admitted, the first one's failure says more.
            let plain = self.start_without_tls(&startup).await;
            if !plain.as_ref().is_ok_and(Started::is_not_admitted) {
                outcome = plain;
            }
        }
        let Started { server, answer } = outcome?;
        send(driver, &answer).await?;
        Ok(server)
    }

    fn encode(&self, failure: &Failure) -> Vec<u8> {
        let (code, text) = match failure {
            Failure::Unreachable(text) => (UNREACHABLE, text),
            Failure::Unusable(text) | Failure::Handshake(text) => (TLS_FAILED, text),
            Failure::Protocol(text) => (NOT_POSTGRES, text),
        };
        let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", text.replace('\0', ""));
        let size = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
        [&b"E"[..], &size.to_be_bytes(), fields.as_bytes()].concat()
    }
}

/// A message after its tag: the size, which counts itself, and the body.
async fn read_sized(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, Failure> {
    let size = stream.read_u32().await?;
    if !(4..=MAX_MESSAGE_BYTES).contains(&size) {
        return Err(Failure::Protocol("its first message has an impossible size".into()));
    }
    let mut message = size.to_be_bytes().to_vec();
    message.resize(size as usize, 0);
    stream.read_exact(&mut message[4..]).await?;
    Ok(message)
}
