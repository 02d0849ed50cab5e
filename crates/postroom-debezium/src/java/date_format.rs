//! `SimpleDateFormat`, in UTC and in American English, as Connect's transforms use it.
//!
//! The calendar is Gregorian throughout, as PostgreSQL's is. Java's is Julian before 1582.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const WRITTEN_LETTERS: &str = "yYMwDdEuaHkKhmsSzZX";
const READ_LETTERS: &str = "yMdEaHkKhmsSZX";

/// `None` beyond the years -9999 to 9999.
pub(crate) fn civil_time(time_ms: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_millis(time_ms)).ok()
}

#[derive(Clone)]
pub(crate) struct DateFormat(Vec<Part>);

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl DateFormat {
    /// The error says what is wrong with the pattern.
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        let (mut parts, mut is_quoted) = (Vec::new(), false);
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            if c == '\'' && chars.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !c.is_ascii_alphabetic() {
                parts.push(Part::Literal(c));
            } else if WRITTEN_LETTERS.contains(c) {
                let repeats = std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                if repeats >= 64 {
                    return Err(format!("it repeats the letter {c} too often"));
                }
                parts.push(Part::Field(c, 1 + repeats));
            } else {
                return Err(format!(
                    "postroom has only the letters {WRITTEN_LETTERS}, and not {c}"
                ));
            }
        }
        if is_quoted { Err("a quote is never closed".to_owned()) } else { Ok(Self(parts)) }
    }

    /// A part of the pattern that [`Self::parse`] can't read. A year of two digits depends on today.
    pub(crate) fn unreadable(&self) -> Option<String> {
        self.0.iter().find_map(|part| match *part {
            Part::Field(letter, count)
                if !READ_LETTERS.contains(letter) || letter == 'y' && count < 3 =>
            {
                Some(letter.to_string().repeat(count))
            }
            _ => None,
        })
    }

    pub(crate) fn format(&self, time_ms: i64) -> Option<String> {
        let time = civil_time(time_ms)?;
        let mut text = String::new();
        for part in &self.0 {
            match *part {
                Part::Literal(c) => text.push(c),
                Part::Field(letter, count) => text += &format_field(time, letter, count)?,
            }
        }
        Some(text)
    }

    /// Like Java's, it ignores what follows the pattern, and lets a field overflow into the next.
    pub(crate) fn parse(&self, mut text: &str) -> Option<i64> {
        let (mut year, mut month, mut day, mut clock_ms) = (1970, 1, 1, 0);
        let has_half_days = self.0.iter().any(|part| matches!(part, Part::Field('h' | 'K', _)));
        for (at, part) in self.0.iter().enumerate() {
            let (letter, count) = match *part {
                Part::Field(letter, count) => (letter, count),
                Part::Literal(c) => {
                    text = text.strip_prefix(c)?;
                    continue;
                }
            };
            text = text.trim_start_matches([' ', '\t']);
            // Only a number that runs into the next one has a fixed width.
            let abuts = self.0.get(at + 1).is_some_and(|next| next.is_number());
            let width = if abuts { count } else { usize::MAX };
            match letter {
                'E' => _ = take_name(&mut text, &DAYS)?,
                'M' if count >= 3 => month = take_name(&mut text, &MONTHS)? + 1,
                'a' => {
                    let half = take_name(&mut text, &["AM", "PM"])?;
                    clock_ms += half * i64::from(has_half_days) * 12 * 3_600_000;
                }
                'Z' | 'X' => clock_ms -= take_offset_ms(&mut text)?,
                _ => match (letter, take_number(&mut text, width)?) {
                    ('y', number) => year = number,
                    ('M', number) => month = number,
                    ('d', number) => day = number,
                    ('h', 12) | ('k', 24) => {}
                    ('m', number) => clock_ms += number * 60_000,
                    ('s', number) => clock_ms += number * 1000,
                    ('S', number) => clock_ms += number,
                    (_, hours) => clock_ms += hours * 3_600_000,
                },
            }
        }
        let year = i16::try_from(year + (month - 1).div_euclid(12)).ok()?;
        let first = Date::new(year, (month - 1).rem_euclid(12) as i8 + 1, 1).ok()?;
        let days = first.duration_since(EPOCH.date()).as_hours() / 24 + day - 1;
        Some(days * 86_400_000 + clock_ms)
    }
}

impl Part {
    fn is_number(self) -> bool {
        matches!(self, Self::Field(letter, count) if "ydHkKhmsS".contains(letter) || letter == 'M' && count < 3)
    }
}

fn format_field(time: DateTime, letter: char, count: usize) -> Option<String> {
    let name = |name: &str| Some(if count < 4 { &name[..3] } else { name }.to_owned());
    let weekday = time.weekday().to_sunday_zero_offset();
    // A week begins on Sunday, and belongs to the year of its Saturday.
    let saturday =
        || time.checked_add(SignedDuration::from_hours(24 * i64::from(6 - weekday))).ok();
    let year = |year: i16| if count == 2 { year.rem_euclid(100) } else { year };
    let number: i16 = match letter {
        'M' if count >= 3 => return name(MONTHS[usize::from(time.month().unsigned_abs()) - 1]),
        'E' => return name(DAYS[usize::from(weekday.unsigned_abs())]),
        'a' => return Some(if time.hour() < 12 { "AM" } else { "PM" }.to_owned()),
        'z' => {
            return Some(if count < 4 { "UTC" } else { "Coordinated Universal Time" }.to_owned());
        }
        'Z' => return Some("+0000".to_owned()),
        'X' => return Some("Z".to_owned()),
        'y' => year(time.year()),
        'Y' => year(saturday()?.year()),
        'w' => (saturday()?.day_of_year() - 1) / 7 + 1,
        'M' => time.month().into(),
        'D' => time.day_of_year(),
        'd' => time.day().into(),
        'u' => time.weekday().to_monday_one_offset().into(),
        'H' => time.hour().into(),
        'k' => ((time.hour() + 23) % 24 + 1).into(),
        'K' => (time.hour() % 12).into(),
        'h' => ((time.hour() + 11) % 12 + 1).into(),
        'm' => time.minute().into(),
        's' => time.second().into(),
        _ => time.millisecond(),
    };
    Some(format!("{number:0count$}"))
}

/// It fits in 32 bits, so sums of such numbers in any unit fit in 64.
fn take_number(text: &mut &str, width: usize) -> Option<i64> {
    let length = text.bytes().take(width).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    digits.parse::<i32>().ok().map(i64::from)
}

/// Which of these names comes next, in full or as its first three letters.
fn take_name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let spellings =
        (0..).zip(names).flat_map(|(at, name)| [(at, *name), (at, &name[..name.len().min(3)])]);
    for (at, name) in spellings {
        if let Some((_, rest)) =
            text.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name))
        {
            *text = rest;
            return Some(at);
        }
    }
    None
}

/// `Z`, or a sign and hours, perhaps with minutes.
fn take_offset_ms(text: &mut &str) -> Option<i64> {
    let (sign, rest) = text.split_at_checked(1)?;
    *text = rest;
    let sign = match sign {
        "Z" => return Some(0),
        "+" => 1,
        "-" => -1,
        _ => return None,
    };
    let hours = take_number(text, 2)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    Some(sign * (hours * 60 + take_number(text, 2).unwrap_or(0)) * 60_000)
}

#[cfg(test)]
mod tests {
    use super::DateFormat;

    #[test]
    fn what_is_written_is_read_back() {
        let time_ms = 1_704_467_045_000;
        for (pattern, text) in [
            ("yyyyMMddHHmmss", "20240105150405"),
            ("EEE, d MMMM yyyy h:mm:ss a X", "Fri, 5 January 2024 3:04:05 PM Z"),
        ] {
            let format = DateFormat::new(pattern).unwrap();
            assert_eq!(format.format(time_ms).unwrap(), text);
            assert_eq!(format.parse(text), Some(time_ms));
        }
    }

    #[test]
    fn bad_patterns_texts_and_times_are_refused() {
        assert!(DateFormat::new("yyyy-MM-ddTHH").is_err() && DateFormat::new("'a").is_err());
        assert_eq!(DateFormat::new("dd.MM.yy").unwrap().unreadable().unwrap(), "yy");
        let format = DateFormat::new("yyyy-MMM-dd X").unwrap();
        for text in ["", "2024-é", "2024-Jan-01 é", "99999-Jan-01 Z", "2024-Jan-99999999999 Z"] {
            assert_eq!(format.parse(text), None, "{text}");
        }
        assert_eq!(format.format(i64::MAX), None);
    }
}
