//! The adapter for tokio-postgres.

use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::Transaction;
use super::sealed::{Driver, Reply};
use crate::{Dialect, Error, Param, Statement};

impl Transaction for tokio_postgres::Transaction<'_> {}

impl Driver for tokio_postgres::Transaction<'_> {
    const DIALECT: Dialect = Dialect::Postgres;

    async fn run(&mut self, statement: &Statement) -> Result<Reply, Error> {
        let params: Vec<_> = statement.params().iter().map(typed).collect();
        // Unlike `query`, this uses the unnamed statement, and takes one round trip.
        let rows = self.query_typed(statement.sql(), &params).await?;
        let rows = rows.iter().map(|row| (0..row.len()).map(|index| bytes(row, index)).collect());
        Ok(Reply { rows: rows.collect::<Result<_, _>>()?, ..Reply::default() })
    }
}

fn typed(param: &Param) -> (&(dyn ToSql + Sync), Type) {
    match param {
        Param::Text(text) => (text, Type::TEXT),
        Param::Bytes(bytes) => (bytes, Type::BYTEA),
        Param::Integer(number) => (number, Type::INT4),
    }
}

fn bytes(row: &Row, index: usize) -> Result<Option<Vec<u8>>, tokio_postgres::Error> {
    if *row.columns()[index].type_() == Type::BYTEA {
        return row.try_get(index);
    }
    Ok(row.try_get::<_, Option<String>>(index)?.map(String::into_bytes))
}
