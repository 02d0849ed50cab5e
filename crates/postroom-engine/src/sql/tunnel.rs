//! Gives sqlx's connections postroom's own TLS.
//!
//! sqlx always adds the system's roots to those it is given, knows no revocation lists, and takes
//! neither a verifier nor a socket. Checking the server beforehand proves nothing about the next
//! connection, and checking afterwards is too late for the password. So sqlx connects, without TLS,
//! to a Unix socket in this process, and each such connection is carried on to the server. Whatever
//! shares a pool's options, such as a listener or an inbox's workers, therefore obeys the same rules.
//!
//! A failure reaches sqlx as an error in the server's own protocol.

use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use postroom_pgwal::Keepalive;
use sqlx::pool::PoolOptions;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::base::threads::blocking;
use crate::{Error, Result};

/// Linux's abstract sockets need no writable folder, and leave nothing behind after a crash.
const IS_ABSTRACT: bool = cfg!(target_os = "linux");
const BUFFER_BYTES: usize = 32 << 10;
const GOODBYE_TIME_LIMIT: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A connection to the server.
pub(super) struct Upstream {
    pub(super) stream: Box<dyn Duplex>,
    /// Whether the server offered TLS, even if it is not in use.
    pub(super) offers_tls: bool,
}

pub(super) enum Failure {
    /// A new connection may work.
    Unreachable(String),
    /// A setting or a file can't be honoured.
    Unusable(String),
    Handshake(String),
    Protocol(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(refusal) => Self::Handshake(postroom_tls::describe(refusal)),
            None if error.kind() == ErrorKind::UnexpectedEof => {
                Self::Unreachable("the server closed the connection".into())
            }
            None => Self::Unreachable(error.to_string()),
        }
    }
}

/// How one kind of server starts TLS.
#[async_trait]
pub(super) trait Protocol: Send + Sync + 'static {
    /// Goes as far as the point from which bytes can be copied as they are.
    async fn open(&self, driver: &mut UnixStream) -> Result<Upstream, Failure>;

    /// The failure as a message from a server.
    fn encode(&self, failure: &Failure) -> Vec<u8>;
}

/// Accepts connections until it is dropped. Those that are open then stay open.
pub(super) struct Tunnel {
    path: PathBuf,
    has_seen_tls: Arc<AtomicBool>,
    accepting: AbortHandle,
}

impl Tunnel {
    /// `file_name` is the socket's, in a folder of its own.
    pub(super) fn open(
        protocol: impl Protocol,
        file_name: &str,
        time_limit: Duration,
    ) -> Result<Self> {
        let (listener, path) = listen(file_name).map_err(|error| {
            Error::outage(format!("cannot open a local socket for TLS: {error}"))
                .with_fix("allow the process Unix sockets, and more open files")
        })?;
        let has_seen_tls = Arc::new(AtomicBool::new(false));
        let accepting = accept(listener, Arc::new(protocol), time_limit, has_seen_tls.clone());
        Ok(Self { path, has_seen_tls, accepting: tokio::spawn(accepting).abort_handle() })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Whether the server has offered TLS to any connection so far.
    pub(super) fn has_seen_tls(&self) -> bool {
        self.has_seen_tls.load(Ordering::SeqCst)
    }

    /// Keeps the tunnel open for as long as any pool has these options, or a copy of them.
    pub(super) fn owned_by<DB: sqlx::Database>(self, options: PoolOptions<DB>) -> PoolOptions<DB> {
        options.before_acquire(move |_, _| {
            let _owned = &self;
            Box::pin(async { Ok(true) })
        })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.accepting.abort();
        if !IS_ABSTRACT {
            _ = std::fs::remove_dir_all(self.folder());
        }
    }
}

fn listen(file_name: &str) -> io::Result<(UnixListener, PathBuf)> {
    // A socket's path may have about 100 bytes.
    let name = format!("postroom-{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
    let folder = match IS_ABSTRACT {
        true => PathBuf::from(format!("\0{name}")),
        false => std::env::temp_dir().join(name),
    };
    if !IS_ABSTRACT {
        std::fs::DirBuilder::new().mode(0o700).create(&folder)?;
    }
    let path = folder.join(file_name);
    Ok((UnixListener::bind(&path)?, path))
}

async fn accept<P: Protocol>(
    listener: UnixListener,
    protocol: Arc<P>,
    time_limit: Duration,
    has_seen_tls: Arc<AtomicBool>,
) {
    loop {
        match listener.accept().await {
            Ok((driver, _)) if is_this_process(&driver) => {
                tokio::spawn(carry(driver, protocol.clone(), time_limit, has_seen_tls.clone()));
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

/// An abstract socket has no permissions, and the tunnel logs in with the route's credentials.
fn is_this_process(peer: &UnixStream) -> bool {
    let id = peer.peer_cred().ok().and_then(|peer| peer.pid());
    !IS_ABSTRACT || id == Some(std::process::id().cast_signed())
}

async fn carry<P: Protocol>(
    mut driver: UnixStream,
    protocol: Arc<P>,
    time_limit: Duration,
    has_seen_tls: Arc<AtomicBool>,
) {
    let opened = timeout(time_limit, protocol.open(&mut driver)).await;
    let too_late =
        |_| Err(Failure::Unreachable(format!("no answer came in {} s", time_limit.as_secs())));
    let server = match opened.unwrap_or_else(too_late) {
        Ok(server) => server,
        Err(failure) => {
            _ = driver.write_all(&protocol.encode(&failure)).await;
            return;
        }
    };
    has_seen_tls.fetch_or(server.offers_tls, Ordering::SeqCst);

    let (from_server, mut to_server) = tokio::io::split(server.stream);
    let (from_driver, mut to_driver) = driver.split();
    let mut from_server = BufReader::with_capacity(BUFFER_BYTES, from_server);
    let mut from_driver = BufReader::with_capacity(BUFFER_BYTES, from_driver);
    // Either end's closing ends both ways, since a server that has gone silent would never close.
    // Unlike `copy_buf`, `copy` flushes what TLS still holds before it waits for more.
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
        _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
    }
    drop(driver);
    _ = timeout(GOODBYE_TIME_LIMIT, to_server.shutdown()).await;
}

pub(super) async fn dial(
    host: &str,
    port: u16,
    keepalive: &Keepalive,
) -> io::Result<Box<dyn Duplex>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    keepalive.apply(&stream)?;
    Ok(Box::new(stream))
}

pub(super) async fn handshake(
    stream: Box<dyn Duplex>,
    settings: &postroom_tls::Settings,
    host: &str,
) -> Result<TlsStream<Box<dyn Duplex>>, Failure> {
    let (owned, host) = (settings.clone(), host.to_owned());
    let client = blocking(move || Ok(owned.client(&host))).await;
    let client = client.map_err(|error| Failure::Unreachable(error.to_string()))?;
    let unusable = |error: postroom_tls::Error| Failure::Unusable(error.to_string());
    let client = client.map_err(unusable)?;
    let stream = TlsConnector::from(client.config).connect(client.name, stream).await?;
    settings.require_protocol(stream.get_ref().1).map(|()| stream).map_err(unusable)
}

pub(super) async fn send(stream: &mut (impl Duplex + ?Sized), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
