//! JSON lines on standard output.
//!
//! A record is durable once it is written, and synced if the output is a file. After a failed write
//! nothing more is written or settled. What a pipe has taken can't be followed further.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::{Destination, Opened, json};
use crate::config::Route;
use crate::pipeline::{Answer, Ordering, Shipment, Sink, SinkProfile};
use crate::{Error, Result, threads};

const WRITE_BYTES: usize = 64 << 10;

pub(super) struct Stdout;

impl Stdout {
    pub(super) fn new(route: &Route) -> Result<Self> {
        route.to_options.require_none("stdout").map(|()| Self)
    }
}

impl fmt::Display for Stdout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout")
    }
}

#[async_trait::async_trait]
impl Destination for Stdout {
    async fn open(&self) -> Result<Opened> {
        let mut output = Output::open().map_err(unwritable)?;
        let (sender, shipments) = mpsc::channel::<(Shipment, oneshot::Sender<Vec<Answer>>)>();
        threads::spawn("stdout", move || {
            let mut answer = Answer::Durable;
            for (shipment, reply) in shipments.iter().take_while(|(_, reply)| !reply.is_closed()) {
                if answer == Answer::Durable
                    && let Err(error) = output.write(&shipment)
                {
                    answer = Answer::Fatal(unwritable(error));
                }
                _ = reply.send(vec![answer.clone(); shipment.records.len()]);
            }
        })?;
        Ok(Opened::homeless(StdoutSink(sender)))
    }
}

struct StdoutSink(mpsc::Sender<(Shipment, oneshot::Sender<Vec<Answer>>)>);

impl Sink for StdoutSink {
    fn profile(&self) -> SinkProfile {
        SinkProfile {
            ordering: Ordering::NothingPassesAFailure,
            max_shipments_in_flight: 2,
            max_records_per_shipment: 2000,
            commits_checkpoints: false,
        }
    }

    fn send(&mut self, shipment: Shipment) -> BoxFuture<'static, Vec<Answer>> {
        let (reply, answers) = oneshot::channel();
        _ = self.0.send((shipment, reply));
        answers.map(Result::unwrap_or_default).boxed()
    }
}

/// Standard output without the standard library's line buffer, which would scan every byte again.
struct Output {
    file: File,
    is_regular_file: bool,
    lines: Vec<u8>,
}

impl Output {
    fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { is_regular_file: file.metadata()?.is_file(), file, lines: Vec::new() })
    }

    fn write(&mut self, shipment: &Shipment) -> io::Result<()> {
        for record in &shipment.records {
            json::write_line(&mut self.lines, record)?;
            if self.lines.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        self.flush()?;
        if self.is_regular_file { self.file.sync_data() } else { Ok(()) }
    }

    /// The lock keeps the lines of several routes whole.
    fn flush(&mut self) -> io::Result<()> {
        let _lock = io::stdout().lock();
        self.file.write_all(&self.lines)?;
        self.lines.clear();
        self.lines.shrink_to(2 * WRITE_BYTES);
        Ok(())
    }
}

fn unwritable(error: io::Error) -> Error {
    Error::failed(format!("cannot write to stdout: {error}"))
        .with_help("the events that weren't written are still unsent")
}
