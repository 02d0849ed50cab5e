//! From a socket up to the protocol's frames.

mod buffer;
mod frame;
mod socket;
mod transport;
mod wire;

pub(crate) use buffer::MIN_ROOM_BYTES;
pub(crate) use frame::Frame;
pub(crate) use socket::{Address, Socket};
pub(crate) use transport::Transport;
pub(crate) use wire::{Patience, Wire};
