//! Names and ports that let tests run side by side.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// The all-powerful account on every server.
pub const USER: &str = "admin";

/// The password of every account. It is easy to spot, so a relay's output is searched for it.
pub const PASSWORD: &str = "pa55-never-printed";

/// Below the range that kernels give to outgoing connections, one of which could otherwise take a
/// server's port while it restarts.
const PORTS: Range<u16> = 15_000..32_000;

/// `prefix` and a number that this process hands out once.
pub fn unique_name(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A loopback port that nothing listens on, and that this process hasn't handed out before.
pub fn free_port() -> Result<u16> {
    // A random start keeps two test processes apart.
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    PORTS
        .map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16)
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .context("no loopback port is free")
}
