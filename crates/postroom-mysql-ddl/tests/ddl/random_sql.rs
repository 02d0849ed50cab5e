//! Random DDL. Names come from small pools, so that clauses meet.

use fastrand::Rng;
use postroom_model::mysql::TableDefinition;

const COLUMNS: &str = "a|b|c|d|e|f|g|h|A|`b`";
const INDEXES: &str = "a|b|c|a_2|b_2|i|j";
const CHARSETS: &str = "latin1|utf8mb4|utf8|ascii|utf16|binary|gbk";
pub(crate) const TYPES: &str = "int|int|int|int|int|int|integer(5) unsigned|bigint|tinyint|bool|\
    smallint zerofill|mediumint unsigned|decimal(8,2)|numeric(5)|decimal(12,2) unsigned|float|double|\
    float(9,2)|real|bit(3)|year|date|time(2)|datetime|datetime(3)|timestamp|timestamp(6)|char(4)|\
    char(30)|varchar(3)|varchar(30)|varchar(800)|nchar(5)|binary(4)|binary(9)|varbinary(20)|tinytext|\
    text|text(300)|mediumtext|tinyblob|blob|blob(70000)|json|enum('1','b')|enum('1','b','c ')|\
    enum('b','1')|set('1','b')|set('b','1','c')";

pub(crate) struct RandomSql<'a> {
    pub(crate) rng: &'a mut Rng,
    pub(crate) is_mariadb: bool,
    /// What statements mostly take their names from.
    pub(crate) table: Option<TableDefinition>,
}

pub(crate) fn pick(rng: &mut Rng, choices: &str) -> String {
    rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap().to_owned()
}

impl RandomSql<'_> {
    fn pick(&mut self, choices: &str) -> String {
        pick(self.rng, choices)
    }

    /// One of the choices, once in so many times.
    fn rarely(&mut self, times: u32, choices: &str) -> String {
        if self.rng.u32(..times) == 0 { self.pick(choices) } else { String::new() }
    }

    fn on_mariadb(&mut self, times: u32, choices: &str) -> String {
        if self.is_mariadb { self.rarely(times, choices) } else { String::new() }
    }

    fn existing(&mut self, names: fn(&TableDefinition) -> Vec<&String>, others: &str) -> String {
        let names = self.table.as_ref().map(names).unwrap_or_default();
        match self.rng.choice(names).filter(|_| self.rng.u32(..12) > 0) {
            Some(name) => format!("`{name}`"),
            None => self.pick(others),
        }
    }

    fn old_column(&mut self) -> String {
        self.existing(|table| table.columns.iter().map(|column| &column.name).collect(), COLUMNS)
    }

    fn old_index(&mut self) -> String {
        self.existing(|table| table.indexes.iter().map(|index| &index.name).collect(), INDEXES)
    }

    fn old_foreign_key(&mut self) -> String {
        self.existing(|table| table.foreign_keys.iter().map(|key| &key.name).collect(), INDEXES)
    }

    fn column_type(&mut self) -> String {
        let mut text = self.pick(TYPES);
        let starts = |prefixes: &str| prefixes.split('|').any(|prefix| text.starts_with(prefix));
        let attributes = if starts("char|varchar|text|tinytext|enum|set") {
            let charset = format!("CHARSET {}|COLLATE latin1_bin|BINARY", self.pick(CHARSETS));
            [self.rarely(3, &charset), self.rarely(5, "DEFAULT '1'|DEFAULT 'b'")].join(" ")
        } else if starts("timestamp|datetime") {
            self.rarely(3, "DEFAULT now()|DEFAULT '2020-01-01'|ON UPDATE now()")
        } else if starts("int|bigint|decimal") {
            self.rarely(
                3,
                "DEFAULT 1|DEFAULT '2'|DEFAULT (1+1)|AUTO_INCREMENT UNIQUE|AS (1) STORED|AS (2)",
            )
        } else {
            String::new()
        };
        let is_settled = attributes.contains("DEFAULT") || attributes.contains("AUTO_INCREMENT");
        let nullability =
            self.rarely(2, if is_settled { "NOT NULL" } else { "NULL|NOT NULL|DEFAULT NULL" });
        let more = self.rarely(5, "UNIQUE|UNIQUE KEY|PRIMARY KEY|COMMENT 'c'|INVISIBLE");
        text += &format!(" {attributes} {nullability} {more}");
        text
    }

    fn position(&mut self) -> String {
        let choices = format!("FIRST|AFTER {}|AFTER {}", self.old_column(), self.pick(COLUMNS));
        self.rarely(2, &choices)
    }

    fn parts(&mut self) -> String {
        let count = self.rng.usize(1..=2);
        let parts: Vec<_> =
            (0..count).map(|_| self.old_column() + &self.rarely(5, "(3)|(4)| DESC")).collect();
        format!("({})", parts.join(", "))
    }

    fn key(&mut self) -> String {
        let name = self.on_mariadb(6, "IF NOT EXISTS ") + &self.rarely(3, INDEXES);
        let constraint = self.rarely(3, "CONSTRAINT|CONSTRAINT i|CONSTRAINT k|CONSTRAINT l");
        match self.rng.u32(..8) {
            0 => format!("{constraint} PRIMARY KEY {}", self.parts()),
            1 | 2 => format!(
                "{constraint} UNIQUE {name} {} {}",
                self.parts(),
                self.rarely(9, "USING HASH")
            ),
            3 | 4 => format!("INDEX {name} {}", self.parts()),
            _ => {
                let integers: fn(&TableDefinition) -> Vec<&String> = |table| {
                    let columns =
                        table.columns.iter().filter(|column| column.data_type.name == "int");
                    columns.map(|column| &column.name).collect()
                };
                let column = self.existing(integers, COLUMNS);
                let action =
                    self.rarely(2, "ON DELETE CASCADE|ON UPDATE SET NULL|ON DELETE RESTRICT");
                format!(
                    "{constraint} FOREIGN KEY {name} ({column}) REFERENCES parent (id) {action}"
                )
            }
        }
    }

    fn clause(&mut self) -> String {
        let if_exists = self.on_mariadb(5, "IF EXISTS");
        let (old, new) = (self.old_column(), self.pick(COLUMNS));
        match self.rng.u32(..24) {
            0..=4 => {
                let if_not_exists = self.on_mariadb(5, "IF NOT EXISTS");
                format!("ADD {if_not_exists} {new} {} {}", self.column_type(), self.position())
            }
            5 | 6 => format!("DROP {if_exists} {old}"),
            7 | 8 => {
                format!("CHANGE {if_exists} {old} {new} {} {}", self.column_type(), self.position())
            }
            9 | 10 => {
                format!("MODIFY {if_exists} {old} {} {}", self.column_type(), self.position())
            }
            11 => format!("RENAME COLUMN {if_exists} {old} TO {new}"),
            12 => {
                let other = self.old_column();
                format!(
                    "RENAME COLUMN {old} TO {other}, CHANGE {other} {old} {}",
                    self.column_type()
                )
            }
            13 => format!(
                "ALTER {if_exists} {old} {}",
                self.pick("SET DEFAULT '1'|DROP DEFAULT|SET DEFAULT NULL")
            ),
            14..=17 => format!("ADD {}", self.key()),
            18 => format!(
                "DROP {} {if_exists} {}",
                self.pick("INDEX|KEY|CONSTRAINT"),
                self.old_index()
            ),
            19 => format!(
                "DROP {} {if_exists} {}",
                self.pick("FOREIGN KEY|FOREIGN KEY|FOREIGN KEY|CONSTRAINT"),
                self.old_foreign_key()
            ),
            20 => format!("RENAME INDEX {} TO {}", self.old_index(), self.pick(INDEXES)),
            21 => format!(
                "{} {}",
                self.pick("CONVERT TO CHARACTER SET|DEFAULT CHARSET"),
                self.pick(CHARSETS)
            ),
            _ => self.pick("DROP PRIMARY KEY|FORCE|ALGORITHM=COPY|COMMENT 'x'|ENGINE=InnoDB"),
        }
    }

    /// A statement on the table `t`.
    pub(crate) fn statement(&mut self) -> String {
        if self.table.is_none() {
            let mut elements = vec!["a int".to_owned()];
            elements.extend(["b", "c", "d"].map(|name| format!("{name} {}", self.column_type())));
            elements.extend((0..self.rng.usize(..3)).map(|_| self.key()));
            let options = self.rarely(3, "CHARSET latin1|COLLATE utf8_bin|ENGINE MyISAM");
            let versioning = self.on_mariadb(8, "WITH SYSTEM VERSIONING");
            return format!("CREATE TABLE t ({}) {options} {versioning}", elements.join(", "));
        }
        match self.rng.u32(..30) {
            0 => "DROP TABLE t".to_owned(),
            1 => self.pick(
                "SET sql_mode = ''|SET sql_mode = 'STRICT_TRANS_TABLES,REAL_AS_FLOAT'|\
                 SET explicit_defaults_for_timestamp = ON|SET explicit_defaults_for_timestamp = OFF",
            ),
            2 => format!("CREATE {} INDEX {} ON t {}", self.rarely(2, "UNIQUE"), self.pick(INDEXES), self.parts()),
            3 => format!("DROP INDEX {} ON t", self.old_index()),
            _ => {
                let clauses: Vec<_> = (0..self.rng.usize(1..=3)).map(|_| self.clause()).collect();
                format!("ALTER TABLE t {}", clauses.join(", "))
            }
        }
    }
}
