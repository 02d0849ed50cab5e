//! TCP and Unix sockets behind one type.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use socket2::SockRef;

use crate::{ConnectConfig, Host};

/// All that is ever written is small, so a write that waits this long has a dead peer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Linux doubles this, to the size that a socket starts with, and then doesn't let it grow.
const SMALL_BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub(crate) fn resolve(host: &Host, port: u16) -> io::Result<Vec<Self>> {
        match host {
            Host::Tcp(name) => match (name.as_str(), port).to_socket_addrs() {
                Ok(addresses) => Ok(addresses.map(Self::Tcp).collect()),
                Err(error) => Err(explain(&error, format_args!("could not resolve {name:?}"))),
            },
            Host::Socket(directory) => {
                Ok(vec![Self::Unix(directory.join(format!(".s.PGSQL.{port}")))])
            }
        }
    }

    /// Whether the receive buffer is kept small. `stream::pace` says why.
    pub(crate) fn gets_small_buffer(&self) -> bool {
        cfg!(target_os = "linux")
            && matches!(self, Self::Tcp(address) if address.ip().is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// Every method takes `&self`, so that one thread can shut down a socket that another is reading.
#[derive(Debug)]
pub(crate) enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Socket {
    pub(crate) fn connect(address: &Address, config: &ConnectConfig) -> io::Result<Self> {
        let connect = || {
            let socket = match address {
                Address::Tcp(address) => {
                    let stream = TcpStream::connect_timeout(address, config.connect_timeout)?;
                    stream.set_nodelay(true)?;
                    config.keepalive.apply(&stream)?;
                    Self::Tcp(stream)
                }
                Address::Unix(path) => Self::Unix(UnixStream::connect(path)?),
            };
            socket.options().set_write_timeout(Some(WRITE_TIMEOUT))?;
            if address.gets_small_buffer() {
                socket.options().set_recv_buffer_size(SMALL_BUFFER_BYTES)?;
            }
            Ok(socket)
        };
        connect().map_err(|error| explain(&error, format_args!("could not connect to {address}")))
    }

    pub(super) fn options(&self) -> SockRef<'_> {
        match self {
            Self::Tcp(stream) => stream.into(),
            Self::Unix(stream) => stream.into(),
        }
    }

    pub(super) fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => (&*stream).read(into),
            Self::Unix(stream) => (&*stream).read(into),
        }
    }

    pub(super) fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Tcp(stream) => (&*stream).write_all(bytes),
            Self::Unix(stream) => (&*stream).write_all(bytes),
        }
    }

    pub(crate) fn shut_down(&self) {
        // This fails only on a socket that is already disconnected.
        let _ = self.options().shutdown(Shutdown::Both);
    }
}

fn explain(error: &io::Error, context: fmt::Arguments<'_>) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}
