//! libpq's settings for noticing a server that has vanished.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use super::ConfigError;
use super::parameters::Parameters;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Keepalive {
    is_on: bool,
    idle_seconds: u32,
    interval_seconds: u32,
    count: u32,
    /// Zero leaves it to the system.
    user_timeout_ms: u32,
}

impl Keepalive {
    /// Far shorter than the system's. Long queries have no time limit, so only this ends them.
    pub const USUAL: Self =
        Self { is_on: true, idle_seconds: 10, interval_seconds: 5, count: 3, user_timeout_ms: 0 };

    pub(super) fn resolve(given: &Parameters) -> Result<Self, ConfigError> {
        let number = |keyword: &'static str| {
            given.get(keyword).map(str::parse::<u32>).transpose().map_err(|_| {
                let help = format!("write it without a unit, as in {keyword}=1");
                ConfigError::new(format!("{keyword} is not a whole number"), help)
            })
        };
        // Zero asks for the default. Linux takes nothing above these limits.
        let within = |keyword, usual: u32, most: u32| {
            Ok(number(keyword)?.filter(|given| *given > 0).map_or(usual, |given| given.min(most)))
        };
        let usual = Self::USUAL;
        Ok(Self {
            is_on: number("keepalives")? != Some(0),
            idle_seconds: within("keepalives_idle", usual.idle_seconds, 32767)?,
            interval_seconds: within("keepalives_interval", usual.interval_seconds, 32767)?,
            count: within("keepalives_count", usual.count, 127)?,
            user_timeout_ms: within("tcp_user_timeout", 0, i32::MAX.unsigned_abs())?,
        })
    }

    pub fn apply(&self, socket: &impl AsFd) -> io::Result<()> {
        let socket = SockRef::from(socket);
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(Duration::from_millis(self.user_timeout_ms.into())))?;
        if !self.is_on {
            return Ok(());
        }
        let probes = TcpKeepalive::new()
            .with_time(Duration::from_secs(self.idle_seconds.into()))
            .with_interval(Duration::from_secs(self.interval_seconds.into()))
            .with_retries(self.count);
        socket.set_tcp_keepalive(&probes)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::ConnectConfig;

    #[test]
    fn the_settings_reach_the_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let applied = |query: &str| {
            let config = ConnectConfig::resolve(&format!("postgres://h?{query}"), &[], &|_| None);
            let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            config.unwrap().keepalive.apply(&stream).unwrap();
            let socket = SockRef::from(&stream);
            socket.keepalive().unwrap().then(|| socket.tcp_keepalive_time().unwrap().as_secs())
        };
        let queries = ["", "keepalives=1&keepalives_idle=30&keepalives_count=999", "keepalives=0"];
        assert_eq!(queries.map(applied), [Some(10), Some(30), None]);
    }
}
