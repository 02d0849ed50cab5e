//! SIGTERM and SIGINT, which both ask for a clean stop, and SIGHUP, which asks for a reload.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on, neither ends the process by itself.
    pub(crate) fn catch() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }
}

/// From here on, SIGHUP doesn't end the process.
pub(crate) fn catch_hangups() -> io::Result<Signal> {
    signal(SignalKind::hangup())
}
