//! One design's lunch hour: its processes are started and killed, round after round, then counted.

use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use clap::ValueEnum;
use indicatif::ProgressBar;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep_until};

use super::Result;
use super::design::{Design, KITCHEN, ORDERS, cook, create_files, open};
use super::parts::Part;

pub(super) const ROUNDS: u64 = 50;
/// A slow machine gets fewer rounds.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How long a process lives after its first piece of work.
const LIFETIME_US: Range<u64> = 1_000..80_000;

pub(super) struct Tally {
    pub(super) design: Design,
    pub(super) kills: u32,
    pub(super) orders: u32,
    pub(super) orders_lost: u32,
    pub(super) meals_with_no_order: u32,
    pub(super) meals_cooked_twice: u32,
}

struct Trial<'a> {
    design: Design,
    folder: &'a Path,
    deadline: Instant,
}

pub(super) async fn run(design: Design, progress: ProgressBar) -> Result<Tally> {
    let folder = tempfile::Builder::new().prefix("postroom-demo-").tempdir()?;
    create_files(folder.path()).await?;
    let trial = Trial { design, folder: folder.path(), deadline: Instant::now() + TIME_LIMIT };
    let mut kills = 0;
    while progress.position() < ROUNDS && Instant::now() < trial.deadline {
        kills += trial.round().await?;
        progress.set_message(format!("{kills} killed"));
        progress.inc(1);
    }
    if design.has_outbox() {
        trial.live(Part::LastRelay).await?;
    }
    trial.count(kills).await
}

impl Trial<'_> {
    /// Returns how many processes were killed.
    async fn round(&self) -> Result<u32> {
        if !self.design.has_outbox() {
            return self.live(Part::Shop).await.map(|()| 1);
        }
        tokio::try_join!(self.live(Part::Shop), self.live(Part::Relay))?;
        // The next relay would wait 6 s for the dead one's lease, where it can't see that it died.
        let mut shop = open(&self.folder.join(ORDERS)).await?;
        _ = sqlx::query("UPDATE postroom_leases SET expires_ms = 0").execute(&mut shop).await;
        Ok(2)
    }

    /// Runs a process to its death, and cooks the orders that a relay prints.
    async fn live(&self, part: Part) -> Result<()> {
        let is_heard = self.design == Design::OutboxAlone && !matches!(part, Part::Shop);
        let mut kitchen = open(&self.folder.join(KITCHEN)).await?;
        let mut child = self.spawn(part)?;
        let _lifeline = child.stdin.take();
        let mut stdout = BufReader::new(child.stdout.take().ok_or("a child has no stdout")?);
        let (mut is_doomed, mut is_killed) = (!matches!(part, Part::LastRelay), false);
        let (mut death, mut line, mut heard) = (None, Vec::new(), Vec::new());
        loop {
            tokio::select! {
                biased;
                () = sleep_until(death.unwrap_or(self.deadline)), if is_doomed => {
                    child.start_kill()?;
                    (is_doomed, is_killed) = (false, true);
                }
                read = stdout.read_until(b'\n', &mut line) => {
                    read?;
                    // Half a line was never reported as sent.
                    if !line.ends_with(b"\n") {
                        break;
                    }
                    death.get_or_insert(Instant::now() + lifetime(part));
                    heard.push(std::mem::take(&mut line));
                }
            }
        }
        // Afterwards, since cooking would put off the kill.
        for line in heard.iter().filter(|_| is_heard) {
            let record: serde_json::Value = serde_json::from_slice(line)?;
            cook(&mut kitchen, record["key"].as_str().unwrap_or_default()).await?;
        }
        let mut log = String::new();
        child.stderr.take().ok_or("a child has no stderr")?.read_to_string(&mut log).await?;
        let status = child.wait().await?;
        match status.success() || is_killed && status.code().is_none() {
            true => Ok(()),
            false => Err(format!("the demo's {} ended with {status}:\n{log}", word(part)).into()),
        }
    }

    fn spawn(&self, part: Part) -> Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["demo", "--part", &word(part), "--design", &word(self.design)]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, so that Ctrl-C reaches only the demo.
        Ok(command.current_dir(self.folder).process_group(0).kill_on_drop(true).spawn()?)
    }

    async fn count(&self, kills: u32) -> Result<Tally> {
        let mut shop = open(&self.folder.join(ORDERS)).await?;
        let kitchen = self.folder.join(KITCHEN);
        sqlx::query("ATTACH ? AS kitchen").bind(kitchen.to_str()).execute(&mut shop).await?;
        let counts = sqlx::query_as(
            "SELECT (SELECT count(*) FROM orders),
                    (SELECT count(*) FROM orders WHERE id NOT IN (SELECT order_id FROM meals)),
                    (SELECT count(*) FROM meals WHERE order_id NOT IN (SELECT id FROM orders)),
                    (SELECT count(*) FROM (SELECT 1 FROM meals GROUP BY order_id HAVING count(*) > 1))",
        );
        let (orders, orders_lost, meals_with_no_order, meals_cooked_twice) =
            counts.fetch_one(&mut shop).await?;
        let design = self.design;
        Ok(Tally { design, kills, orders, orders_lost, meals_with_no_order, meals_cooked_twice })
    }
}

/// A relay works in short bursts and mostly sleeps, so half of its lives end within the first burst.
fn lifetime(part: Part) -> Duration {
    match matches!(part, Part::Relay) && fastrand::bool() {
        true => Duration::ZERO,
        false => Duration::from_micros(fastrand::u64(LIFETIME_US)),
    }
}

/// How a value is written on the command line.
fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
