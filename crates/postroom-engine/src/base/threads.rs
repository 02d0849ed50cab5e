//! For the parts whose client library blocks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Thread;

use crate::{Error, Result};

/// Starts a thread whose logs name the route that started it.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let span = tracing::Span::current();
    let thread =
        std::thread::Builder::new().name(name.to_owned()).spawn(move || span.in_scope(work));
    let thread =
        thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
    Ok(thread.thread().clone())
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::failed(error.to_string()))?
}

/// None of these locks guards anything that a panic could leave half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
