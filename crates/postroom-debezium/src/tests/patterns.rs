//! Where Java's regular expressions and Rust's would disagree.

use super::fixture::{assert_says, connector, insert, rejection, table, table_refusal, try_shape};
use crate::java::{Pattern, Rewrite};

#[track_caller]
fn assert_matches(java: &str, text: &str, but_not: &str) {
    let pattern = Pattern::new(java).unwrap();
    assert!(pattern.matches(text).unwrap(), "{java} should match {text:?}");
    assert!(!pattern.matches(but_not).unwrap(), "{java} shouldn't match {but_not:?}");
}

#[test]
fn a_pattern_must_match_the_whole_text() {
    assert_matches("a|ab", "ab", "abc");
    assert_matches("b", "b", "ab");
    assert_matches("^a$", "a", "a\n");
}

#[test]
fn classes_are_ascii() {
    assert_matches(r"\d+", "12", "١٢");
    assert_matches(r"\D", "١", "1");
    assert_matches(r"[\w-]+", "a_1-", "é");
    assert_matches(r"\W", "é", "e");
    assert_matches(r"\s+", " \t\n", "\u{a0}");
    assert_matches(r"\S", "\u{a0}", " ");
}

#[test]
fn posix_classes_have_javas_names_and_are_ascii() {
    assert_matches(r"\p{Alpha}+", "aZ", "é");
    assert_matches(r"[\p{Lower}_]+", "a_", "é");
    assert_matches(r"\p{Alnum}\p{Digit}\p{XDigit}", "z1f", "z1g");
    assert_matches(r"\p{Punct}+", "$_.", "a");
    assert_matches(r"\P{Upper}", "É", "E");
    assert_matches(r"\p{L}", "é", "1");
}

#[test]
fn quoted_text_and_escaped_punctuation_are_literal() {
    assert_matches(r"\Qa.b\E.", "a.bc", "axbc");
    assert_matches(r"\Q(a", "(a", "a");
    assert_matches(r"\<a\_b\>", "<a_b>", "a_b");
    assert_matches(r"a\\d", r"a\d", r"a\1");
}

#[test]
fn lookaround_and_back_references_work() {
    assert_matches(r"public\.(?!outbox).*", "public.item", "public.outbox");
    assert_matches(r".*(?<!_old)", "item", "item_old");
    assert_matches(r"(\w)\1", "aa", "ab");
}

#[test]
fn case_matters_unless_it_is_ignored() {
    assert_matches("item", "item", "Item");
    assert!(Pattern::ignoring_case("a|item").unwrap().matches("ITEM").unwrap());
}

#[test]
fn what_java_refuses_is_refused() {
    for java in ["(a", "a)", "a)(b", "a)|(b", "[a", "*a", "a\\"] {
        assert!(Pattern::new(java).is_err(), "{java}");
    }
}

#[test]
fn a_rewrite_answers_alike_when_it_remembers() {
    let mut rewrite = Rewrite::new(r"(?<domain>[a-z]+)\.(\w+)", "${domain}-events.$2").unwrap();
    for _ in 0..2 {
        assert_eq!(rewrite.apply("billing.Paid").unwrap().as_deref(), Some("billing-events.Paid"));
        assert_eq!(rewrite.apply("billing.Paid.v2").unwrap(), None);
    }
}

/// It matches any name, but only after a search that takes too long for `LONG_NAME`.
const SLOW: &str = r"((.|.|..)*\2#|.*)";
const LONG_NAME: &str = "social_security_number_of_the_customer_as_given";

#[test]
fn a_column_is_not_sent_if_a_pattern_gives_up_on_it() {
    let people = table("people", &["id int4 key", &format!("{LONG_NAME} text")]);
    for (option, prefix) in [
        ("column.exclude.list", r"public\.people\."),
        ("column.include.list", r"public\.people\."),
        ("column.mask.with.3.chars", r"public\.people\."),
        ("column.truncate.to.3.chars", r"public\.people\."),
        ("column.mask.hash.SHA-256.with.salt.pepper", r"public\.people\."),
        ("message.key.columns", "public.people:"),
    ] {
        let options = format!("{option}={prefix}{SLOW}");
        assert_says(&table_refusal(&options, &people), &["backtracks", LONG_NAME]);
        assert!(try_shape(&options, &[insert(&people, &["1", "123"])]).is_err(), "{option}");
    }
}

#[test]
fn a_table_is_neither_sent_nor_left_out_if_a_pattern_gives_up_on_it() {
    for option in [
        "table.exclude.list",
        "table.include.list",
        "schema.exclude.list",
        "snapshot.include.collection.list",
    ] {
        let error = connector(&format!("{option}={SLOW}")).captures(LONG_NAME, "t").unwrap_err();
        assert_says(&error.message, &[option, "backtracks"]);
    }
}

#[test]
fn a_record_is_rejected_if_a_transform_gives_up_on_its_topic() {
    let connect = "org.apache.kafka.connect.transforms";
    for options in [
        format!(
            "transforms.t.type={connect}.RegexRouter\ntransforms.t.regex={SLOW}\ntransforms.t.replacement=x"
        ),
        format!(
            "transforms.t.type={connect}.Filter\ntransforms.t.predicate=p\npredicates=p\n\
             predicates.p.type={connect}.predicates.TopicNameMatches\npredicates.p.pattern={SLOW}"
        ),
    ] {
        let event = insert(&table(LONG_NAME, &["id int4 key"]), &["1"]);
        assert_says(&rejection(&format!("transforms=t\n{options}"), event), &["backtracks"]);
    }
}
