//! The postroom binary against real servers. These are one test binary so that they share them.

#[macro_use]
mod fixture;

mod adoption;
mod bad_input;
mod capture;
mod chaos;
mod cleanup;
mod config;
mod connections;
mod consuming;
mod crashes;
mod delayed;
mod delivery;
mod demo;
mod exactly_once;
mod existing;
mod failover;
mod gaps;
mod guards;
mod init;
mod isolation;
mod kafka;
mod limits;
mod manual;
mod modes;
mod mysql;
#[path = "binlog/mod.rs"]
mod mysql_binlog;
mod neighbours;
mod order;
mod outages;
mod parking;
mod partitions;
mod passing_trouble;
mod pools;
mod records;
mod relays;
mod remembering;
mod replay;
mod secrets;
mod settling;
mod sinks;
mod sqlite;
mod supervising;
mod tables;
mod tailing;
mod teardown;
mod tenants;
mod transactions;
mod trust;
mod unfit_rows;
mod unlogged_rows;
mod upgrades;
mod watching;
