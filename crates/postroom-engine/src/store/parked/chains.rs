//! Finding each chain's first record, without reading those behind it.
//!
//! Every statement here walks the index `by_key`, and is written so that no planner prefers the
//! primary key's order, along which a chain may start only after millions of other rows.

use postroom_model::{Order, Record};

use super::reading::order_of;
use super::{ParkedTable, TOPIC_CHAIN, chain_hash};
use crate::Result;
use crate::pipeline::{Chain, Head, OrderKey, ParkedId, Survey};
use crate::sql::Fields;
use crate::store::schema::{LEASES, REQUESTS};

impl ParkedTable {
    /// As [`Self::own_sql`].
    pub(super) fn own_by_key_sql(&self) -> String {
        format!(
            "FROM {} {} WHERE route = {}",
            self.table,
            self.tables.sql().use_index("by_key"),
            self.route
        )
    }

    /// A whole statement for a chain's first rows. It goes after the dialect's `in_index_order`.
    pub(super) fn chain_sql(
        &self,
        columns: &str,
        chain: &Chain,
        after: Option<ParkedId>,
        limit: usize,
    ) -> String {
        let is_in_chain = match chain_hash(chain) {
            Some(hash) => self.tables.sql().is_in_range("key_hash", &format!("'{hash}'")),
            None => "key_hash IS NULL AND reason IS NULL".to_owned(),
        };
        let after = after.map(|ParkedId(n)| format!(" AND n > {n}")).unwrap_or_default();
        let own = self.own_by_key_sql();
        format!(
            "SELECT {columns} {own} AND {is_in_chain}{after} ORDER BY key_hash, n LIMIT {limit};"
        )
    }

    /// `FROM`, for the first row of each key's and each topic's chain.
    pub(super) fn heads_sql(&self) -> String {
        let numbers = self.tables.sql().first_of_each_key(&self.table, &self.route);
        format!("FROM ({numbers}) heads JOIN {} ON n = heads.head", self.table)
    }

    pub(super) async fn survey_chains(&self) -> Result<Survey> {
        loop {
            let (rows, mut survey) = (self.db.query(self.survey_sql()).await?, Survey::default());
            let of = |part| rows.iter().filter(move |row| row.text("part") == Ok(part));
            for row in of("request") {
                survey.requests.insert(row.get("event_id")?);
            }
            let relays = of("relay").map(|row| row.text("holder")).collect::<Result<Vec<_>>>()?;
            let mut repairs = String::new();
            for row in of("head") {
                let head = self.read_head(row, &relays)?;
                let (stored, due) = (row.optional_text("key_hash")?, chain_hash(&head.chain));
                // Its topic or its key was changed after it was stored.
                if stored != due.as_deref() {
                    repairs += &self.rehash_sql(&head, stored);
                }
                survey.heads.push(head);
            }
            if repairs.is_empty() {
                return Ok(survey);
            }
            self.db.execute_atomically(repairs).await?;
        }
    }

    /// Moves a head to the chain that it now belongs to, with the rows behind it that belong there too.
    fn rehash_sql(&self, Head { chain, place, .. }: &Head, old_hash: Option<&str>) -> String {
        let Self { db, table, route, .. } = self;
        let is_alike = match chain {
            Chain::Key(OrderKey { topic, key }) => {
                format!(
                    "topic = {} AND record_key = {}",
                    db.literal(topic),
                    db.bytes_literal(Some(key))
                )
            }
            Chain::Topic(topic) => format!("topic = {}", db.literal(topic)),
            Chain::Loose => "record_key IS NULL".to_owned(),
        };
        format!(
            "UPDATE {table} SET key_hash = {} WHERE route = {route} AND key_hash = {} AND (n = {} OR {is_alike});",
            db.optional_literal(chain_hash(chain).as_deref()),
            db.optional_literal(old_hash),
            place.0
        )
    }

    fn survey_sql(&self) -> String {
        let (Self { tables, route, .. }, sql) = (self, self.tables.sql());
        let head = "'head' AS part, n, key_hash, topic, record_key, reason IS NULL AS has_no_reason, deferred_by, record_order";
        self.db.reading_bytes(&format!(
            "SELECT 'request' AS part, event_id FROM {} WHERE route = {route};
             SELECT 'relay' AS part, holder FROM {} WHERE route = {route} AND holder IS NOT NULL
                 AND expires_ms > {} ORDER BY lane;
             {}SELECT {head} {}; {}",
            tables.quoted(REQUESTS),
            tables.quoted(LEASES),
            sql.now_ms(),
            sql.in_index_order(),
            self.heads_sql(),
            self.chain_sql(head, &Chain::Loose, None, 1),
        ))
    }

    /// Any relay may send any chain, at the cost of repeats. So a deferred key is left to the relay that
    /// deferred it or, once that has gone, to the first of the running `relays`.
    fn read_head(&self, row: &Fields, relays: &[&str]) -> Result<Head> {
        let (topic, key) =
            (row.text("topic")?.into(), row.binary("record_key", self.db.dialect())?);
        let order = order_of(row)?;
        let key = Record { key, order, ..Record::default() }.order_key();
        let chain = match (row.optional_text("key_hash")?, key) {
            (Some(hash), _) if hash.starts_with(TOPIC_CHAIN) => Chain::Topic(topic),
            (Some(_), Some(key)) => Chain::Key(OrderKey { topic, key }),
            _ => Chain::Loose,
        };
        let deferred_by = row.optional_text("deferred_by")?;
        let sender =
            deferred_by.and_then(|by| relays.iter().find(|it| **it == by).or(relays.first()));
        let is_topic = matches!(chain, Chain::Topic(_));
        Ok(Head {
            chain,
            place: ParkedId(row.get("n")?),
            is_deferred: is_topic || deferred_by.is_some(),
            is_free: match is_topic {
                true => order != Order::Barrier || row.is_true("has_no_reason")?,
                false => row.is_true("has_no_reason")? && sender.is_none_or(|it| *it == self.relay),
            },
        })
    }
}
