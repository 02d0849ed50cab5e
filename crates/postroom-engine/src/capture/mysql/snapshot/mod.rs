//! Reading MySQL's tables, with no lock but those of a plain `SELECT`, and no write.

mod cursor;
mod first;
mod rewind;
mod schema;
mod session;
mod table;
mod worker;

pub(super) use self::cursor::Cursor;
pub(super) use self::first::send as send_first;
pub(super) use self::table::try_reading;
