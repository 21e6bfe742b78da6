//! The small parts that our statements are made of.

use datafusion::sql::sqlparser::ast::{self, Ident};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Reader;
use crate::error::{Error, Result, bail, err};
use crate::repair::Like;
use crate::sql::statement::{Name, PartitionSpec};

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => {
                err!(Exhausted, "the statement nests deeper than limits.statement_nesting. Flatten it.")
            }
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                err!(Invalid, "syntax error: {message}")
            }
        }
    }
}

/// As DataFusion folds names in queries.
pub fn fold(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

/// A literal as it was written, so that `01` stays `01`. `None` is NULL.
pub fn literal_text(literal: &ast::Expr) -> Result<Option<String>> {
    let of_value = |value: &ast::Value| match value {
        ast::Value::Null => Ok(None),
        ast::Value::Number(text, _) | ast::Value::SingleQuotedString(text) => Ok(Some(text.clone())),
        ast::Value::Boolean(flag) => Ok(Some(flag.to_string())),
        _ => Err(err!(Invalid, "{value} is not allowed here. Write a number, or text in single quotes.")),
    };
    match literal {
        ast::Expr::Value(value) => of_value(&value.value),
        ast::Expr::TypedString(typed) => of_value(&typed.value.value),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
            Ok(literal_text(expr)?.map(|digits| format!("-{digits}")))
        }
        _ => bail!(Invalid, "{literal} is not a plain value. Write a number, or text in single quotes."),
    }
}

impl Reader {
    /// In upper case, if it is unquoted.
    pub(super) fn peek_word(&self, ahead: usize) -> Option<String> {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_uppercase()),
            _ => None,
        }
    }

    /// Takes these words if all of them come next.
    pub(super) fn eat(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(ahead, word)| self.peek_word(ahead).as_deref() == Some(word));
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token_ref();
        match &found.token {
            Token::EOF => err!(Invalid, "syntax error: expected {what}, but the statement ends"),
            token => err!(Invalid, "syntax error: expected {what}, found {token}{}", found.span.start),
        }
    }

    pub(super) fn at(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    pub(super) fn at_end(&self) -> bool {
        self.at(&Token::EOF) || self.at(&Token::SemiColon)
    }

    pub(super) fn finish(&self) -> Result<()> {
        if self.at(&Token::EOF) { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    pub(super) fn identifier(&mut self) -> Result<String> {
        let Token::Word(word) = &self.parser.peek_token_ref().token else { return Err(self.expected("a name")) };
        let name = fold(&Ident {
            value: word.value.clone(),
            quote_style: word.quote_style,
            span: self.parser.peek_token_ref().span,
        });
        self.parser.advance_token();
        Ok(name)
    }

    pub(super) fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.identifier()?];
        while self.parser.consume_token(&Token::Period) {
            parts.push(self.identifier()?);
        }
        Ok(Name(parts))
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.parser.peek_token().token else {
            return Err(self.expected("text in single quotes"));
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// `(item, ...)`
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.parser.consume_token(&Token::RParen) {
            if !items.is_empty() && !self.parser.consume_token(&Token::Comma) {
                return Err(self.expected(", or )"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A string, a number or a bare word.
    pub(super) fn setting(&mut self) -> Result<String> {
        let sign = if self.parser.consume_token(&Token::Minus) { "-" } else { "" };
        let text = match self.parser.peek_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return Err(self.expected("a value")),
        };
        self.parser.advance_token();
        let unit = if self.parser.consume_token(&Token::Mod) { "%" } else { "" };
        Ok(format!("{sign}{text}{unit}"))
    }

    pub(super) fn option_key(&mut self) -> Result<String> {
        self.string().or_else(|_| Ok(self.name()?.0.join(".")))
    }

    /// `(key = value, ...)`
    pub(super) fn options(&mut self) -> Result<Vec<(String, String)>> {
        self.list(|reader| {
            let key = reader.option_key()?;
            // DataFusion's OPTIONS clause has no equals sign.
            let _ = reader.parser.consume_token(&Token::Eq);
            Ok((key, reader.setting()?))
        })
    }

    /// `(key = value, ...)`, after `PARTITION`.
    pub(super) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let spec = self.list(|reader| {
            let key = reader.identifier()?;
            reader.parser.expect_token(&Token::Eq)?;
            Ok((key, literal_text(&reader.parser.parse_expr()?)?))
        })?;
        if spec.is_empty() {
            bail!(Invalid, "PARTITION () names no partition. Write PARTITION (key = 'value').");
        }
        Ok(spec)
    }

    /// Empty if there is no `PARTITION` clause.
    pub(super) fn optional_partition(&mut self) -> Result<PartitionSpec> {
        if self.eat("PARTITION") { self.partition_spec() } else { Ok(Vec::new()) }
    }

    pub(super) fn like(&mut self) -> Result<Option<Like>> {
        let negated = self.eat("NOT LIKE");
        (negated || self.eat("LIKE")).then(|| Ok(Like { pattern: self.string()?, negated })).transpose()
    }
}
