//! Definitions from `information_schema`, as far as decoding needs them.

use anyhow::Result;
use postroom_model::mysql::{ColumnDefinition, DataType, Index, Period, TableDefinition};

use super::{Db, text};

impl Db {
    /// Labels must hold no quote.
    pub(super) fn definition(&mut self, table: &str) -> Result<TableDefinition> {
        let of_table = format!("WHERE TABLE_SCHEMA = 'd' AND TABLE_NAME = '{table}'");
        let mut definition =
            TableDefinition { database: "d".into(), name: table.into(), ..Default::default() };
        let mut period = Vec::new();
        for row in self.session.rows(&format!(
            "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, IS_NULLABLE, GENERATION_EXPRESSION
             FROM information_schema.COLUMNS {of_table} ORDER BY ORDINAL_POSITION"
        ))? {
            let [name, type_name, whole, charset, nullable, expression] = std::array::from_fn(|it| text(&row[it]));
            let within = whole.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |it| it.0);
            let mut numbers = within.split(',').map(|number| number.parse().ok());
            let data_type = DataType {
                name: type_name,
                is_unsigned: whole.contains(" unsigned"),
                is_zerofill: whole.contains(" zerofill"),
                length: numbers.next().flatten(),
                scale: numbers.next().flatten(),
                charset: Some(charset).filter(|charset| charset != "NULL"),
                labels: within.split('\'').skip(1).step_by(2).map(str::to_owned).collect(),
                ..Default::default()
            };
            period.extend(expression.starts_with("ROW ").then(|| name.clone()));
            let nullable = nullable == "YES";
            definition.columns.push(ColumnDefinition { name, data_type, nullable, ..Default::default() });
        }
        if self.is_mariadb() {
            let kind = self
                .value(&format!("SELECT TABLE_TYPE FROM information_schema.TABLES {of_table}"))?;
            definition.is_system_versioned = kind == "SYSTEM VERSIONED";
            let hashes = self.session.rows(&format!(
                "SELECT DISTINCT INDEX_NAME FROM information_schema.STATISTICS {of_table} AND INDEX_TYPE = 'HASH'"
            ))?;
            definition.indexes =
                vec![Index { is_long_unique: true, ..Default::default() }; hashes.len()];
        }
        if let Ok([start, end]) = <[String; 2]>::try_from(period) {
            definition.periods.push(Period { name: "SYSTEM_TIME".into(), start, end });
        }
        Ok(definition)
    }
}
