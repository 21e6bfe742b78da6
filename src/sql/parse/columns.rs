//! Parses column definitions. `sqlparser` has no one dialect for both `MAP(k, v)` and Hive's `map<k,v>` and
//! `struct<a:int>`, so nested types are parsed here.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, ColumnDef, ColumnOption, ColumnOptionDef, DataType, Ident, StructBracketKind, StructField,
    TimezoneInfo,
};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Result, bail};
use crate::extension::grammar::Parser;

struct TypeParser<'a> {
    parser: &'a mut Parser,
    /// Whether the second half of a `>>` is still to be used.
    has_closing: bool,
}

impl TypeParser<'_> {
    fn eat(&mut self, token: &Token) -> bool {
        !self.has_closing && self.parser.inner.consume_token(token)
    }

    fn close(&mut self, closing: &Token) -> Result<()> {
        if *closing == Token::Gt && (self.has_closing || self.parser.at(&Token::ShiftRight)) {
            self.has_closing = self.eat(&Token::ShiftRight);
            return Ok(());
        }
        if self.eat(closing) { Ok(()) } else { Err(self.parser.expected(&closing.to_string())) }
    }

    fn data_type(&mut self) -> Result<DataType> {
        let word = self.parser.peek_word(0).unwrap_or_default();
        let closing = match (word.as_str(), self.parser.inner.peek_nth_token(1).token) {
            ("ARRAY" | "MAP" | "STRUCT", Token::Lt) => Token::Gt,
            ("ARRAY" | "MAP" | "STRUCT", Token::LParen) => Token::RParen,
            ("UNIONTYPE", _) => bail!(Unsupported, "the type uniontype is not supported. Leave the column out."),
            _ if self.parser.eat("TIMESTAMP WITH LOCAL TIME ZONE") => {
                return Ok(DataType::Timestamp(None, TimezoneInfo::WithTimeZone));
            }
            _ => return self.simple_type(),
        };
        self.parser.inner.advance_token();
        self.parser.inner.advance_token();
        let mut nested = match word.as_str() {
            "ARRAY" => DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(self.data_type()?))),
            "MAP" => {
                let key = self.data_type()?;
                self.close(&Token::Comma)?;
                DataType::Map(Box::new(key), Box::new(self.data_type()?))
            }
            _ => {
                let mut fields = vec![self.field()?];
                while self.eat(&Token::Comma) {
                    fields.push(self.field()?);
                }
                DataType::Struct(fields, StructBracketKind::AngleBrackets)
            }
        };
        self.close(&closing)?;
        for _ in 0..self.parser.nesting {
            if self.eat(&Token::LBracket) {
                self.close(&Token::RBracket)?;
                nested = DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(nested)));
            }
        }
        Ok(nested)
    }

    /// Spark 4 prints a collation after every text type. Its default one compares bytes, as lakemend does.
    fn simple_type(&mut self) -> Result<DataType> {
        let data_type = self.parser.inner.parse_data_type()?;
        if self.parser.eat("COLLATE") && !self.parser.eat("UTF8_BINARY") {
            bail!(Unsupported, "COLLATE can only be UTF8_BINARY. Leave it out.");
        }
        Ok(data_type)
    }

    fn field(&mut self) -> Result<StructField> {
        let token = |ahead: usize| &self.parser.inner.peek_nth_token_ref(ahead).token;
        // Athena prints a name such as `x-amz-id` without quotes.
        let is_in_name =
            |token: &Token| matches!(token, Token::Word(_) | Token::Number(..) | Token::Minus | Token::Period);
        let length = (0..16).take_while(|ahead| is_in_name(token(*ahead))).count();
        let field_name = if length > 1 && *token(length) == Token::Colon {
            Some(Ident::new((0..length).map(|_| self.parser.inner.next_token().token.to_string()).collect::<String>()))
        } else if matches!(token(1), Token::Colon | Token::Word(_)) {
            Some(self.parser.name_as_written()?)
        } else {
            None
        };
        self.eat(&Token::Colon);
        let field_type = self.data_type()?;
        // Spark prints a field's comment, for which Hive's types have no place.
        if !self.has_closing && self.parser.eat("COMMENT") {
            self.parser.string()?;
        }
        Ok(StructField { field_name, field_type, options: None })
    }
}

impl Parser {
    pub(super) fn column_definition(&mut self) -> Result<ColumnDef> {
        let name = self.name_as_written()?;
        let mut types = TypeParser { parser: self, has_closing: false };
        let data_type = types.data_type()?;
        if types.has_closing {
            bail!(Invalid, "syntax error: the type of column {} has a > too many", name.value);
        }
        let mut options = Vec::new();
        while let Some(option) = if self.eat("COMMENT") {
            Some(ColumnOption::Comment(self.string()?))
        } else {
            self.inner.parse_optional_column_option()?
        } {
            options.push(ColumnOptionDef { name: None, option });
        }
        Ok(ColumnDef { name, data_type, options })
    }
}
