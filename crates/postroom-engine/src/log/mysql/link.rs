//! The [link](crate::log::link) of a binlog's reader, which also carries the bookmarks of its batches.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::{Bookmark, Scope, Server};
use crate::Result;
use crate::base::threads::lock;
use crate::log::link::{Link, ReaderThread};
use crate::pipeline::Batch;

/// Of the batches that aren't settled, oldest first.
type Bookmarks = Arc<Mutex<VecDeque<Bookmark>>>;

/// The reader's end.
pub(crate) struct ReaderLink {
    link: Link,
    pub(crate) server: Server,
    pub(crate) scope: Scope,
    pub(super) bookmarks: Bookmarks,
}

/// The route's end. Dropping it ends the reader.
pub(crate) struct ReaderHandle {
    thread: ReaderThread,
    bookmarks: Bookmarks,
}

impl Deref for ReaderLink {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl ReaderHandle {
    /// Runs `read` on a thread, where it opens a [`Feed`](super::Feed) once it is ready to stream.
    pub(crate) fn start(
        server: &Server,
        scope: &Scope,
        read: impl FnOnce(&ReaderLink) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let bookmarks = Bookmarks::default();
        let parts = (server.clone(), scope.clone(), bookmarks.clone());
        let thread = ReaderThread::spawn("binlog-reader", move |link| {
            let (server, scope, bookmarks) = parts;
            read(&ReaderLink { link, server, scope, bookmarks })
        })?;
        Ok(Self { thread, bookmarks })
    }

    pub(crate) async fn next_batch(&self) -> Result<Option<Batch>> {
        self.thread.next_batch().await
    }

    /// Takes a settled checkpoint's offset, and returns its bookmark unless that was returned before.
    pub(crate) fn settle(&self, offset: u64) -> Option<Bookmark> {
        let bookmarks = &mut *lock(&self.bookmarks);
        std::iter::from_fn(|| bookmarks.pop_front_if(|first| first.offset() <= offset)).last()
    }

    pub(crate) fn stop(&self) {
        self.thread.stop();
    }
}
