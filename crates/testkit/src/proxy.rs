//! A TCP proxy that breaks connections in the ways that networks do.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{free_port, wait_until};

/// A fault strikes the open connections for good, and new ones until [`Proxy::heal`].
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _accepting: JoinSet<io::Result<()>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    #[default]
    None,
    SwallowReplicationReplies,
    SwallowReplies,
    SwallowAll,
    Cut,
}

#[derive(Default)]
struct Shared {
    /// Healing replaces the channel, so only later connections hear of it.
    fault: watch::Sender<watch::Sender<Fault>>,
    connections: AtomicUsize,
}

impl Proxy {
    /// A proxy on a free port, for the server on `server_port`.
    pub async fn start(server_port: u16) -> Result<Self> {
        Self::on_port(free_port()?, server_port).await
    }

    pub(crate) async fn on_port(port: u16, server_port: u16) -> Result<Self> {
        let mut listener = None;
        // An earlier proxy on this port closes it only once its task has been dropped.
        wait_until("the proxy's port is free", async || {
            listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.ok();
            Ok(listener.is_some())
        })
        .await?;
        let shared = Arc::<Shared>::default();
        let accepting = listener.map(|listener| accept(listener, server_port, Arc::clone(&shared)));
        Ok(Self { port, _accepting: accepting.into_iter().collect(), shared })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections clients have made, whether or not they got through.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }

    /// Closes connections.
    pub fn cut(&self) {
        self.strike(Fault::Cut);
    }

    /// Swallows everything, and doesn't even tell one side that the other has closed.
    pub fn black_hole(&self) {
        self.strike(Fault::SwallowAll);
    }

    /// Lets requests through, and swallows the answers.
    pub fn withhold_replies(&self) {
        self.strike(Fault::SwallowReplies);
    }

    /// The same, for PostgreSQL's replication connections alone.
    pub fn withhold_replication(&self) {
        self.strike(Fault::SwallowReplicationReplies);
    }

    /// Lets new connections work again.
    pub fn heal(&self) {
        self.shared.fault.send_replace(watch::Sender::default());
    }

    fn strike(&self, fault: Fault) {
        self.shared.fault.borrow().send_modify(|current| *current = fault.max(*current));
    }
}

async fn accept(listener: TcpListener, server_port: u16, shared: Arc<Shared>) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await?;
        shared.connections.fetch_add(1, Ordering::Relaxed);
        let fault = shared.fault.borrow().clone();
        connections.spawn(carry(client, server_port, fault));
        while connections.try_join_next().is_some() {}
    }
}

async fn carry(
    mut client: TcpStream,
    server_port: u16,
    fault: watch::Sender<Fault>,
) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let mut changes = fault.subscribe();
    let is_replication = AtomicBool::new(false);
    let swallows_request = |bytes: &[u8]| {
        // A startup message has its length, then the protocol's major version.
        if bytes.get(4..6) == Some(&[0, 3]) {
            let asks_for_it = bytes.split(|byte| *byte == 0).any(|word| word == b"replication");
            is_replication.fetch_or(asks_for_it, Ordering::Relaxed);
        }
        *fault.borrow() >= Fault::SwallowAll
    };
    let swallows_reply = |_: &[u8]| match *fault.borrow() {
        Fault::SwallowReplicationReplies => is_replication.load(Ordering::Relaxed),
        other => other >= Fault::SwallowReplies,
    };
    tokio::select! {
        biased;
        _ = changes.wait_for(|fault| *fault == Fault::Cut) => Ok(()),
        ended = copy(from_client, to_server, swallows_request) => ended,
        ended = copy(from_server, to_client, swallows_reply) => ended,
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    is_swallowed: impl Fn(&[u8]) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        match (length, is_swallowed(&buffer[..length])) {
            (0, true) => std::future::pending().await,
            (0, false) => return Ok(()),
            (_, true) => {}
            (_, false) => to.write_all(&buffer[..length]).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Link {
        client: TcpStream,
        server: TcpStream,
    }

    async fn proxied_server() -> Result<(Proxy, TcpListener)> {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok((Proxy::start(server.local_addr()?.port()).await?, server))
    }

    async fn link(proxy: &Proxy, server: &TcpListener) -> Result<Link> {
        let client = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).await?;
        Ok(Link { client, server: server.accept().await?.0 })
    }

    async fn pass_a_byte(from: &mut TcpStream, to: &mut TcpStream) -> Result<()> {
        from.write_u8(7).await?;
        assert_eq!(to.read_u8().await?, 7);
        Ok(())
    }

    #[tokio::test]
    async fn a_cut_closes_both_sides() -> Result<()> {
        let (proxy, server) = proxied_server().await?;
        let mut link = link(&proxy, &server).await?;
        pass_a_byte(&mut link.server, &mut link.client).await?;
        proxy.cut();
        assert!(link.client.read_u8().await.is_err());
        assert!(link.server.read_u8().await.is_err());
        Ok(())
    }

    #[tokio::test]
    async fn withheld_replies_never_arrive_though_requests_do() -> Result<()> {
        let (proxy, server) = proxied_server().await?;
        let mut link = link(&proxy, &server).await?;
        proxy.withhold_replies();
        link.server.write_u8(1).await?;
        pass_a_byte(&mut link.client, &mut link.server).await?;
        proxy.cut();
        assert!(link.client.read_u8().await.is_err());
        Ok(())
    }

    #[tokio::test]
    async fn a_black_hole_outlasts_healing_and_hides_a_close() -> Result<()> {
        let (proxy, server) = proxied_server().await?;
        let mut old = link(&proxy, &server).await?;
        proxy.black_hole();
        proxy.heal();
        old.client.write_u8(1).await?;
        drop(old.client);
        let mut new = link(&proxy, &server).await?;
        pass_a_byte(&mut new.client, &mut new.server).await?;
        let silence = old.server.try_read(&mut [0]).unwrap_err();
        assert_eq!(silence.kind(), io::ErrorKind::WouldBlock);
        Ok(())
    }
}
