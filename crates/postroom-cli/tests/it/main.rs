//! The postroom binary against real servers. These are one test binary so that they share them.

#[macro_use]
mod fixture;

mod adoption;
mod bad_input;
mod capture;
mod config;
mod connections;
mod crashes;
mod delivery;
mod guards;
mod init;
mod kafka;
mod modes;
mod outages;
mod parking;
mod records;
mod sinks;
mod sqlite;
mod tables;
mod tailing;
mod transactions;
