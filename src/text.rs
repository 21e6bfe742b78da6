//! Formats, decodes and matches text that people read and write.

use std::borrow::Cow;
use std::fmt::Display;

/// The most items that a message lists.
const MAX_LISTED: usize = 10;

/// The marker that stands for a byte of a file name that is not UTF-8. The byte's hex digits follow it.
pub const UNDECODED: &str = "\u{FFFD}%";

/// Escapes the characters that could control a terminal or forge a log line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let spell = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    Cow::Owned(text.chars().map(spell).collect())
}

/// Joins the first ten items with commas, and says how many more there are.
pub fn first_ten<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let listed: Vec<String> = items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

/// Formats a count with its noun, as in `1 directory` or `2 directories`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Formats the changes as in `3 added, 0 dropped`, followed by the moves if there are any.
pub fn tally(added: usize, dropped: usize, moved: usize) -> String {
    let moved = if moved == 0 { String::new() } else { format!(", {moved} moved") };
    format!("{added} added, {dropped} dropped{moved}")
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{FEFF}').unwrap_or(text)
}

/// Decodes a file in UTF-8, or in UTF-16 with a byte-order mark, and converts its line ends to `\n`.
pub fn decode_file(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks::<2>();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).ok()?,
    };
    Some(without_bom(&text).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Returns a name as a SQL identifier, with quotes if it needs them.
pub fn sql_name(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    let reserved = ["table", "select", "from", "where", "order", "group", "partition", "if", "not", "with", "primary"];
    if plain && !reserved.contains(&name) { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Returns a name as Hive's DDL takes it.
pub fn hive_name(name: &str) -> String {
    if sql_name(name) == name { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

/// Returns text as a string of Hive's DDL, in which a backslash escapes.
pub fn hive_string(text: &str) -> String {
    let escaped = |c: char| match c {
        '\'' | '\\' => format!("\\{c}"),
        '\t' | '\n' | '\r' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("'{}'", text.chars().map(escaped).collect::<String>())
}

pub fn sql_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Matches as SQL's `LIKE` does: `%` is any text, `_` is any character, and a backslash escapes the next character.
pub fn like(pattern: &str, text: &str) -> bool {
    use datafusion::arrow::array::StringArray;
    let (text, pattern) = (StringArray::new_scalar(text), StringArray::new_scalar(pattern));
    datafusion::arrow::compute::like(&text, &pattern).is_ok_and(|matches| matches.value(0))
}

/// Returns the `LIKE` pattern that matches only this text.
pub fn like_literal(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// Returns the text with which every match of a `LIKE` pattern starts.
pub fn like_prefix(pattern: &str) -> String {
    let mut characters = pattern.chars();
    let literal = || match characters.next()? {
        '%' | '_' => None,
        '\\' => characters.next().filter(|escaped| matches!(escaped, '%' | '_' | '\\')),
        plain => Some(plain),
    };
    std::iter::from_fn(literal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_spelled_out() {
        assert_eq!(printable("a\u{1b}[2J\né"), "a\\u{1b}[2J\\né");
    }

    #[test]
    fn a_long_list_is_cut_at_ten() {
        assert_eq!(first_ten(1..=12), "1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 2 more");
    }
}
