//! The fields of one message from the server.

use bytes::Bytes;
use postroom_model::Value;

use super::Wire;
use crate::{Error, Lsn, ServerError};

/// A cursor over a message's body. Reading past its end is an error, and reading what has not yet
/// arrived waits for it.
pub(crate) struct Frame<'a> {
    pub(crate) tag: u8,
    wire: &'a mut Wire,
}

impl<'a> Frame<'a> {
    pub(super) fn new(tag: u8, wire: &'a mut Wire) -> Self {
        Self { tag, wire }
    }

    pub(crate) fn u8(&mut self) -> Result<u8, Error> {
        self.wire.take_array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Error> {
        self.wire.take_array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Error> {
        self.wire.take_array().map(u32::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32, Error> {
        self.wire.take_array().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64, Error> {
        self.wire.take_array().map(i64::from_be_bytes)
    }

    pub(crate) fn lsn(&mut self) -> Result<Lsn, Error> {
        self.wire.take_array().map(u64::from_be_bytes).map(Lsn)
    }

    /// A string that ends in a zero byte. Errors from before the session has started come in the
    /// server's own encoding, so invalid UTF-8 is replaced, not refused.
    pub(crate) fn string(&mut self) -> Result<String, Error> {
        let mut bytes = Vec::new();
        while let byte @ 1.. = self.u8()? {
            bytes.push(byte);
        }
        let bytes = match &self.wire.charset {
            Some(charset) => charset.decode(bytes.into()),
            None => bytes.into(),
        };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A column's value, unless it is over the connection's limit.
    pub(crate) fn text(&mut self, size_bytes: u32) -> Result<Value, Error> {
        let mut value = self.verbatim(size_bytes)?;
        self.wire.charset.iter().for_each(|charset| charset.decode_value(&mut value));
        Ok(value)
    }

    /// The same, for bytes that are in no encoding.
    pub(crate) fn verbatim(&mut self, size_bytes: u32) -> Result<Value, Error> {
        let count = size_bytes as usize;
        if count > self.wire.max_value_bytes {
            self.wire.skip(count)?;
            return Ok(Value::TooLarge { size_bytes: size_bytes.into() });
        }
        self.wire.take(count).map(Value::Text)
    }

    pub(crate) fn rest(&mut self) -> Result<Bytes, Error> {
        self.wire.take(self.wire.unread_bytes())
    }

    pub(crate) fn skip_rest(&mut self) -> Result<(), Error> {
        self.wire.skip(self.wire.unread_bytes())
    }

    /// Bytes left over mean that the message was misread, so what was read can't be trusted.
    pub(crate) fn expect_end(&self) -> Result<(), Error> {
        match self.wire.unread_bytes() {
            0 => Ok(()),
            count => Err(Error::Protocol(format!("a message has {count} bytes after its end"))),
        }
    }

    /// Reads the body of an ErrorResponse.
    pub(crate) fn server_error(&mut self) -> Result<ServerError, Error> {
        let mut error = ServerError::default();
        while let field @ 1.. = self.u8()? {
            let text = self.string()?;
            match field {
                b'C' => error.code = text,
                b'M' => error.message = text,
                b'D' => error.detail = Some(text),
                b'S' | b'V' => error.is_fatal = text == "FATAL" || text == "PANIC",
                b'R' => error.has_routine = true,
                _ => {}
            }
        }
        Ok(error)
    }
}
