//! Connector configs in, Debezium's bytes out.
