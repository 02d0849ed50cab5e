//! The protocol's packets. A message of 16 MB or more takes several, and can be read in pieces.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::{ConnectConfig, Interrupter};
use crate::cursor::{Cursor, lossy};
use crate::error::Result;
use crate::{Error, ServerError};

/// The first bytes of messages.
pub(crate) const OK: u8 = 0x00;
pub(crate) const END: u8 = 0xfe;
pub(crate) const ERROR: u8 = 0xff;

/// A packet of this size is followed by more of its message.
const FULL_PACKET_BYTES: usize = 0xff_ffff;
const BUFFER_BYTES: usize = 128 << 10;

struct SharedSocket(Arc<Socket>);

impl Read for SharedSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

pub(crate) struct Wire {
    reader: BufReader<SharedSocket>,
    interrupter: Interrupter,
    /// For the next packet sent. Those received are not checked, since a TLS tunnel shifts them.
    sequence: u8,
    left_in_packet: usize,
    has_more_packets: bool,
}

impl Wire {
    pub(crate) fn open(config: &ConnectConfig) -> Result<Self> {
        let socket = SharedSocket(Arc::new(config.open_socket()?));
        let interrupter = Interrupter::of(&socket.0);
        let reader = BufReader::with_capacity(BUFFER_BYTES, socket);
        let wire =
            Self { reader, interrupter, sequence: 0, left_in_packet: 0, has_more_packets: false };
        wire.limit_silence(Some(config.timeout))?;
        Ok(wire)
    }

    pub(crate) fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }

    /// Takes over the interrupter of a connection that this one replaces.
    pub(crate) fn succeed(&mut self, old: &Self) {
        self.interrupter = old.interrupter();
        self.interrupter.move_to(&self.reader.get_ref().0);
    }

    pub(crate) fn limit_silence(&self, limit: Option<Duration>) -> Result<()> {
        Ok(self.reader.get_ref().0.set_read_timeout(limit)?)
    }

    pub(crate) fn has_buffered(&self) -> bool {
        !self.reader.buffer().is_empty()
    }

    pub(crate) fn send_command(&mut self, command: u8, arguments: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(&[&[command], arguments].concat())
    }

    pub(crate) fn send(&mut self, message: &[u8]) -> Result<()> {
        let last = message.len().is_multiple_of(FULL_PACKET_BYTES).then_some(&[][..]);
        for body in message.chunks(FULL_PACKET_BYTES).chain(last) {
            let packet = [&body.len().to_le_bytes()[..3], &[self.sequence], body].concat();
            (&*self.reader.get_ref().0).write_all(&packet)?;
            self.sequence = self.sequence.wrapping_add(1);
        }
        Ok(())
    }

    /// A whole message. One that reports an error becomes that error.
    pub(crate) fn receive(&mut self) -> Result<Vec<u8>> {
        self.begin_message()?;
        let message = self.rest_of_message()?;
        match message.split_first() {
            Some((&ERROR, error)) => Err(server_error(error).into()),
            _ => Ok(message),
        }
    }

    /// The last message must have been read to its end.
    pub(crate) fn begin_message(&mut self) -> Result<()> {
        let mut header = [0; 4];
        self.reader.read_exact(&mut header).map_err(explain)?;
        let [low, middle, high, sequence] = header;
        self.left_in_packet = u32::from_le_bytes([low, middle, high, 0]) as usize;
        self.has_more_packets = self.left_in_packet == FULL_PACKET_BYTES;
        self.sequence = sequence.wrapping_add(1);
        Ok(())
    }

    pub(crate) fn rest_of_message(&mut self) -> Result<Vec<u8>> {
        let mut message = Vec::with_capacity(self.left_in_packet.min(BUFFER_BYTES));
        loop {
            let piece = self.peek()?;
            if piece.is_empty() {
                return Ok(message);
            }
            message.extend_from_slice(piece);
            let count = piece.len();
            self.consume(count);
        }
    }

    /// The next bytes of the message, which are none only at its end.
    pub(crate) fn peek(&mut self) -> Result<&[u8]> {
        if self.left_in_packet == 0 && self.has_more_packets {
            self.begin_message()?;
        }
        if self.left_in_packet == 0 {
            return Ok(&[]);
        }
        while let Err(error) = self.reader.fill_buf() {
            if error.kind() != ErrorKind::Interrupted {
                return Err(explain(error));
            }
        }
        match self.reader.buffer() {
            [] => Err(explain(ErrorKind::UnexpectedEof.into())),
            buffered => Ok(&buffered[..buffered.len().min(self.left_in_packet)]),
        }
    }

    /// At most as many bytes as [`Self::peek`] gave.
    pub(crate) fn consume(&mut self, count: usize) {
        self.reader.consume(count);
        self.left_in_packet -= count;
    }
}

fn explain(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::closed("the server closed the connection"),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            io::Error::new(ErrorKind::TimedOut, "the server has fallen silent").into()
        }
        _ => error.into(),
    }
}

/// From what follows an error message's first byte.
pub(crate) fn server_error(message: &[u8]) -> ServerError {
    let mut message = Cursor(message);
    let number = message.u16().unwrap_or_default();
    let (state, text) = match message.0 {
        [b'#', rest @ ..] => rest.split_at(rest.len().min(5)),
        text => (&[][..], text),
    };
    ServerError { number, state: lossy(state), message: lossy(text) }
}
