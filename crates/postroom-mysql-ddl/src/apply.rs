//! Applies a statement to the set of definitions.

use postroom_model::mysql::TableDefinition;

use crate::parse::{self, Alteration, Body, CharsetOption, Existing, Statement};
use crate::{
    Change, Context, Definitions, NotUnderstood, Outcome, Result, StatementKind, TableEvent,
    TableName, charset, table,
};

impl Definitions {
    /// Applies the text of a query event, which must have succeeded on its server, once.
    ///
    /// The set holds every table that it sees created, since one may later take a followed table's
    /// name. Bytes that can't be decoded should be U+FFFD in `statement`.
    pub fn apply(&mut self, statement: &str, context: &Context) -> Outcome {
        let parsed = parse::statement(statement, context);
        let context = parsed.context.as_ref().unwrap_or(context);
        let default_database = context.default_database.as_deref().filter(|name| !name.is_empty());
        let database = parsed.statement.database().or(default_database);
        let database = database.map(|name| context.fold_case(name));
        let mut run = Run { set: self, context, events: Vec::new() };
        run.statement(parsed.statement);
        Outcome {
            kind: parsed.kind,
            database,
            events: run.events,
            may_touch_any_table: parsed.calls_functions || parsed.kind == StatementKind::Unknown,
        }
    }
}

struct Run<'a> {
    set: &'a mut Definitions,
    context: &'a Context,
    events: Vec<TableEvent>,
}

impl Run<'_> {
    fn statement(&mut self, statement: Statement) {
        match statement {
            Statement::Nothing => {}
            Statement::Unknown(reason) => {
                for database in self.set.database_names() {
                    self.set
                        .names_in(&database)
                        .iter()
                        .for_each(|name| self.give_up(name, &reason));
                }
                *self.set = Definitions::default();
            }
            Statement::Unclear(tables, reason) => {
                tables.iter().for_each(|name| self.give_up(name, &reason));
            }
            Statement::CreateDatabase { name, existing, charset } => {
                self.create_database(&name, existing, charset);
            }
            Statement::AlterDatabase { name, charset } => {
                if !matches!(charset, Ok(None)) {
                    *self.set.database_charset_mut(&name) = self.database_charset(charset);
                }
            }
            Statement::DropDatabase(name) => self.drop_database(&name),
            Statement::CreateTable { table, existing, body } => self.create(&table, existing, body),
            Statement::AlterTable { table, if_exists, alteration } => {
                if !(if_exists && self.is_missing(&table, alteration.new_name.as_ref())) {
                    self.alter(&table, &alteration);
                }
            }
            Statement::Rename { pairs, if_exists } => {
                for (from, to) in &pairs {
                    if !(if_exists && self.is_missing(from, Some(to))) {
                        self.rename(from, to);
                    }
                }
            }
            Statement::Drop { tables, if_exists, only_sequences } => {
                for name in &tables {
                    let is_spared = match self.set.held(name) {
                        Some(table) => only_sequences && !table.is_sequence,
                        None => if_exists && self.set.is_surely_free(name),
                    };
                    if !is_spared {
                        self.drop(name);
                    }
                }
            }
            Statement::Truncate(name) => self.report(&name, Change::Truncated),
            Statement::CreateView(name) => {
                if self.set.is_surely_free(&name) {
                    self.set.put(&name, None);
                }
            }
            Statement::Write(tables) => {
                tables.iter().for_each(|name| self.report(name, Change::Written));
            }
        }
    }

    fn report(&mut self, table: &TableName, change: Change) {
        let definition = self.set.held(table).cloned();
        self.events.push(TableEvent { table: table.clone(), change, definition });
    }

    fn give_up(&mut self, table: &TableName, reason: &NotUnderstood) {
        self.set.put(table, None);
        self.report(table, Change::NotUnderstood(reason.clone()));
    }

    /// Whether `IF EXISTS` found no table. Had it found one, a taken new name would have been an error.
    fn is_missing(&self, table: &TableName, new_name: Option<&TableName>) -> bool {
        self.set.is_surely_free(table)
            || new_name.is_some_and(|new| new != table && self.set.held(new).is_some())
    }

    fn database_charset(&self, option: Result<Option<CharsetOption>>) -> Option<String> {
        match option.ok()? {
            Some(CharsetOption::Named(charset)) => Some(charset),
            _ => self.context.server_charset.as_deref().map(charset::canonical_name),
        }
    }

    fn create_database(
        &mut self,
        name: &str,
        existing: Existing,
        charset: Result<Option<CharsetOption>>,
    ) {
        if existing == Existing::Keep && !self.set.is_database_surely_free(name) {
            self.set.database_charset_mut(name);
            return;
        }
        self.drop_database(name);
        self.set.put_empty_database(name, self.database_charset(charset));
    }

    fn drop_database(&mut self, name: &str) {
        self.set.names_in(name).iter().for_each(|table| self.drop(table));
        self.set.remove_database(name);
    }

    fn drop(&mut self, table: &TableName) {
        self.report(table, Change::Dropped);
        self.set.remove(table);
    }

    fn create(&mut self, name: &TableName, existing: Existing, body: Result<Body>) {
        match existing {
            _ if self.set.is_surely_free(name) => {}
            Existing::Keep if self.set.held(name).is_some() => return,
            Existing::Keep => {
                return self
                    .give_up(name, &NotUnderstood::new("the table may have existed already"));
            }
            Existing::Replace => self.drop(name),
            Existing::Refuse => {}
        }
        let definition = body.and_then(|body| match body {
            Body::Like(source) => {
                Ok(self.set.held(&source).map(|source| table::like(source, name)))
            }
            Body::Elements(elements) => {
                let database_charset = self.set.database_charset(&name.database);
                table::create(name, &elements, database_charset, self.context).map(Some)
            }
        });
        match definition {
            Ok(definition) => {
                self.set.put(name, definition);
                self.report(name, Change::Created);
            }
            Err(reason) => self.give_up(name, &reason),
        }
    }

    fn alter(&mut self, name: &TableName, alteration: &Alteration) {
        let new_name = alteration.new_name.as_ref().filter(|new_name| *new_name != name);
        if (new_name.is_none() || !alteration.only_renames())
            && let Err(reason) = self.redefine(name, alteration)
        {
            self.give_up(name, &reason);
            let others = new_name.into_iter().chain(alteration.partner.as_ref().map(|p| p.table()));
            return others.for_each(|other| self.give_up(other, &reason));
        }
        alteration.row_changes.iter().for_each(|change| self.report(name, change.clone()));
        match &alteration.partner {
            Some(parse::Partner::Exchanged(other)) => {
                self.report(other, Change::RowsRemoved { by: "EXCHANGE PARTITION" });
                self.report(other, Change::RowsAdded { by: "EXCHANGE PARTITION" });
            }
            Some(parse::Partner::SplitOff(other)) => {
                let like = self.set.held(name).map(|source| table::like(source, other));
                self.set
                    .put(other, like.map(|like| TableDefinition { is_partitioned: false, ..like }));
                self.report(other, Change::Created);
                self.report(other, Change::RowsAdded { by: "CONVERT PARTITION" });
            }
            Some(parse::Partner::Absorbed(other)) => self.drop(other),
            None => {}
        }
        if let Some(new_name) = new_name {
            self.rename(name, new_name);
        }
    }

    fn redefine(&mut self, name: &TableName, alteration: &Alteration) -> Result<()> {
        let database_charset = self.set.database_charset(&name.database);
        let (definition, change) = match self.set.held(name) {
            Some(old) => {
                let (new, change) = table::alter(old, alteration, database_charset, self.context)?;
                (Some(new), change)
            }
            None => (None, table::worst_change(alteration)),
        };
        self.set.put(name, definition);
        for child in self.set.tables_mut().filter(|child| !is_named(child, name)) {
            table::follow_renamed_columns(child, name, alteration);
        }
        self.report(name, change);
        Ok(())
    }

    fn rename(&mut self, from: &TableName, to: &TableName) {
        let definition = self.set.remove(from).map(|table| table::renamed(table, to));
        self.set.put(to, definition);
        self.set.tables_mut().for_each(|child| table::follow_renamed_table(child, from, to));
        self.report(to, Change::Renamed { from: from.clone() });
    }
}

fn is_named(table: &TableDefinition, name: &TableName) -> bool {
    table.database == name.database && table.name == name.name
}
