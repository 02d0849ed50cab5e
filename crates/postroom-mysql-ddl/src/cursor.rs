//! Reads tokens in order. A phrase is keywords and symbols, separated by spaces.

use crate::lexer::{Kind, Token};
use crate::{Context, NotUnderstood, Result, TableName};

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub(crate) rest: &'a [Token<'a>],
    pub(crate) context: &'a Context,
}

impl<'a> Cursor<'a> {
    pub(crate) fn peek(&self) -> Option<&'a Token<'a>> {
        self.rest.first()
    }

    pub(crate) fn take(&mut self) -> Option<&'a Token<'a>> {
        self.rest.split_off_first()
    }

    pub(crate) fn take_if(&mut self, fits: impl FnOnce(&Token) -> bool) -> Option<&'a Token<'a>> {
        if self.peek().is_some_and(fits) { self.take() } else { None }
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn is_at(&self, phrase: &str) -> bool {
        { *self }.eat(phrase)
    }

    pub(crate) fn is_at_any(&self, choices: &str) -> bool {
        self.peek().is_some_and(|token| token.is_any(choices))
    }

    pub(crate) fn is_at_kind(&self, kind: Kind) -> bool {
        self.peek().is_some_and(|token| token.kind == kind)
    }

    /// Takes the whole phrase or nothing.
    pub(crate) fn eat(&mut self, phrase: &str) -> bool {
        let mut ahead = *self;
        let fits = phrase.split(' ').all(|word| ahead.take().is_some_and(|token| token.is(word)));
        if fits {
            *self = ahead;
        }
        fits
    }

    /// Takes one token, if it is among the choices.
    pub(crate) fn eat_any(&mut self, choices: &str) -> bool {
        self.take_if(|token| token.is_any(choices)).is_some()
    }

    /// Takes the first of the phrases that fits.
    pub(crate) fn eat_first(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub(crate) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(crate) fn expect_any(&mut self, choices: &str) -> Result<()> {
        if self.eat_any(choices) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(crate) fn expect_end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(crate) fn unexpected(&self) -> NotUnderstood {
        NotUnderstood::new(match self.peek() {
            None => "the statement ends too early".to_owned(),
            Some(token) if token.is_identifier() || token.kind == Kind::Symbol => {
                format!("unknown syntax at {:.64}", token.text)
            }
            Some(_) => "unknown syntax at a literal".to_owned(),
        })
    }

    pub(crate) fn identifier(&mut self) -> Result<String> {
        let token = self.take_if(|token| token.is_identifier()).ok_or_else(|| self.unexpected())?;
        match token.unquoted(self.context) {
            name if name.contains(char::REPLACEMENT_CHARACTER) => {
                Err(NotUnderstood::new(format!("the name {name:.64} could not be decoded")))
            }
            name => Ok(name),
        }
    }

    pub(crate) fn text(&mut self) -> Result<String> {
        let token = self.take_if(|token| token.kind == Kind::Text);
        Ok(token.ok_or_else(|| self.unexpected())?.unquoted(self.context))
    }

    pub(crate) fn identifier_or_text(&mut self) -> Result<String> {
        if self.is_at_kind(Kind::Text) { self.text() } else { self.identifier() }
    }

    pub(crate) fn number(&mut self) -> Result<u32> {
        let number = self.peek().and_then(|token| token.text.parse().ok());
        let number = number.ok_or_else(|| self.unexpected())?;
        self.take();
        Ok(number)
    }

    pub(crate) fn database_name(&mut self) -> Result<String> {
        Ok(self.context.fold_case(&self.identifier()?))
    }

    pub(crate) fn table_name(&mut self) -> Result<TableName> {
        self.table_name_in(self.context.default_database.as_deref())
    }

    pub(crate) fn table_name_in(&mut self, database: Option<&str>) -> Result<TableName> {
        self.eat(".");
        let first = self.identifier()?;
        match database.filter(|database| !database.is_empty()) {
            _ if self.eat(".") => Ok(self.context.table_name(&first, &self.identifier()?)),
            Some(database) => Ok(self.context.table_name(database, &first)),
            None => Err(NotUnderstood::new(format!("the database of {first:.64} is unknown"))),
        }
    }

    /// Items separated by commas.
    pub(crate) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(crate) fn list_in_parentheses<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        self.expect(")")?;
        Ok(items)
    }

    /// Takes a pair of parentheses, and returns what is between them.
    pub(crate) fn parentheses(&mut self) -> Result<Self> {
        self.expect("(")?;
        let inside = self.take_until(|cursor| cursor.is_at(")"));
        self.expect(")")?;
        Ok(inside)
    }

    /// Takes and returns all before the first place outside parentheses that is an end.
    pub(crate) fn take_until(&mut self, is_end: impl Fn(&Self) -> bool) -> Self {
        let start = *self;
        let mut depth = 0_usize;
        while !(depth == 0 && is_end(self)) {
            match self.take() {
                Some(token) if token.is("(") => depth += 1,
                Some(token) if token.is(")") => depth = depth.saturating_sub(1),
                Some(_) => {}
                None => break,
            }
        }
        self.since(start)
    }

    /// What was taken since the cursor was `start`.
    pub(crate) fn since(&self, start: Self) -> Self {
        let taken = start.rest.len().saturating_sub(self.rest.len());
        Self { rest: start.rest.get(..taken).unwrap_or_default(), context: self.context }
    }

    /// The cursor at each of the remaining tokens.
    pub(crate) fn places(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let place = self;
            self.take().map(|_| place)
        })
    }

    pub(crate) fn contains(&self, phrase: &str) -> bool {
        self.places().any(|place| place.is_at(phrase))
    }

    /// The remaining tokens, with one space where the statement had spaces or comments.
    pub(crate) fn source(&self) -> String {
        let mut source = String::new();
        for token in self.rest {
            if token.follows_space && !source.is_empty() {
                source.push(' ');
            }
            source.push_str(token.text);
        }
        source
    }
}
