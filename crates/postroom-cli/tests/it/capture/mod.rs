//! Capturing tables, with `--capture` and with connectors' files. Debezium's bytes are tested apart.

mod connector;
mod cutover;
mod fold;
mod format;
mod guards;
mod publication;
mod shop;
