use std::io::{ErrorKind, Read, Write};

use postroom_model::{Change, Column, Relation, ReplicaIdentity, Value};

use super::*;
use crate::test_server::{connected, frame, replay, sized, text};

const OID: &[u8] = &[0, 0, 0, 9];
const LONG_WAIT: Duration = Duration::from_secs(10);

fn long(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

fn wal_data(fields: &[&[u8]]) -> Vec<u8> {
    frame(b'd', &[b"w", &long(100), &long(0), &long(0), &fields.concat()])
}

fn change(change: Change) -> Message {
    Message::Change { relation_oid: 9, lsn: Lsn(100), change }
}

/// One frame of each kind, with what it means.
fn samples() -> Vec<(Vec<u8>, Option<Message>)> {
    let column = Column { name: "id".into(), type_oid: 23, type_modifier: -1, is_key: true };
    let relation = Relation {
        oid: 9,
        schema: "s".into(),
        name: "t".into(),
        columns: vec![column],
        replica_identity: Some(ReplicaIdentity::Default),
    };
    let commit_time_us = POSTGRES_EPOCH_UNIX_US + 5;
    vec![
        (
            frame(b'd', &[b"k", &long(7), &long(0), &[1]]),
            Some(Message::Keepalive { wal_end: Lsn(7), reply_requested: true }),
        ),
        (
            wal_data(&[b"B", &long(200), &long(5), &[0, 0, 0, 3]]),
            Some(Message::Begin { xid: 3, lsn: Lsn(100), commit_lsn: Lsn(200), commit_time_us }),
        ),
        (
            wal_data(&[b"O", &long(1), b"origin\0"]),
            Some(Message::Origin { name: "origin".into(), lsn: Lsn(1) }),
        ),
        (
            wal_data(&[b"M\x01", &long(2), b"audit\0", &sized(b"hi")]),
            Some(Message::Logical {
                prefix: "audit".into(),
                content: text("hi"),
                transactional: true,
                lsn: Lsn(2),
            }),
        ),
        (wal_data(&[b"Y", OID, b"s\0mood\0"]), None),
        (frame(b'N', &[b"Mnotice\0\0"]), None),
        (
            wal_data(&[b"R", OID, b"s\0t\0d\0\x01\x01id\0", &[0, 0, 0, 23], &[255; 4]]),
            Some(Message::Relation(relation)),
        ),
        (
            wal_data(&[b"I", OID, b"N\0\x02t", &sized(b"one"), b"n"]),
            Some(change(Change::Insert { after: vec![text("one"), Value::Null] })),
        ),
        (
            wal_data(&[b"U", OID, b"N\0\x01u"]),
            Some(change(Change::Update { before: None, after: vec![Value::UnchangedToast] })),
        ),
        (
            wal_data(&[b"U", OID, b"K\0\x01t", &sized(b"1"), b"N\0\x01t", &sized(b"2")]),
            Some(change(Change::Update { before: Some(vec![text("1")]), after: vec![text("2")] })),
        ),
        (
            wal_data(&[b"D", OID, b"O\0\x01t", &sized(b"2")]),
            Some(change(Change::Delete { before: vec![text("2")] })),
        ),
        (
            wal_data(&[b"T", &[0, 0, 0, 1, 0], OID]),
            Some(Message::Truncate { relation_oids: vec![9], lsn: Lsn(100) }),
        ),
        (
            wal_data(&[b"C\0", &long(200), &long(248), &long(5)]),
            Some(Message::Commit { commit_lsn: Lsn(200), end_lsn: Lsn(248) }),
        ),
    ]
}

fn read_to_end(bytes: Vec<u8>, max_value_bytes: usize) -> (Vec<Message>, Error) {
    let mut wire = replay(bytes);
    wire.max_value_bytes = max_value_bytes;
    let mut stream = ReplicationStream::new(wire, &Plugin::pgoutput("p"), false);
    let mut messages = Vec::new();
    loop {
        let step = stream.next_buffered().and_then(|message| match message {
            Some(message) => {
                messages.push(message);
                Ok(())
            }
            None => stream.fill(LONG_WAIT).map(drop),
        });
        if let Err(error) = step {
            return (messages, error);
        }
    }
}

#[test]
fn a_message_is_decoded_when_its_last_byte_arrives() {
    let (wire, mut server) = connected();
    let mut stream = ReplicationStream::new(wire, &Plugin::pgoutput("p"), false);
    for (bytes, expected) in samples() {
        for byte in bytes {
            assert_eq!(stream.next_buffered().unwrap(), None);
            server.write_all(&[byte]).unwrap();
            assert_eq!(stream.fill(LONG_WAIT).unwrap(), 1);
        }
        assert_eq!(stream.next_buffered().unwrap(), expected);
    }
    assert_eq!(stream.fill(Duration::ZERO).unwrap(), 0);
    assert_eq!(stream.fill(Duration::from_millis(1)).unwrap(), 0);
}

#[test]
fn only_values_over_the_limit_are_passed_over() {
    for limit in [10, 1_000_000] {
        let fitting = "x".repeat(limit);
        let large = sized(&vec![b'y'; limit + 1]);
        let insert = wal_data(&[b"I", OID, b"N\0\x02t", &large, b"t", &sized(fitting.as_bytes())]);
        let after = vec![Value::TooLarge { size_bytes: limit as u64 + 1 }, text(&fitting)];
        let (messages, _) = read_to_end(insert.repeat(2), limit);
        assert!(messages == vec![change(Change::Insert { after }); 2], "limit {limit}");
    }
}

#[test]
fn the_end_of_the_stream_is_an_error() {
    for bytes in [Vec::new(), frame(b'c', &[]), frame(b'C', &[b"COPY 0\0"])] {
        assert!(matches!(read_to_end(bytes, usize::MAX).1, Error::Io(_)));
    }
    let (_, error) = read_to_end(frame(b'E', &[b"SFATAL\0C57P01\0Mbye\0Hwait\0\0"]), usize::MAX);
    let Error::Server(error) = error else { panic!("{error:?}") };
    assert_eq!((&*error.code, &*error.message), ("57P01", "bye"));
    assert_eq!(error.detail, None);
}

#[test]
fn a_message_of_the_wrong_length_is_refused() {
    for (bytes, _) in samples().into_iter().filter(|(_, message)| message.is_some()) {
        let body = &bytes[5..];
        let cut_short = (0..body.len()).map(|length| frame(b'd', &[&body[..length]]));
        for damaged in cut_short.chain([frame(b'd', &[body, b"x"])]) {
            let (messages, error) = read_to_end(damaged, usize::MAX);
            assert!(messages.is_empty() && matches!(error, Error::Protocol(_)), "{error:?}");
        }
    }
}

#[test]
fn garbage_never_panics() {
    let intact: Vec<u8> = samples().into_iter().flat_map(|(bytes, _)| bytes).collect();
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = intact.clone();
        for _ in 0..random.usize(1..6) {
            bytes[random.usize(..intact.len())] = random.u8(..);
        }
        let limit = if random.bool() { 2 } else { usize::MAX };
        let outcome = std::panic::catch_unwind(|| read_to_end(bytes, limit));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

#[test]
fn finishing_confirms_and_waits_for_the_server() {
    let (wire, mut server) = connected();
    let last_words = [wal_data(&[b"?"]), frame(b'c', &[]), frame(b'Z', &[b"I"])];
    server.write_all(&last_words.concat()).unwrap();
    ReplicationStream::new(wire, &Plugin::pgoutput("p"), false)
        .finish(Lsn(248), Lsn(248), LONG_WAIT)
        .unwrap();

    let mut sent = Vec::new();
    server.read_to_end(&mut sent).unwrap();
    assert_eq!(sent[..30], [&b"d\0\0\0\x26r"[..], &long(248).repeat(3)].concat());
    assert_eq!(sent[45..69], [long(248), long(0), long(248)].concat(), "it is withdrawn");
    assert_eq!(sent[77..], *b"\0c\0\0\0\x04X\0\0\0\x04");
}

#[test]
fn finishing_without_an_answer_is_not_success() {
    let (wire, _server) = connected();
    let result = ReplicationStream::new(wire, &Plugin::pgoutput("p"), false).finish(
        Lsn(248),
        Lsn(248),
        Duration::from_millis(10),
    );
    assert!(matches!(result, Err(Error::Io(error)) if error.kind() == ErrorKind::TimedOut));
}
