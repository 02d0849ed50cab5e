//! What the demo shows: progress on stderr, and the counts on stdout.

use std::io::IsTerminal;

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::design::Design;
use super::trial::{ROUNDS, Tally};

pub(super) const INTRODUCTION: &str = "\
A lunch service saves paid orders in one SQLite file, and its kitchen cooks from
another. Here it is, built four ways. Each is running as real processes, which
are being killed with SIGKILL at random moments.
";

const HEADINGS: [[&str; 2]; 5] = [
    ["processes", "killed"],
    ["orders", "paid"],
    ["orders", "lost"],
    ["meals with", "no order"],
    ["meals cooked", "twice"],
];
const NAME_WIDTH: usize = 17;
const GAP: usize = 3;

pub(super) struct Progress(MultiProgress);

impl Progress {
    pub(super) fn new() -> Self {
        Self(MultiProgress::new())
    }

    /// It is drawn only on a terminal, and is cleared when it is dropped.
    pub(super) fn of(&self, design: Design) -> ProgressBar {
        let style = ProgressStyle::with_template("  {prefix:17}   {bar:40.cyan/dim}  {msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─");
        let bar = ProgressBar::new(ROUNDS).with_style(style).with_prefix(design.name());
        self.0.add(bar.with_finish(ProgressFinish::AndClear))
    }
}

pub(super) fn json(tallies: &[Tally]) -> String {
    let design = |tally: &Tally| {
        serde_json::json!({
            "design": tally.design.name(),
            "kills": tally.kills,
            "orders": tally.orders,
            "orders_lost": tally.orders_lost,
            "meals_with_no_order": tally.meals_with_no_order,
            "meals_cooked_twice": tally.meals_cooked_twice,
        })
    };
    format!(
        "{:#}",
        serde_json::json!({ "designs": tallies.iter().map(design).collect::<Vec<_>>() })
    )
}

pub(super) fn table(tallies: &[Tally]) -> String {
    let widths = HEADINGS.map(|[upper, lower]| upper.len().max(lower.len()) + GAP);
    let heading = |line: usize| {
        let cells = HEADINGS.iter().zip(widths).map(|(h, width)| format!("{:>width$}", h[line]));
        format!("  {:NAME_WIDTH$}{}", "", cells.collect::<String>())
    };
    let rule = "─".repeat(NAME_WIDTH + widths.iter().sum::<usize>());
    let mut lines = vec![heading(0), heading(1), format!("  {rule}")];
    for tally in tallies {
        let harms = harms(tally);
        let row = if harms == [0; 3] { AnsiColor::Green.on_default().bold() } else { Style::new() };
        let alarm = |count| if count > 0 { AnsiColor::Red.on_default().bold() } else { row };
        let cells = [(tally.kills, row), (tally.orders, row)].into_iter();
        let cells = cells.chain(harms.map(|count| (count, alarm(count)))).zip(widths);
        let cells = cells.map(|((count, style), width)| paint(style, format!("{count:>width$}")));
        let name = paint(row, format!("{:NAME_WIDTH$}", tally.design.name()));
        lines.push(format!("  {name}{}", cells.collect::<String>()));
    }
    lines.push(String::new());
    lines.extend(tallies.iter().map(|tally| {
        let name = format!("{:NAME_WIDTH$}", tally.design.name());
        format!("  {}   {}", paint(Style::new().bold(), name), lesson(tally))
    }));
    lines.push(next_steps());
    lines.join("\n")
}

fn harms(tally: &Tally) -> [u32; 3] {
    [tally.orders_lost, tally.meals_with_no_order, tally.meals_cooked_twice]
}

/// It follows the counts, whatever was expected of the design.
fn lesson(tally: &Tally) -> &'static str {
    match harms(tally).map(|count| count > 0) {
        [true, _, _] => "Killed between two writes: paid for, and never cooked.",
        [_, true, _] => "Killed between two writes: cooked, and never paid for.",
        [_, _, true] => "One write, so nothing is lost. But a killed relay resends.",
        _ if tally.design == Design::OutboxWithInbox => {
            "The inbox drops the repeats. Every order is cooked once."
        }
        _ => "No kill landed in its gap this time.",
    }
}

/// The program is named as it was started, since it may not be on the PATH.
fn next_steps() -> String {
    let postroom = std::env::args().next().unwrap_or("postroom".to_owned());
    format!(
        r#"
The last two ran postroom's own relay. Try it on files of your own:

  {postroom} init sqlite://orders.db
  {postroom} init sqlite://kitchen.db --inbox
  sqlite3 orders.db "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                     VALUES ('order', '8812', 'order.paid', json_object('total', 240))"
  {postroom} peek --from sqlite://orders.db
  {postroom} run --from sqlite://orders.db --to sqlite://kitchen.db --once
  sqlite3 kitchen.db "SELECT key, event_type, payload FROM inbox"

For PostgreSQL, MySQL and Kafka, see `{postroom} run --help`."#
    )
}

fn paint(style: Style, text: String) -> String {
    let has_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if has_colour { format!("{style}{text}{style:#}") } else { text }
}
