//! The messages of the pgoutput plugin, in version 1 of its protocol.
//!
//! Later versions add transactions that are sent before they commit, which a reader would have to
//! hold somewhere until it learns whether they commit. In version 1, all that arrives has committed.

use postroom_model::{Change, Column, Relation, ReplicaIdentity, Row, Value};

use crate::message::POSTGRES_EPOCH_UNIX_US;
use crate::net::Frame;
use crate::{Error, Lsn, Message};

/// Decodes the rest of `frame`, which the server sent for the WAL record at `lsn`. The description
/// of a type gives `None`.
pub(crate) fn decode(frame: &mut Frame<'_>, lsn: Lsn) -> Result<Option<Message>, Error> {
    let message = match frame.u8()? {
        b'B' => begin(frame, lsn)?,
        b'C' => commit(frame)?,
        b'R' => Message::Relation(relation(frame)?),
        b'I' => Message::Change { relation_oid: frame.u32()?, lsn, change: insert(frame)? },
        b'U' => Message::Change { relation_oid: frame.u32()?, lsn, change: update(frame)? },
        b'D' => Message::Change { relation_oid: frame.u32()?, lsn, change: delete(frame)? },
        b'T' => truncate(frame, lsn)?,
        b'O' => Message::Origin { lsn: frame.lsn()?, name: frame.string()? },
        b'M' => Message::Logical {
            transactional: frame.u8()? & 1 != 0,
            lsn: frame.lsn()?,
            prefix: frame.string()?,
            content: frame.u32().and_then(|size_bytes| frame.verbatim(size_bytes))?,
        },
        b'Y' => return frame.skip_rest().map(|()| None),
        tag => return Err(Error::unexpected(tag, "as the kind of a pgoutput message")),
    };
    frame.expect_end()?;
    Ok(Some(message))
}

fn begin(frame: &mut Frame<'_>, lsn: Lsn) -> Result<Message, Error> {
    let commit_lsn = frame.lsn()?;
    let commit_time_us = frame.i64()?.saturating_add(POSTGRES_EPOCH_UNIX_US);
    Ok(Message::Begin { xid: frame.u32()?, lsn, commit_lsn, commit_time_us })
}

fn commit(frame: &mut Frame<'_>) -> Result<Message, Error> {
    let _flags = frame.u8()?;
    let (commit_lsn, end_lsn) = (frame.lsn()?, frame.lsn()?);
    let _commit_time = frame.i64()?;
    Ok(Message::Commit { commit_lsn, end_lsn })
}

fn relation(frame: &mut Frame<'_>) -> Result<Relation, Error> {
    let oid = frame.u32()?;
    let schema = match frame.string()? {
        schema if schema.is_empty() => "pg_catalog".to_owned(),
        schema => schema,
    };
    let name = frame.string()?;
    let replica_identity = Some(ReplicaIdentity::from_code(frame.u8()?));
    let columns = (0..frame.u16()?).map(|_| column(frame)).collect::<Result<_, _>>()?;
    Ok(Relation { oid, schema, name, columns, replica_identity })
}

fn column(frame: &mut Frame<'_>) -> Result<Column, Error> {
    let is_key = frame.u8()? & 1 != 0;
    Ok(Column {
        name: frame.string()?,
        type_oid: frame.u32()?,
        type_modifier: frame.i32()?,
        is_key,
    })
}

fn insert(frame: &mut Frame<'_>) -> Result<Change, Error> {
    match frame.u8()? {
        b'N' => Ok(Change::Insert { after: tuple(frame)? }),
        tag => Err(Error::unexpected(tag, "in an insert")),
    }
}

fn update(frame: &mut Frame<'_>) -> Result<Change, Error> {
    let (before, tag) = match frame.u8()? {
        // The old row's key, or all of it.
        b'K' | b'O' => (Some(tuple(frame)?), frame.u8()?),
        tag => (None, tag),
    };
    match tag {
        b'N' => Ok(Change::Update { before, after: tuple(frame)? }),
        tag => Err(Error::unexpected(tag, "in an update")),
    }
}

fn delete(frame: &mut Frame<'_>) -> Result<Change, Error> {
    match frame.u8()? {
        b'K' | b'O' => Ok(Change::Delete { before: tuple(frame)? }),
        tag => Err(Error::unexpected(tag, "in a delete")),
    }
}

fn truncate(frame: &mut Frame<'_>, lsn: Lsn) -> Result<Message, Error> {
    let count = frame.u32()?;
    let _options = frame.u8()?;
    let relation_oids = (0..count).map(|_| frame.u32()).collect::<Result<_, _>>()?;
    Ok(Message::Truncate { relation_oids, lsn })
}

fn tuple(frame: &mut Frame<'_>) -> Result<Row, Error> {
    let count = frame.u16()?;
    let mut row = Row::with_capacity(count.into());
    for _ in 0..count {
        row.push(match frame.u8()? {
            b'n' => Value::Null,
            b'u' => Value::UnchangedToast,
            b't' => frame.u32().and_then(|size_bytes| frame.text(size_bytes))?,
            tag => return Err(Error::unexpected(tag, "as the kind of a value")),
        });
    }
    Ok(row)
}
