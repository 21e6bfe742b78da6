//! Escapes partition keys and values, and builds and splits the names that are made of them.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The set of characters that a catalog writes as `%XX` in partition names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escaping {
    Hive,
    /// Paimon escapes the same characters as Hive, and also `}`.
    Paimon,
}

impl Escaping {
    fn covers(self, c: char) -> bool {
        c.is_ascii_control()
            || matches!(c, '"' | '#' | '%' | '\'' | '*' | '/' | ':' | '=' | '?' | '\\' | '{' | '[' | ']' | '^')
            || (c == '}' && self == Self::Paimon)
    }

    /// Returns the canonical spelling of a key or a value.
    pub fn escape(self, text: &str) -> Cow<'_, str> {
        if !text.contains(|c| self.covers(c)) {
            return Cow::Borrowed(text);
        }
        let mut escaped = String::with_capacity(text.len() + 8);
        for c in text.chars() {
            if self.covers(c) {
                let _ = write!(escaped, "%{:02X}", u32::from(c));
            } else {
                escaped.push(c);
            }
        }
        Cow::Owned(escaped)
    }

    /// Returns the other spellings that writers give a value. pyarrow and DuckDB escape nearly everything, and scripts
    /// escape nothing.
    pub fn foreign_spellings(self, value: &str) -> Vec<String> {
        const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        let mut spellings = vec![utf8_percent_encode(value, URL_ESCAPED).to_string(), value.to_owned()];
        spellings.retain(|spelling| *spelling != self.escape(value) && !spelling.contains('/'));
        spellings
    }

    /// Returns the name of the partition, or of the leading levels, with these keys and values.
    pub fn join<K: AsRef<str>, V: AsRef<str>>(self, pairs: impl IntoIterator<Item = (K, V)>) -> String {
        let mut name = String::new();
        for (key, value) in pairs {
            if !name.is_empty() {
                name.push('/');
            }
            name.extend([&self.escape(key.as_ref()), "=", &self.escape(value.as_ref())]);
        }
        name
    }
}

/// Decodes `%XX` escapes once, as UTF-8, and leaves `+` alone. Text with a malformed escape is returned unchanged.
pub fn unescape(text: &str) -> Cow<'_, str> {
    let is_escape = |rest: &str| rest.len() >= 2 && rest.as_bytes()[..2].iter().all(u8::is_ascii_hexdigit);
    if !text.contains('%') || !text.split('%').skip(1).all(is_escape) {
        return Cow::Borrowed(text);
    }
    percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text))
}

/// Returns the decoded keys and values of a partition name.
pub fn split(name: &str) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    name.split('/').filter_map(|level| level.split_once('=')).map(|(key, value)| (unescape(key), unescape(value)))
}

pub fn values(name: &str) -> Vec<String> {
    split(name).map(|(_, value)| value.into_owned()).collect()
}

/// Returns whether a name or a path equals `start` or lies below it.
pub fn is_within(path: &str, start: &str) -> bool {
    path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Returns a partition's directory below the root, or `None` if its values cannot form a directory of its own.
pub fn path(name: &str, value_only: bool) -> Option<Cow<'_, str>> {
    if !value_only {
        return Some(Cow::Borrowed(name));
    }
    let values: Vec<&str> = name.split('/').filter_map(|level| Some(level.split_once('=')?.1)).collect();
    values.iter().all(|value| !matches!(*value, "" | "." | "..")).then(|| Cow::Owned(values.join("/")))
}

/// A partition name that serializes as a catalog's map from keys to values.
pub struct Spec<'a>(pub &'a str);

impl serde::Serialize for Spec<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(split(self.0))
    }
}

/// Returns the partition name for a Paimon catalog's map of values, or `None` unless the map has exactly these keys.
pub fn of_spec<K: AsRef<str>>(
    escaping: Escaping,
    keys: &[K],
    spec: &std::collections::HashMap<String, String>,
) -> Option<String> {
    let complete = spec.len() == keys.len() && keys.iter().all(|key| spec.contains_key(key.as_ref()));
    complete.then(|| escaping.join(keys.iter().filter_map(|key| spec.get_key_value(key.as_ref()))))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use paimon::table::FormatTablePartitionPaths;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn names_round_trip_and_agree_with_the_paimon_crate(a in "(?s).{1,12}", b in "[%=/+ a2F]{1,8}") {
            let pairs = [("k:1", a.as_str()), ("k2", b.as_str())];
            let name = Escaping::Paimon.join(pairs);
            let decoded: Vec<_> = split(&name).collect();
            prop_assert_eq!(decoded, pairs.map(|(key, value)| (Cow::from(key), Cow::from(value))));

            let spec: HashMap<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            let paths = FormatTablePartitionPaths::new(["k:1".to_owned(), "k2".to_owned()], false);
            prop_assert_eq!(paths.relative_path(&spec).ok(), Some(name.clone()));
        }
    }

    #[test]
    fn malformed_escapes_stay_as_written() {
        assert_eq!(["a%2", "%zz%41", "%FF", "%C3%A9+"].map(unescape), ["a%2", "%zz%41", "%FF", "é+"]);
    }
}
