//! The events that open a group: a transaction, a statement of its own, or half of an XA transaction.

use super::{Header, code};
use crate::cursor::{Cursor, Parsed};
use crate::{Gtid, Gtids, Malformed, MariaDbGtid, MySqlGtid};

/// MariaDB's flags.
const STANDALONE: u8 = 0x01;
const HAS_COMMIT_ID: u8 = 0x02;
const HAS_XID: u8 = 0x40 | 0x80;
const STARTS_ALTER: u8 = 0x02;
const ROLLS_BACK_ALTER: u8 = 0x08;

/// In MySQL's commit time: an original one follows.
const HAS_ORIGINAL_TIME: u64 = 1 << 55;

#[derive(Default)]
pub(crate) struct GroupStart {
    pub(crate) gtid: Option<Gtid>,
    /// Whether the event stands for `BEGIN` too.
    pub(crate) begins: bool,
    /// MariaDB can log an `ALTER` when it starts, and again when it commits or is rolled back.
    pub(crate) has_no_effect: bool,
    pub(crate) commit_time_us: Option<i64>,
    pub(crate) original_commit_time_us: Option<i64>,
}

impl GroupStart {
    pub(crate) fn parse(header: &Header, body: &[u8]) -> Parsed<Self> {
        match header.code {
            code::MARIADB_GTID => Self::mariadb(header.server_id, Cursor(body)),
            code::TAGGED_GTID => Self::tagged(Cursor(body)),
            other => Self::mysql(other == code::GTID, Cursor(body)),
        }
    }

    fn mysql(has_gtid: bool, mut body: Cursor<'_>) -> Parsed<Self> {
        let (_flags, uuid, number) = (body.u8()?, body.array()?, body.u64()?);
        let gtid =
            has_gtid.then(|| MySqlGtid::new(uuid, b"", number).map(Gtid::MySql)).transpose()?;
        let mut start = Self { gtid, ..Self::default() };
        // The logical clock comes first. MySQL 5.7 ends with it.
        if let Ok(time) = body.skip(17).and_then(|()| body.little_endian(7)) {
            let original =
                if time & HAS_ORIGINAL_TIME == 0 { time } else { body.little_endian(7)? };
            start.set_times(time & !HAS_ORIGINAL_TIME, original);
        }
        Ok(start)
    }

    /// Numbered fields in rising order, of which those that hold a default may be left out.
    fn tagged(mut body: Cursor<'_>) -> Parsed<Self> {
        let (_version, _size, _last_required) =
            (varint(&mut body)?, varint(&mut body)?, varint(&mut body)?);
        let (mut uuid, mut tag, mut number, mut time, mut original) =
            ([0; 16], &[][..], 0, 0, None);
        while !body.is_empty() {
            match varint(&mut body)? {
                1 => {
                    for byte in &mut uuid {
                        *byte = varint(&mut body)? as u8;
                    }
                }
                // Its lowest bit is its sign.
                2 => number = varint(&mut body)?.rotate_right(1),
                3 => {
                    let length = varint(&mut body)?;
                    tag = body.take(length.try_into().unwrap_or(usize::MAX))?;
                }
                6 => time = varint(&mut body)?,
                7 => original = Some(varint(&mut body)?),
                0 | 4 | 5 => drop(varint(&mut body)?),
                _ => break,
            }
        }
        let gtid = Some(Gtid::MySql(MySqlGtid::new(uuid, tag, number)?));
        let mut start = Self { gtid, ..Self::default() };
        start.set_times(time, original.unwrap_or(time));
        Ok(start)
    }

    /// Zero stands for an unknown time.
    fn set_times(&mut self, immediate: u64, original: u64) {
        let known = |time| i64::try_from(time).ok().filter(|time| *time > 0);
        (self.commit_time_us, self.original_commit_time_us) = (known(immediate), known(original));
    }

    fn mariadb(server_id: u32, mut body: Cursor<'_>) -> Parsed<Self> {
        let (sequence, domain, flags) = (body.u64()?, body.u32()?, body.u8()?);
        if flags & HAS_COMMIT_ID != 0 {
            body.skip(8)?;
        }
        if flags & HAS_XID != 0 {
            let (_format, gtrid_bytes, bqual_bytes) = (body.u32()?, body.u8()?, body.u8()?);
            body.skip(usize::from(gtrid_bytes) + usize::from(bqual_bytes))?;
        }
        let more_flags = body.u8().unwrap_or(0);
        Ok(Self {
            gtid: Some(Gtid::MariaDb(MariaDbGtid { domain, server_id, sequence })),
            begins: flags & STANDALONE == 0,
            has_no_effect: more_flags & (STARTS_ALTER | ROLLS_BACK_ALTER) != 0,
            ..Self::default()
        })
    }
}

/// What precedes a file. Of a domain's several servers, the one that wrote last comes last.
pub(crate) fn mariadb_gtid_list(mut body: Cursor<'_>) -> Parsed<Gtids> {
    let mut gtids = Gtids::default();
    for _ in 0..body.u32()? & 0x0fff_ffff {
        let (domain, server_id, sequence) = (body.u32()?, body.u32()?, body.u64()?);
        gtids.add(&Gtid::MariaDb(MariaDbGtid { domain, server_id, sequence }));
    }
    Ok(gtids)
}

/// The first byte's trailing ones count the bytes that follow.
fn varint(body: &mut Cursor<'_>) -> Parsed<u64> {
    let first = body.0.first().ok_or(Malformed("a tagged GTID is cut short"))?;
    match first.trailing_ones() as usize {
        8 => body.skip(1).and_then(|()| body.u64()),
        more => Ok(body.little_endian(more + 1)? >> (more + 1)),
    }
}
