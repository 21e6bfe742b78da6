//! Splits text into tokens as Hive, Athena and Spark do, whose strings have backslash escapes.

use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

#[derive(Debug)]
struct HiveText;

impl Dialect for HiveText {
    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }
}

/// A string in either kind of quotes comes out as one in single quotes.
pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    // The tokenizer's own unescaping knows neither `\001` nor `\u0001`, which are the usual separators.
    let mut tokens = Tokenizer::new(&HiveText, text).with_unescape(false).tokenize_with_location()?;
    for TokenWithSpan { token, .. } in &mut tokens {
        match token {
            Token::SingleQuotedString(raw) => *raw = unescape(raw, '\''),
            Token::DoubleQuotedString(raw) => *token = Token::SingleQuotedString(unescape(raw, '"')),
            Token::Word(word) if word.quote_style.is_some() => word.value = word.value.replace("``", "`"),
            _ => {}
        }
    }
    Ok(tokens)
}

fn unescape(raw: &str, quote: char) -> String {
    let (mut text, mut rest) = (String::new(), raw);
    while let Some(at) = rest.find(['\\', quote]) {
        text.push_str(&rest[..at]);
        let after = &rest[at + 1..];
        let code = |digits: Option<&str>, radix: u32| {
            let digits = digits.filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        };
        let Some(next) = after.chars().next() else { return text };
        let (character, length) = match (next, code(after.get(1..5), 16), code(after.get(..3), 8)) {
            ('u', Some(character), _) => (character, 5),
            ('0' | '1', _, Some(character)) => (character, 3),
            ('0', ..) => ('\0', 1),
            ('b', ..) => ('\u{8}', 1),
            ('n', ..) => ('\n', 1),
            ('r', ..) => ('\r', 1),
            ('t', ..) => ('\t', 1),
            ('Z', ..) => ('\u{1a}', 1),
            // These two keep their backslash, for the patterns of `LIKE`.
            ('%' | '_', ..) => ('\\', 0),
            (other, ..) => (other, other.len_utf8()),
        };
        text.push(character);
        rest = &after[length..];
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::hive_string;

    fn read(text: &str) -> String {
        let Token::SingleQuotedString(value) = tokenize(text).unwrap().remove(0).token else { panic!("{text}") };
        value
    }

    #[test]
    fn escapes_are_hives_and_a_written_string_is_read_back() {
        let texts = [r"'\001\u0001\t'", r#""\"it's\"""#, r"'\\N'", r"'a''b\;'", r"'\d\%\u12é'"];
        assert_eq!(texts.map(read), ["\u{1}\u{1}\t", "\"it's\"", r"\N", "a'b;", r"d\%u12é"]);
        let odd = "it's \"\\N\" \u{1}01\t\n\0é";
        assert_eq!(read(&hive_string(odd)), odd);
    }
}
