//! Medians, tables and verdicts.

use super::measure::Usage;

/// The runs of one contender.
pub(crate) struct Series {
    pub(crate) name: &'static str,
    pub(crate) events: usize,
    pub(crate) runs: Vec<Usage>,
}

pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

impl Series {
    pub(crate) fn new(name: &'static str, events: usize) -> Self {
        Self { name, events, runs: Vec::new() }
    }

    fn median(&self, figure: impl Fn(&Usage) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    pub(crate) fn events_per_second(&self) -> f64 {
        self.median(|usage| self.events as f64 / usage.seconds)
    }
}

pub(crate) fn print_table(title: &str, all: &[&Series]) {
    println!("\n{title}; events of 1 KB; medians of {} runs.\n", all[0].runs.len());
    println!(
        "{:32}{:>9}{:>11}{:>17}{:>14}",
        "", "events", "events/s", "CPU-s per 100k", "peak RSS, MB"
    );
    for series in all {
        let (name, events, rate) = (series.name, series.events, series.events_per_second());
        let cpu = series.median(|usage| usage.cpu_seconds) * 100_000.0 / events as f64;
        let rss = series.median(|usage| usage.peak_rss_mb);
        println!("{name:32}{events:>9}{rate:>11.0}{cpu:>17.2}{rss:>14.1}");
    }
    println!();
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

pub(crate) fn at_least(what: &str, ratio: f64, target: f64) {
    println!("{what}: {ratio:.2} (target: {target:.2} or more, {})", verdict(ratio >= target));
}

pub(crate) fn at_most(what: &str, ratio: f64, target: f64) {
    println!("{what}: {ratio:.2} (target: {target:.2} or less, {})", verdict(ratio <= target));
}
