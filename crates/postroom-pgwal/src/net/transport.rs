//! Bytes to and from the server, with or without TLS.
//!
//! rustls is driven by hand. Its `StreamOwned` reads the socket 4 KB at a time and returns after
//! one record, which would cost a busy stream many system calls for each batch of changes.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::ClientConnection;

use super::Socket;
use super::buffer::CHUNK_BYTES;
use crate::{ConnectConfig, Encryption, Error, Host};

pub(crate) struct Transport {
    socket: TimedSocket,
    tls: Option<Box<TlsLayer>>,
}

impl Transport {
    pub(crate) fn plain(socket: Socket) -> Self {
        let socket = TimedSocket { socket: Arc::new(socket), timeout: None, nonblocking: false };
        Self { socket, tls: None }
    }

    /// Starts TLS on a new socket, as far as `config` asks for it.
    pub(crate) fn negotiate(
        socket: Socket,
        config: &ConnectConfig,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let mut transport = Self::plain(socket);
        let host = match &config.host {
            Host::Tcp(host) if config.encryption != Encryption::Never => host,
            Host::Tcp(_) | Host::Socket(_) => return Ok(transport),
        };

        if config.encryption == Encryption::Direct {
            return transport.with_tls(config, host, deadline);
        }

        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        transport.write_all(&request)?;
        // One byte and no more: whatever follows it must pass through TLS to be believed.
        let mut answer = [0];
        if transport.read(&mut answer, Some(time_left(deadline)?))? == 0 {
            return Err(no_answer());
        }
        match answer[0] {
            b'S' => transport.with_tls(config, host, deadline),
            b'N' if config.encryption == Encryption::Preferred => Ok(transport),
            b'N' => Err(Error::Tls("the server does not offer TLS, which sslmode requires".into())),
            // The error's text is not yet authenticated, so it is not shown.
            b'E' => Err(Error::closed("the server turned the connection away")),
            other => Err(Error::unexpected(other, "in answer to the request for TLS")),
        }
    }

    fn with_tls(
        mut self,
        config: &ConnectConfig,
        host: &str,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let client = config.tls.client(host)?;
        let session = ClientConnection::new(client.config, client.name);
        let mut layer = TlsLayer::new(session.map_err(|error| refused(&error))?);
        layer.handshake(&mut self.socket, deadline)?;
        config.tls.require_protocol(&layer.session)?;
        self.tls = Some(Box::new(layer));
        Ok(self)
    }

    pub(super) fn certificate(&self) -> Option<Vec<u8>> {
        Some(self.tls.as_ref()?.session.peer_certificates()?.first()?.to_vec())
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Weak, because a handle that kept the socket open would keep the slot in use.
    pub(crate) fn socket(&self) -> Weak<Socket> {
        Arc::downgrade(&self.socket.socket)
    }

    /// Returns 0 if nothing came within `timeout`. The end of input is an error.
    pub(super) fn read(
        &mut self,
        into: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<usize, Error> {
        let started = Instant::now();
        let mut wait = timeout;
        loop {
            let count = match &mut self.tls {
                Some(tls) => tls.read(&mut self.socket, into, wait)?,
                None => self.socket.read(into, wait)?,
            };
            if count > 0 {
                return Ok(count);
            }
            // A signal, or part of a TLS record, ends a wait early.
            wait = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
            if wait == Some(Duration::ZERO) {
                return Ok(0);
            }
        }
    }

    pub(super) fn write_all(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match &mut self.tls {
            Some(tls) => {
                tls.session.writer().write_all(bytes)?;
                tls.flush(&mut self.socket)
            }
            None => self.socket.write_all(bytes),
        }
    }
}

pub(super) fn time_left(deadline: Instant) -> Result<Duration, Error> {
    deadline.checked_duration_since(Instant::now()).ok_or_else(no_answer)
}

pub(super) fn no_answer() -> Error {
    Error::timed_out("the server did not answer in time")
}

fn refused(error: &rustls::Error) -> Error {
    Error::Tls(postroom_tls::describe(error))
}

fn closed_by_server() -> Error {
    Error::closed("the connection to the server was closed")
}

/// Remembers the socket's mode, so that a read is usually one system call.
struct TimedSocket {
    socket: Arc<Socket>,
    timeout: Option<Duration>,
    nonblocking: bool,
}

impl TimedSocket {
    /// Returns 0 if the wait ended without input.
    fn read(&mut self, into: &mut [u8], timeout: Option<Duration>) -> Result<usize, Error> {
        // The kernel counts in microseconds, and takes a timeout of zero to mean none.
        let nonblocking = timeout.is_some_and(|timeout| timeout.as_micros() == 0);
        self.set_nonblocking(nonblocking)?;
        if !nonblocking && self.timeout != timeout {
            self.socket.options().set_read_timeout(timeout)?;
            self.timeout = timeout;
        }
        match self.socket.read(into) {
            Ok(0) => Err(closed_by_server()),
            Ok(count) => Ok(count),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(0),
                _ => Err(error.into()),
            },
        }
    }

    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.set_nonblocking(false)?;
        self.socket.write_all(bytes).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Error::timed_out("the server has stopped reading"),
            _ => error.into(),
        })
    }

    fn set_nonblocking(&mut self, nonblocking: bool) -> io::Result<()> {
        if self.nonblocking != nonblocking {
            self.socket.options().set_nonblocking(nonblocking)?;
            self.nonblocking = nonblocking;
        }
        Ok(())
    }
}

struct TlsLayer {
    session: ClientConnection,
    ciphertext: Vec<u8>,
    /// The part of `ciphertext` that the session has yet to see.
    pending: Range<usize>,
}

impl TlsLayer {
    fn new(mut session: ClientConnection) -> Self {
        // Each write is flushed at once, so the limit would only refuse a long query.
        session.set_buffer_limit(None);
        Self { session, ciphertext: vec![0; CHUNK_BYTES], pending: 0..0 }
    }

    fn handshake(&mut self, socket: &mut TimedSocket, deadline: Instant) -> Result<(), Error> {
        self.flush(socket)?;
        while self.session.is_handshaking() {
            if self.pending.is_empty() {
                self.pending = 0..socket.read(&mut self.ciphertext, Some(time_left(deadline)?))?;
            } else {
                self.decrypt_some(socket)?;
            }
        }
        Ok(())
    }

    /// Reads the socket at most once, and only if what was received before yields nothing.
    fn read(
        &mut self,
        socket: &mut TimedSocket,
        into: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<usize, Error> {
        let count = self.drain(socket, into)?;
        if count > 0 {
            return Ok(count);
        }
        self.pending = 0..socket.read(&mut self.ciphertext, timeout)?;
        self.drain(socket, into)
    }

    fn drain(&mut self, socket: &mut TimedSocket, into: &mut [u8]) -> Result<usize, Error> {
        let mut filled = 0;
        while filled < into.len() {
            match self.session.reader().read(&mut into[filled..]) {
                Ok(0) if filled == 0 => return Err(closed_by_server()),
                // The server's last words are delivered first: they say why it closed.
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                Err(_) if self.pending.is_empty() => break,
                Err(_) => self.decrypt_some(socket)?,
            }
        }
        Ok(filled)
    }

    fn decrypt_some(&mut self, socket: &mut TimedSocket) -> Result<(), Error> {
        match self.session.read_tls(&mut &self.ciphertext[self.pending.clone()])? {
            0 => return Err(closed_by_server()),
            count => self.pending.start += count,
        }
        let outcome = self.session.process_new_packets();
        // After a failure, this sends the alert that tells the server why.
        let flushed = self.flush(socket);
        outcome.map_err(|error| refused(&error))?;
        flushed
    }

    fn flush(&mut self, socket: &mut TimedSocket) -> Result<(), Error> {
        while self.session.wants_write() {
            let mut records = Vec::new();
            self.session.write_tls(&mut records)?;
            socket.write_all(&records)?;
        }
        Ok(())
    }
}
