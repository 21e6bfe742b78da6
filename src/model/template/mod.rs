//! Maps partitions to paths by a template such as `AWSLogs/${region}/${dt:%Y/%m/%d}`.

mod athena;
mod parse;

use chrono::NaiveDate;
pub use parse::template_keys;

use super::partition_name::{Escaping, unescape};
use super::{Options, PartitionKey};
use crate::error::Result;

pub const TEMPLATE_OPTION: &str = "repair.path-template";
pub const ATHENA_TEMPLATE_OPTION: &str = "storage.location.template";

/// The letter, the number of digits, and the lowest and highest value of each field of a time, from the year down.
const FIELDS: [(char, usize, u32, u32); 6] =
    [('Y', 4, 1, 9999), ('m', 2, 1, 12), ('d', 2, 1, 31), ('H', 2, 0, 23), ('M', 2, 0, 59), ('S', 2, 0, 59)];

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    /// The whole value of the key with this index.
    Value(usize),
    /// One of the [`FIELDS`] of a key.
    Field {
        key: usize,
        field: usize,
    },
}

impl Part {
    /// Returns the number of bytes that the part takes, if that is fixed.
    fn width(&self) -> Option<usize> {
        match self {
            Self::Text(text) => Some(text.len()),
            Self::Value(_) => None,
            Self::Field { field, .. } => Some(FIELDS[*field].1),
        }
    }
}

#[derive(Debug, Clone)]
pub struct PathTemplate {
    levels: Vec<Vec<Part>>,
    /// The text of each level, for messages.
    level_texts: Vec<String>,
    /// For each key that is spread into fields, how its value is put together from them. It is empty for any other key.
    value_formats: Vec<Vec<Part>>,
}

/// What the leading levels of a path say of each key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathValues {
    whole: Vec<Option<String>>,
    fields: Vec<[Option<u32>; FIELDS.len()]>,
}

impl PathValues {
    fn new(keys: usize) -> Self {
        Self { whole: vec![None; keys], fields: vec![[None; FIELDS.len()]; keys] }
    }

    /// Reads `text` as these parts, and returns `None` if it does not fit them.
    fn read(&mut self, parts: &[Part], mut text: &str) -> Option<()> {
        for (at, part) in parts.iter().enumerate() {
            let after = &parts[at + 1..];
            let width = part.width().or_else(|| match (after.iter().map(Part::width).sum(), after.first()) {
                (Some(fixed), _) => text.len().checked_sub(fixed),
                (None, Some(Part::Text(separator))) => text.find(separator.as_str()),
                (None, _) => None,
            })?;
            let (taken, rest) = text.split_at_checked(width)?;
            match part {
                Part::Text(expected) => (taken == expected).then_some(())?,
                Part::Value(key) => self.whole[*key] = Some(unescape(taken).into_owned()),
                Part::Field { key, field } => {
                    let digits = Some(taken).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
                    self.fields[*key][*field] = Some(digits.parse().ok()?);
                }
            }
            text = rest;
        }
        text.is_empty().then_some(())
    }

    fn write(&self, parts: &[Part], escaping: Escaping) -> Option<String> {
        let write = |part: &Part| match part {
            Part::Text(text) => Some(text.clone()),
            Part::Value(key) => Some(escaping.escape(self.whole[*key].as_ref()?).into_owned()),
            Part::Field { key, field } => Some(format!("{:01$}", self.fields[*key][*field]?, FIELDS[*field].1)),
        };
        parts.iter().map(write).collect()
    }

    /// Returns whether the fields that are known can belong to a real time.
    pub fn is_possible(&self) -> bool {
        self.fields.iter().all(|fields| {
            let mut known = fields.iter().zip(FIELDS).filter_map(|(value, limits)| Some(((*value)?, limits)));
            let is_a_day = match *fields {
                [Some(year), Some(month), Some(day), ..] => is_date(year, month, day),
                _ => true,
            };
            is_a_day && known.all(|(value, (.., lowest, highest))| (lowest..=highest).contains(&value))
        })
    }
}

fn is_date(year: u32, month: u32, day: u32) -> bool {
    NaiveDate::from_ymd_opt(year.cast_signed(), month, day).is_some()
}

impl PathTemplate {
    /// Returns the table's own template, or else Athena's if it lies under the root and can be followed.
    pub fn of_table(options: &Options, keys: &[PartitionKey]) -> Result<Option<Self>> {
        match options.get(TEMPLATE_OPTION) {
            Some(text) => Self::parse(text, keys).map(Some),
            None => Ok(athena::template(options, keys)),
        }
    }

    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    pub fn level_text(&self, level: usize) -> &str {
        &self.level_texts[level]
    }

    /// Returns the fixed text with which the names at a level start.
    pub fn name_start(&self, level: usize) -> &str {
        if let Some(Part::Text(text)) = self.levels[level].first() { text } else { "" }
    }

    /// Returns the key whose value is the whole of a level's names, if there is one.
    pub fn bare_key(&self, level: usize) -> Option<usize> {
        if let [Part::Value(key)] = self.levels[level][..] { Some(key) } else { None }
    }

    /// Reads a path of up to [`Self::depth`] levels, or returns `None` if it does not fit.
    pub fn read(&self, path: &str) -> Option<PathValues> {
        let mut values = PathValues::new(self.value_formats.len());
        for (level, name) in path.split('/').enumerate() {
            values.read(self.levels.get(level)?, name)?;
        }
        Some(values)
    }

    /// Returns a key's value, if the path has given all of it.
    pub fn value(&self, values: &PathValues, key: usize) -> Option<String> {
        match &self.value_formats[key][..] {
            [] => values.whole[key].clone(),
            format => values.write(format, Escaping::Hive),
        }
    }

    /// Returns the lowest and the highest value that a key can have below a path that gives some of its fields.
    pub fn span(&self, values: &PathValues, key: usize) -> Option<[String; 2]> {
        let format = &self.value_formats[key];
        let order =
            format.iter().filter_map(|part| if let Part::Field { field, .. } = part { Some(field) } else { None });
        // Values sort as times do only if they start with the year.
        if format.is_empty() || !order.is_sorted() {
            return None;
        }
        let end = |is_high: bool| {
            let mut end = values.clone();
            let fields = &mut end.fields[key];
            for (value, (.., lowest, highest)) in fields.iter_mut().zip(FIELDS) {
                value.get_or_insert(if is_high { highest } else { lowest });
            }
            let [year, month, day] = [fields[0]?, fields[1]?, fields[2]?];
            // The day is moved into its month only where that keeps it at the same end of the span.
            fields[2] = (1..=day).rev().find(|day| !is_high || is_date(year, month, *day));
            end.write(format, Escaping::Hive)
        };
        Some([end(false)?, end(true)?])
    }

    /// Returns the path of the partition with these values, or `None` if no path would be read back as them.
    pub fn path(&self, key_values: &[String], escaping: Escaping) -> Option<String> {
        let mut values = PathValues::new(self.value_formats.len());
        for (key, (format, value)) in self.value_formats.iter().zip(key_values).enumerate() {
            if format.is_empty() {
                values.whole[key] = Some(value.clone());
            } else {
                values.read(format, value)?;
            }
        }
        let names: Vec<String> =
            self.levels.iter().map(|parts| values.write(parts, escaping)).collect::<Option<_>>()?;
        let is_plain = !names.iter().any(|name| matches!(name.as_str(), "" | "." | ".."));
        Some(names.join("/"))
            .filter(|path| is_plain && values.is_possible() && self.read(path).as_ref() == Some(&values))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::{ColumnType, Conventions};

    fn template(text: &str, kind: ColumnType) -> Result<PathTemplate> {
        let keys = [("dt", kind), ("k", ColumnType::STRING)];
        PathTemplate::parse(text, &keys.map(|(name, kind)| PartitionKey::new(name, kind, Conventions::HIVE)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn values_and_paths_round_trip_and_every_level_spans_the_value(
            (format, iso) in prop::sample::select(vec![
                ("%Y/%m/%d", "%Y-%m-%d"), ("%d/%m/%Y", "%Y-%m-%d"), ("y=%Y/%m%d", "%Y-%m-%d"), ("%m/%Y", "%Y-%m"),
                ("%Y/%m/%d/%H", "%Y-%m-%d %H:00:00"), ("%Y-%m-%d/%H.%M", "%Y-%m-%d %H:%M:00"),
            ]),
            shape in prop::sample::select(vec!["DT/${k}", "logs/k=${k}/DT", "é${k}-DT", "DT_${k}.d"]),
            seconds in 0_i64..4_000_000_000,
            value in "[a-z%/=é _-]{1,6}",
        ) {
            let time = chrono::DateTime::from_timestamp(seconds, 0).unwrap();
            let template = template(&shape.replace("DT", &format!("${{dt:{format}}}")), ColumnType::STRING).unwrap();
            let values = [time.format(iso).to_string(), value];
            let expected = shape.replace("DT", &time.format(format).to_string());
            let path = template.path(&values, Escaping::Hive).unwrap();
            prop_assert_eq!(&path, &expected.replace("${k}", &Escaping::Hive.escape(&values[1])));
            let read = template.read(&path).unwrap();
            prop_assert_eq!([0, 1].map(|key| template.value(&read, key).unwrap()), values.clone());
            for (end, _) in path.match_indices('/') {
                let [low, high] = template.span(&template.read(&path[..end]).unwrap(), 0).unwrap();
                prop_assert!(low <= values[0] && values[0] <= high, "{low} {high}");
            }
        }
    }

    #[test]
    fn values_that_would_be_read_back_as_others_have_no_path() {
        let template = template("${k}-${dt}", ColumnType::STRING).unwrap();
        let path = |dt: &str, k: &str| template.path(&[dt.to_owned(), k.to_owned()], Escaping::Hive);
        assert_eq!((path("b-c", "a"), path("c", "a-b")), (Some("a-b-c".to_owned()), None));
    }

    #[test]
    fn a_bad_template_is_refused_with_its_cause() {
        for (text, cause) in [
            ("${dt}", "leaves out the key k"),
            ("${dt}/${k}/${x}", "x is not a partition key"),
            ("${dt}/${k}/${k}", "k more than once"),
            ("${dt}${k}", "nothing between"),
            ("${dt}/${k", "never closed"),
            ("../${dt}/${k}", "empty, . or .."),
            ("s3://b/${dt}/${k}", "under the table's root"),
            ("${dt:%Y/%j}/${k}", "%j"),
            ("${dt:%Y/%d}/${k}", "lacks %m"),
            ("${dt:%Y/%Y}/${k}", "dt more than once"),
        ] {
            let message = template(text, ColumnType::STRING).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
        assert!(template("${dt:%Y/%m}/${k}", ColumnType::Date).unwrap_err().message.contains("DATE"));
    }
}
