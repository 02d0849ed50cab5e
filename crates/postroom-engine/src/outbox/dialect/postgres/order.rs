//! Whether a table has the trigger that makes its `seq` follow commit order.

use postroom::order_trigger::{self, AGAIN, NAME};

use crate::Result;
use crate::outbox::Outbox;
use crate::outbox::dialect::OrderFault;
use crate::sql::Database;
use crate::sql::postgres::briefly_locking;

const FIX: &str = "run `postroom init URL` with the same --column flags but for `seq`, which cures \
                   that online, or use --mode tail";

const RIGHTS_FIX: &str = "let the owner of the trigger's function read and update the table, with ALTER FUNCTION \
    … OWNER TO or a policy; `postroom init URL` as a superuser gives it the table's owner; or use --mode tail";
const INHERITANCE_FIX: &str = "use declarative partitions, or give each table a route";

/// Whether the function's owner can see and change the rows of the `pg_class` at hand.
const HAS_RIGHTS: &str = "(SELECT has_table_privilege(proowner, pg_class.oid, 'SELECT')
        AND has_any_column_privilege(proowner, pg_class.oid, 'UPDATE')
        AND (NOT relrowsecurity OR rolsuper OR rolbypassrls
            OR NOT relforcerowsecurity AND pg_has_role(proowner, relowner, 'USAGE')
            OR (SELECT bool_or(polcmd IN ('r', '*')) AND bool_or(polcmd IN ('w', '*'))
                FROM pg_policy, unnest(polroles) AS member WHERE polrelid = pg_class.oid AND polpermissive
                AND CASE WHEN member = 0 THEN true ELSE pg_has_role(proowner, member, 'USAGE') END))
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_roles ON pg_roles.oid = proowner
    WHERE tgrelid = pg_class.oid AND tgname = 'postroom_order') IS TRUE";

/// A subquery's rows: the table's two triggers, and their copies on its partitions.
fn triggers_sql(outbox: &Outbox) -> String {
    let oid = outbox.table.oid;
    format!(
        "FROM pg_trigger WHERE tgname IN ('{NAME}', '{AGAIN}')
         AND tgrelid = ANY ({oid}::oid || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = {oid}))"
    )
}

pub(super) fn signature_sql(outbox: &Outbox) -> String {
    let (triggers, oid) = (triggers_sql(outbox), outbox.table.oid);
    let rights = format!(
        "(SELECT concat(relowner, relrowsecurity, relforcerowsecurity) FROM pg_class WHERE oid = {oid})"
    );
    format!(
        "(SELECT concat(bool_and(tgenabled IN ('O', 'A')), max(oid) FILTER (WHERE tgparentid = 0), {rights}) {triggers})"
    )
}

pub(super) async fn fault(db: &Database, outbox: &Outbox) -> Result<Option<OrderFault>> {
    let fault =
        |cause: &str, cure| Ok(Some(OrderFault { cause: cause.to_owned(), fix: FIX, cure }));
    let (table, oid) = (&outbox.table, outbox.table.oid);
    let Some(seq) = outbox.layout.seq.as_ref() else {
        return fault("it has no sequence column", None);
    };
    if !seq.sequence.as_ref().is_some_and(|sequence| sequence.always_rises) {
        return fault("its sequence hands out numbers out of order", None);
    }
    let sql = format!(
        "SELECT (SELECT tgargs FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{NAME}') AS arguments,
            EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{AGAIN}' AND tgattr[0] = {number}) AS draws_seq,
            EXISTS (SELECT {} AND tgenabled NOT IN ('O', 'A')) AS is_disabled,
            relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = {oid}) AS has_children,
            EXISTS (SELECT FROM pg_constraint WHERE confrelid = {oid} AND {number} = ANY (confkey)
                    AND confupdtype <> 'c') AS is_referenced,
            {HAS_RIGHTS} AS has_rights,
                pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE') AS may_alter
         FROM pg_class WHERE oid = {oid}",
        triggers_sql(outbox),
        number = seq.number,
    );
    let row = db.query_one(db.reading_bytes(&sql)).await?;
    let with_fix =
        |cause: &str, fix| Ok(Some(OrderFault { cause: cause.to_owned(), fix, cure: None }));
    if row.is_true("has_children")? {
        return with_fix("the tables that inherit from it have no order trigger", INHERITANCE_FIX);
    }
    let Some(arguments) = row.binary("arguments", db.dialect())? else {
        let cure = || briefly_locking(&[create_sql(outbox, &seq.name)]);
        let cause =
            "it numbers a row at its insert, which an ORM may flush before it locks the entity";
        return fault(cause, row.is_true("may_alter")?.then(cure));
    };
    if !row.is_true("has_rights")? {
        return with_fix("its order trigger may not read or change its rows", RIGHTS_FIX);
    }
    let arguments = String::from_utf8_lossy(&arguments);
    let mut names = arguments.split_terminator('\0');
    // Under a name that nothing has any more, the trigger draws again without looking.
    let looks_in = db.describe(&table.name.sibling(names.next().unwrap_or_default())).await?;
    let compares = names.next().filter(|name| table.column_names().any(|other| other == *name));
    let key = outbox.layout.key.as_ref().map(|key| key.name.as_str());
    let causes = [
        (row.is_true("is_disabled")?, "its order trigger is disabled"),
        (!row.is_true("draws_seq")?, "its order trigger numbers another column"),
        (compares.is_some() && compares != key, "its order trigger goes by another key"),
        (looks_in.is_some_and(|other| other.oid != oid), "its order trigger reads another table"),
        (row.is_true("is_referenced")?, "a foreign key keeps its rows from getting new numbers"),
    ];
    causes.iter().find(|(holds, _)| *holds).map_or(Ok(None), |(_, cause)| fault(cause, None))
}

pub(crate) fn create_sql(outbox: &Outbox, seq: &str) -> String {
    let key = outbox.layout.key.as_ref().map(|key| key.name.as_str());
    order_trigger::create(&outbox.table.name, seq, key)
}
