//! The plugin's protocol buffers. Fields that are of no use here are left out.

use bytes::Bytes;

pub(super) const INSERT: i32 = 0;
pub(super) const UPDATE: i32 = 1;
pub(super) const DELETE: i32 = 2;
pub(super) const BEGIN: i32 = 3;
pub(super) const COMMIT: i32 = 4;

#[derive(prost::Message)]
pub(super) struct RowMessage {
    #[prost(uint32, tag = "1")]
    pub(super) xid: u32,
    /// From the Unix epoch.
    #[prost(int64, tag = "2")]
    pub(super) commit_time_us: i64,
    /// `schema.name`, each part quoted where SQL needs it.
    #[prost(bytes = "bytes", tag = "3")]
    pub(super) table: Bytes,
    #[prost(int32, optional, tag = "4")]
    pub(super) operation: Option<i32>,
    #[prost(message, repeated, tag = "5")]
    pub(super) new_row: Vec<Field>,
    #[prost(message, repeated, tag = "6")]
    pub(super) old_row: Vec<Field>,
    /// One for each field of the new row, as encoded [`Declaration`]s.
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub(super) declarations: Vec<Bytes>,
}

#[derive(prost::Message)]
pub(super) struct Field {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) name: Bytes,
    #[prost(uint32, tag = "2")]
    pub(super) type_oid: u32,
    /// `None` is NULL.
    #[prost(oneof = "Datum", tags = "3, 4, 5, 6, 7, 8, 9, 10, 11")]
    pub(super) datum: Option<Datum>,
}

#[derive(prost::Oneof)]
pub(super) enum Datum {
    #[prost(int32, tag = "3")]
    Int32(i32),
    #[prost(int64, tag = "4")]
    Int64(i64),
    #[prost(float, tag = "5")]
    Float(f32),
    #[prost(double, tag = "6")]
    Double(f64),
    #[prost(bool, tag = "7")]
    Bool(bool),
    #[prost(bytes = "bytes", tag = "8")]
    Text(Bytes),
    /// A bytea's content, or the text of a type that the plugin doesn't know.
    #[prost(bytes = "bytes", tag = "9")]
    Bytes(Bytes),
    #[prost(message, tag = "10")]
    Point(Point),
    #[prost(bool, tag = "11")]
    UnchangedToast(bool),
}

#[derive(prost::Message)]
pub(super) struct Point {
    #[prost(double, tag = "1")]
    pub(super) x: f64,
    #[prost(double, tag = "2")]
    pub(super) y: f64,
}

#[derive(prost::Message)]
pub(super) struct Declaration {
    /// Such as `numeric(5,2)`.
    #[prost(string, tag = "1")]
    pub(super) type_name: String,
}
