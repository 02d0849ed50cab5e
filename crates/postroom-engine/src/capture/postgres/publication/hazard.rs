//! Why PostgreSQL would refuse a table's updates and deletes once they are published.

use crate::{Error, Finding};

/// Has a publication send stored generated columns, from PostgreSQL 18 on.
pub(super) const WITH_GENERATED: &str = "publish_generated_columns = stored";

#[derive(Clone)]
pub(in crate::capture) struct Hazard {
    /// Quoted.
    pub(in crate::capture) table: String,
    pub(in crate::capture) cause: Cause,
}

#[derive(Clone, Copy)]
pub(in crate::capture) enum Cause {
    NoIdentity,
    /// The identity has a generated column that the publication leaves out.
    StoredColumn,
    /// The identity is the whole row, and no publication can have this kind.
    VirtualColumn,
}

impl Hazard {
    /// For a table that is yet to be published. `publication` is quoted.
    pub(super) fn refusal(&self, publication: &str) -> Error {
        let (table, cause) = (&self.table, self.describe());
        Error::failed(format!(
            "table {table} {cause}, so publishing it would make the application's UPDATE and DELETE fail"
        ))
        .with_fix(format!("leave it out, or {}", self.fix(publication)))
    }

    /// For one that is published already.
    pub(super) fn warning(&self, publication: &str) -> Finding {
        let (table, cause) = (&self.table, self.describe());
        let problem =
            format!("table {table} is published and {cause}, so its UPDATE and DELETE fail");
        Finding::warning(problem, self.fix(publication))
    }

    /// For a connector's, which gets its inserts if `has_inserts`.
    pub(super) fn shortfall(&self, publication: &str, has_inserts: bool) -> Error {
        let (table, cause) = (&self.table, self.describe());
        let sent = if has_inserts { "only its inserts are" } else { "none of its changes is" };
        Error::failed(format!("table {table} {cause}, so {sent} sent"))
            .with_fix(self.fix(publication))
    }

    fn describe(&self) -> &'static str {
        match self.cause {
            Cause::NoIdentity => "has no replica identity",
            Cause::StoredColumn => "has a generated column in its replica identity",
            Cause::VirtualColumn => "has REPLICA IDENTITY FULL and a virtual generated column",
        }
    }

    fn fix(&self, publication: &str) -> String {
        let table = &self.table;
        match self.cause {
            Cause::NoIdentity => format!(
                "give it a primary key, or unless it is partitioned run ALTER TABLE {table} REPLICA IDENTITY FULL;"
            ),
            Cause::StoredColumn => {
                format!("run ALTER PUBLICATION {publication} SET ({WITH_GENERATED});")
            }
            Cause::VirtualColumn => format!(
                "make the column STORED, or give the table a primary key and run ALTER TABLE {table} \
                 REPLICA IDENTITY DEFAULT;"
            ),
        }
    }
}
