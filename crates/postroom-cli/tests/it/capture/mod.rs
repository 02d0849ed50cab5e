//! Capturing tables, with `--capture` and with connectors' files.

mod connector;
mod cutover;
mod fold;
mod format;
mod guards;
mod inbox;
mod membership;
mod parking;
mod publication;
mod recorded;
pub(crate) mod shop;
mod topic_groups;
mod version;
