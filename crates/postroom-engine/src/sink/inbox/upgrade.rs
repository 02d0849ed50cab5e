//! Adding the column `fingerprint` to an inbox of format 1. Claims are right without it, but for a
//! UUID that comes again with another event.

use postroom::ddl;

use super::dialect;
use super::layout::InboxLayout;
use crate::contract::{Opened, Step};
use crate::sql::Database;
use crate::store::Home;
use crate::{Error, Finding, Result};

const FIX: &str = "as its owner, run `postroom init URL --inbox`";

pub(super) async fn plan(db: &Database, layout: &InboxLayout, opened: &mut Opened) -> Result<()> {
    if !(layout.has("payload_bytes") && layout.has_usual_claim()) || layout.has("fingerprint") {
        return Ok(());
    }
    let (db, table) = (db.clone(), layout.table.name.clone());
    let problem = format!(
        "inbox \"{table}\" has no column `fingerprint`, so another event under an old UUID is taken \
         for a repeat"
    );
    let probe = (dialect::of(db.dialect()).may_alter_sql)(&table.quoted(db.dialect()));
    let may_alter = match db.has_rows(probe).await {
        Err(error) if error.is_outage() => false,
        Err(error) => !error.message().contains("denied"),
        Ok(is_owner) => is_owner,
    };
    if !may_alter {
        opened.warnings.push(Finding::warning(problem, FIX));
        return Ok(());
    }
    let purpose = format!("add the column `fingerprint` to inbox \"{table}\"");
    opened.steps.push(Step::new(purpose, async move {
        let (dialect, syntax) = (db.dialect(), db.syntax());
        let work = async {
            let add = (dialect::of(dialect).briefly)(ddl::inbox_fingerprints(dialect, &table));
            let added = db.execute(syntax.migration(&add)).await;
            // Another relay may have been doing the same.
            if db.describe(&table).await?.is_none_or(|now| now.column("fingerprint").is_none()) {
                added?;
            }
            Ok::<_, Error>(())
        };
        match work.await {
            // The next session tries again, and events needn't wait for that.
            Err(error) => error.context(problem).with_fix(FIX).warn(),
            // The column itself is what counts, so a role that may not write this loses nothing.
            Ok(()) => {
                if let Ok(state) = Home::beside(&db, &table, None).find().await {
                    let sql = state.location().raise_format_sql(dialect, &table, ddl::INBOX_FORMAT);
                    _ = db.execute(sql).await;
                }
            }
        }
        Ok(())
    }));
    Ok(())
}
