use std::collections::BTreeSet;

use anyhow::Result;
use postroom_binlog::{FilePosition, Gtid, Gtids, Position};

const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const B: &str = "ffffffff-0000-11e1-9e33-c80aa9429562";

#[test]
fn gtids_are_read_in_any_form_and_written_in_one() -> Result<()> {
    let upper = A.to_uppercase();
    for (given, written) in [
        (String::new(), String::new()),
        (format!("{B}:7,\n{upper}:4-5:1-3:9"), format!("{A}:1-5:9,{B}:7")),
        (format!("{A}:Tag_1:2:1, {A}:3-3,{A}:a:5"), format!("{A}:3:a:5:tag_1:1-2")),
        ("7-2-18446744073709551615, 0-1-5".into(), "0-1-5,7-2-18446744073709551615".into()),
    ] {
        assert_eq!(given.parse::<Gtids>()?.to_string(), written);
    }
    let long_tag = "t".repeat(33);
    for rest in
        ["", ":", ":0", ":5-4", ":tag", ":1:tag", ":é:1", ":9223372036854775807", ":1,0-1-5"]
    {
        assert!(format!("{A}{rest}").parse::<Gtids>().is_err(), "{rest}");
    }
    for wrong in [&format!("{A}:{long_tag}:1"), "0-1", "0-1-5,0-2-6", "abc:1"] {
        assert!(wrong.parse::<Gtids>().is_err(), "{wrong}");
    }
    assert!(format!("{A}:1-2").parse::<Gtid>().is_err());
    Ok(())
}

#[test]
fn a_set_of_gtids_behaves_as_a_set() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let sources = [A.to_owned(), format!("{A}:tag"), B.to_owned()];
    let mut draw = |count: usize| -> Result<(Gtids, BTreeSet<String>)> {
        let (mut gtids, mut plain) = (Gtids::default(), BTreeSet::new());
        for _ in 0..random.usize(..count) {
            let text = format!("{}:{}", sources[random.usize(..3)], random.u8(1..10));
            let gtid: Gtid = text.parse()?;
            assert_eq!(gtid.to_string(), text);
            assert_eq!(gtids.contains(&gtid), !plain.insert(text));
            gtids.add(&gtid);
        }
        assert_eq!(Vec::from_iter(plain.clone()).join(",").parse::<Gtids>()?, gtids);
        assert_eq!(gtids.to_string().parse::<Gtids>()?, gtids);
        Ok((gtids, plain))
    };
    for _ in 0..300 {
        let (large, small) = (draw(60)?, draw(6)?);
        assert_eq!(large.0.covers(&small.0), large.1.is_superset(&small.1));
        assert_eq!(small.0.covers(&large.0), small.1.is_superset(&large.1));
    }
    Ok(())
}

#[test]
fn positions_are_partly_ordered() -> Result<()> {
    for (one, other, expected) in [
        ("b.000002:4", "b.000001:900", (true, false)),
        ("b.1000000:4", "b.999999:900", (true, false)),
        ("b.000001:4", "b.000001:4", (true, true)),
        ("b.000002:4", "c.000001:4", (false, false)),
        ("b.000001:4[0-1-6]", "b.000009:4[0-2-5]", (true, false)),
        ("b.000001:4[0-1-5]", "b.000001:4[0-2-5]", (false, false)),
        ("b.000001:4[0-1-6]", "b.000001:4[0-1-5,1-1-1]", (false, false)),
        ("b.000001:4[0-1-6]", "b.000002:4", (false, true)),
    ] {
        let (one, other): (Position, Position) = (one.parse()?, other.parse()?);
        assert_eq!((one.covers(&other), other.covers(&one)), expected, "{one} and {other}");
    }
    Ok(())
}

#[test]
fn a_stored_position_keeps_its_form() -> Result<()> {
    let text = "b.000002:40[0-1-6] replaying from b.000001:4[]";
    let json = r#"{"read":{"file":"b.000002:40","gtids":"0-1-6"},"replay_from":{"file":"b.000001:4","gtids":""}}"#;
    let position: Position = text.parse()?;
    assert_eq!(
        (position.to_string(), serde_json::to_string(&position)?),
        (text.into(), json.into())
    );
    assert_eq!(serde_json::from_str::<Position>(json)?, position);
    assert_eq!(position.oldest_needed().file, FilePosition::new("b.000001", 4));
    Ok(())
}
