//! Where a server is, and a socket to it that another thread can shut down.

use std::net::{Shutdown, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, io};

use secrecy::SecretString;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

/// Far shorter than the system's. Queries have no time limit, so only this ends them.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(10))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    /// A path that starts with a zero byte names one of Linux's abstract sockets.
    Unix(PathBuf),
}

#[derive(Debug, Clone)]
pub struct ConnectConfig {
    pub address: Address,
    pub user: String,
    pub password: SecretString,
    /// Set it if `address` is the server's own Unix socket, and not a tunnel's. There,
    /// `caching_sha2_password` takes the password only unencrypted.
    pub is_servers_own_socket: bool,
    /// Limits connecting, and each answer during the login and before a dump.
    pub timeout: Duration,
}

/// A handle on a connection, and on the stream that it may become. It does not keep them open.
#[derive(Clone)]
pub struct Interrupter(Arc<Mutex<Target>>);

struct Target {
    socket: Weak<Socket>,
    is_interrupted: bool,
}

impl ConnectConfig {
    pub fn new(address: Address, user: &str, password: SecretString) -> Self {
        Self {
            address,
            user: user.to_owned(),
            password,
            is_servers_own_socket: false,
            timeout: Duration::from_secs(10),
        }
    }

    pub(super) fn open_socket(&self) -> io::Result<Socket> {
        let opened = match &self.address {
            Address::Tcp { host, port } => self.open_tcp(host, *port),
            Address::Unix(path) => SockAddr::unix(path).and_then(|path| self.open(&path)),
        };
        opened.map_err(|error| {
            io::Error::new(error.kind(), format!("could not connect to {}: {error}", self.address))
        })
    }

    fn open_tcp(&self, host: &str, port: u16) -> io::Result<Socket> {
        let mut opened = Err(io::Error::other("the name has no address"));
        for address in (host, port).to_socket_addrs()? {
            opened = opened.or_else(|_| self.open(&address.into()));
        }
        let socket = opened?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        Ok(socket)
    }

    fn open(&self, address: &SockAddr) -> io::Result<Socket> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.set_write_timeout(Some(self.timeout))?;
        match address.domain() == Domain::UNIX {
            true => socket.connect(address)?,
            false => socket.connect_timeout(address, self.timeout)?,
        }
        Ok(socket)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(&path.to_string_lossy().replace('\0', "@")),
        }
    }
}

impl Interrupter {
    pub(super) fn of(socket: &Arc<Socket>) -> Self {
        Self(Arc::new(Mutex::new(Target { socket: Arc::downgrade(socket), is_interrupted: false })))
    }

    /// Shuts the socket down, so that a blocked call returns [`Error::Io`](crate::Error::Io).
    pub fn interrupt(&self) {
        self.update(|target| target.is_interrupted = true);
    }

    /// Makes this and its clones stand for another socket.
    pub(super) fn move_to(&self, socket: &Arc<Socket>) {
        self.update(|target| target.socket = Arc::downgrade(socket));
    }

    fn update(&self, change: impl FnOnce(&mut Target)) {
        let mut target = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut target);
        if let Some(socket) = target.socket.upgrade().filter(|_| target.is_interrupted) {
            // This fails only on a socket that is already disconnected.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
