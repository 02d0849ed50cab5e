//! A record as an AMQP message.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use postroom_model::Record;

use crate::sink::remote::{KEY_HEADER, text, unique_id};

const PERSISTENT: u8 = 2;
const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to";
/// RabbitMQ routes by the first two, and expects a list of tables in the third.
const RESERVED_HEADERS: [&str; 4] = ["CC", "BCC", "x-death", KEY_HEADER];
/// The most that the properties take in their frame beside the headers, and each header's framing.
const PROPERTIES_BYTES: usize = 1024;
const HEADER_FRAMING_BYTES: usize = 6;

/// `None` unless AMQP has room for the text where it wants a short string.
pub(super) fn short(text: &str) -> Option<ShortString> {
    ShortString::try_new(text).ok().filter(|_| !text.contains('\0'))
}

pub(super) fn routing_key(topic: &str) -> Result<ShortString, String> {
    // The nameless exchange would hand such a message to a waiting client, and to no queue.
    short(topic).filter(|_| !topic.starts_with(REPLY_PREFIX)).ok_or_else(|| {
        let topic = text::shown(topic);
        format!(
            "{topic} is an illegal routing key: it may have 255 bytes and no NUL, and may not \
             begin with {REPLY_PREFIX}"
        )
    })
}

/// Fails with the reason why RabbitMQ would never take them.
pub(super) fn properties(record: &Record, frame_bytes: usize) -> Result<BasicProperties, String> {
    let own = record.headers.iter().map(|header| {
        (
            text::name(&header.name, RESERVED_HEADERS.contains(&&*header.name)),
            header.value.as_deref(),
        )
    });
    let key = record.key.as_deref().map(|key| (KEY_HEADER.into(), Some(key)));
    let (mut headers, mut bytes) = (FieldTable::default(), PROPERTIES_BYTES);
    for (name, value) in own.chain(key) {
        bytes += name.len() + value.map_or(0, <[u8]>::len) + HEADER_FRAMING_BYTES;
        let name = short(&name).ok_or_else(|| {
            format!("header name {} is longer than 255 bytes", text::shown(&name))
        })?;
        headers.insert(name, value.map_or(AMQPValue::Void, |v| AMQPValue::LongString(v.into())));
    }
    if bytes > frame_bytes {
        return Err(format!("the headers are too large: RabbitMQ's frame_max is {frame_bytes}"));
    }

    let mut properties =
        BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers);
    let short_header = |name| short(str::from_utf8(record.header(name)?).ok()?);
    if let Some(id) = unique_id(record).and_then(|id| short(id.as_str())) {
        properties = properties.with_message_id(id);
    }
    if let Some(event_type) = short_header(postroom::header::TYPE) {
        properties = properties.with_type(event_type);
    }
    if let Some(content_type) = short_header("content-type") {
        properties = properties.with_content_type(content_type);
    }
    Ok(properties)
}
