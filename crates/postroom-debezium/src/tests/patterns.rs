//! Where Java's regular expressions and Rust's would disagree.

use crate::java::{Pattern, Rewrite};

#[track_caller]
fn assert_matches(java: &str, text: &str, but_not: &str) {
    let pattern = Pattern::new(java).unwrap();
    assert!(pattern.matches(text), "{java} should match {text:?}");
    assert!(!pattern.matches(but_not), "{java} shouldn't match {but_not:?}");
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
    assert!(Pattern::ignoring_case("a|item").unwrap().matches("ITEM"));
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
        assert_eq!(rewrite.apply("billing.Paid").as_deref(), Some("billing-events.Paid"));
        assert_eq!(rewrite.apply("billing.Paid.v2"), None);
    }
}
