//! A record as a consumer sees it, and the readers of postroom's stdout.

use std::io::PipeReader;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;

use crate::wait::PATIENCE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub topic: String,
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    /// The last header of that name, which is the one that Kafka's clients return.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(found, _)| found == name)?;
        str::from_utf8(value.as_deref()?).ok()
    }
}

/// A relay's stdout, read only as far as the test says.
pub struct Pipe(BufReader<Receiver>);

impl Pipe {
    pub fn new(reader: PipeReader) -> Result<Self> {
        Ok(Self(BufReader::new(Receiver::from_owned_fd(reader.into())?)))
    }

    /// The next `count` records, or fewer if the relay ends first.
    pub async fn read(&mut self, count: usize) -> Result<Vec<Record>> {
        let mut output = Vec::new();
        for _ in 0..count {
            let line = timeout(PATIENCE, self.0.read_until(b'\n', &mut output));
            if line.await.context("gave up waiting for a record")?? == 0 {
                break;
            }
        }
        parse_lines(&output)
    }

    pub async fn read_to_end(mut self) -> Result<Vec<Record>> {
        self.read(usize::MAX).await
    }
}

#[derive(Deserialize)]
struct Line {
    topic: String,
    partition: Option<i32>,
    key: Option<String>,
    key_b64: Option<String>,
    value: Option<String>,
    value_b64: Option<String>,
    headers: Vec<(String, Option<HeaderValue>)>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum HeaderValue {
    Text(String),
    Binary { b64: String },
}

/// The records in the output of `--to stdout`. A last line without its newline doesn't count: its
/// writer is still at it, or was killed.
pub fn parse_lines(output: &[u8]) -> Result<Vec<Record>> {
    let lines = output.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let describe = |line| format!("not a record: {:.300}", String::from_utf8_lossy(line));
    lines.map(|line| parse_line(line).with_context(|| describe(line))).collect()
}

fn parse_line(line: &[u8]) -> Result<Record> {
    let line: Line = serde_json::from_slice(line)?;
    let headers = line.headers.into_iter().map(|(name, value)| match value {
        Some(HeaderValue::Binary { b64 }) => Ok((name, bytes(None, Some(b64))?)),
        Some(HeaderValue::Text(text)) => Ok((name, Some(text.into_bytes()))),
        None => Ok((name, None)),
    });
    Ok(Record {
        topic: line.topic,
        partition: line.partition,
        key: bytes(line.key, line.key_b64)?,
        value: bytes(line.value, line.value_b64)?,
        headers: headers.collect::<Result<_>>()?,
    })
}

fn bytes(text: Option<String>, base64: Option<String>) -> Result<Option<Vec<u8>>> {
    match base64 {
        Some(base64) => Ok(Some(BASE64_STANDARD.decode(base64)?)),
        None => Ok(text.map(String::into_bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = concat!(
        r#"{"topic":"t","partition":null,"key":"k","value_b64":"/w==","#,
        r#""headers":[["id","7"],["raw",{"b64":"/g=="}],["none",null]],"timestamp":null}"#,
        "\n"
    );

    #[test]
    fn text_and_base64_both_become_bytes() -> Result<()> {
        let [record] = &parse_lines(LINE.as_bytes())?[..] else { panic!("expected one record") };
        assert_eq!(record.key.as_deref(), Some(&b"k"[..]));
        assert_eq!(record.value, Some(vec![0xff]));
        assert_eq!(record.header("id"), Some("7"));
        assert_eq!(record.headers[1..], [("raw".into(), Some(vec![0xfe])), ("none".into(), None)]);
        Ok(())
    }

    #[test]
    fn only_the_last_line_may_be_unfinished() {
        let half = &LINE[..20];
        assert_eq!(parse_lines(format!("{LINE}{half}").as_bytes()).unwrap().len(), 1);
        assert!(parse_lines(format!("{half}\n{LINE}").as_bytes()).is_err());
    }
}
