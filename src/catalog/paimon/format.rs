//! Reads the options that describe a format table's files, and translates other engines' names for them.

use crate::error::{Result, bail};
use crate::model::format::{
    CsvDialect, CsvSyntax, FileFormat, JsonSyntax, ON_BAD_VALUE_OPTION, RowSyntax, TextFormat, on_bad_value_of_mode,
    option_character, option_flag,
};
use crate::model::{FORMAT_OPTION, Options};

pub const SEPARATOR_OPTION: &str = "csv.field-delimiter";
pub const HEADER_OPTION: &str = "csv.include-header";
pub const ESCAPE_OPTION: &str = "csv.escape-character";
pub const NULL_TEXT_OPTION: &str = "csv.null-literal";
const HEADER_LINES_OPTION: &str = "skip.header.line.count";

struct CsvOption {
    key: &'static str,
    /// Paimon's own readers look for these keys too.
    fallbacks: &'static [&'static str],
    /// Hive, Spark and DataFusion have these names for the option, and Paimon does not know them.
    aliases: &'static [&'static str],
}

const SEPARATOR: CsvOption = CsvOption {
    key: SEPARATOR_OPTION,
    fallbacks: &["delimiter", "field-delimiter", "seq"],
    aliases: &["sep", "field.delim", "separatorChar", "format.delimiter"],
};
const HEADER: CsvOption = CsvOption {
    key: HEADER_OPTION,
    fallbacks: &["header"],
    aliases: &["has_header", "format.has_header", HEADER_LINES_OPTION],
};
const QUOTE: CsvOption =
    CsvOption { key: "csv.quote-character", fallbacks: &["quote"], aliases: &["quoteChar", "format.quote"] };
const ESCAPE: CsvOption =
    CsvOption { key: ESCAPE_OPTION, fallbacks: &["escape"], aliases: &["escapeChar", "format.escape"] };
const NULL_TEXT: CsvOption = CsvOption {
    key: NULL_TEXT_OPTION,
    fallbacks: &["nullvalue"],
    aliases: &["serialization.null.format", "format.null_value"],
};
const LINE_END: CsvOption = CsvOption { key: "csv.line-delimiter", fallbacks: &["lineSep"], aliases: &[] };
const MODE: CsvOption = CsvOption { key: "csv.mode", fallbacks: &["mode"], aliases: &[] };

impl CsvOption {
    fn get<'a>(&self, options: &'a Options) -> Option<&'a str> {
        [self.key].iter().chain(self.fallbacks).find_map(|key| options.get(*key)).map(String::as_str)
    }

    fn character(&self, options: &Options, default: u8) -> Result<u8> {
        self.get(options).map_or(Ok(default), |value| option_character(self.key, value))
    }

    fn is_named(&self, name: &str) -> bool {
        [self.key].iter().chain(self.fallbacks).chain(self.aliases).any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Returns the value, given under the name `name`, as Paimon's readers expect it.
    fn paimon_value(&self, name: &str, value: &str) -> Result<String> {
        Ok(match self.key {
            HEADER_OPTION if name.eq_ignore_ascii_case(HEADER_LINES_OPTION) => match value.trim() {
                "0" => "false".to_owned(),
                "1" => "true".to_owned(),
                _ => bail!(Invalid, "{name} must be 0 or 1, because a Paimon table has at most one header line"),
            },
            HEADER_OPTION => option_flag(name, value)?.to_string(),
            key if [SEPARATOR.key, QUOTE.key, ESCAPE.key].contains(&key) => {
                char::from(option_character(name, value)?).to_string()
            }
            _ => value.to_owned(),
        })
    }
}

fn format_name(options: &Options) -> String {
    options.get(FORMAT_OPTION).map_or_else(|| "parquet".to_owned(), |name| name.to_ascii_lowercase())
}

pub fn file_format(options: &Options) -> Result<FileFormat> {
    if let Some(format) = super::definition::format_of_serde(options) {
        return format;
    }
    let (name, get) = (format_name(options), |key: &str| options.get(key).map(String::as_str));
    let is_set = |key: &str| get(key).map_or(Ok(false), |value| option_flag(key, value));
    let (syntax, on_bad_value) = match name.as_str() {
        "parquet" => return Ok(FileFormat::Parquet { by_position: is_set("parquet.column.index.access")? }),
        "orc" => {
            let by_position = is_set("orc.column.index.access")? || is_set("orc.force.positional.evolution")?;
            return Ok(FileFormat::Orc { by_position });
        }
        "avro" => return Ok(FileFormat::Avro),
        "csv" => {
            let of_mode = MODE.get(options).map(on_bad_value_of_mode).transpose()?;
            (RowSyntax::Csv(csv_syntax(options)?), get(ON_BAD_VALUE_OPTION).or(of_mode))
        }
        "json" => (RowSyntax::Json(JsonSyntax { renamed: Vec::new(), numbers_are_epochs: true }), None),
        "text" => (RowSyntax::Line, None),
        _ => bail!(Unsupported, "its format is {name}, and lakemend reads parquet, orc, avro, csv, json and text"),
    };
    let line_end = get(&format!("{name}.line-delimiter")).or_else(|| get("lineSep"));
    TextFormat::new(syntax, line_end, on_bad_value).map(FileFormat::Text)
}

fn csv_syntax(options: &Options) -> Result<CsvSyntax> {
    Ok(CsvSyntax {
        dialect: CsvDialect::Paimon,
        separator: SEPARATOR.character(options, b',')?,
        quote: QUOTE.character(options, b'"')?,
        escape: ESCAPE.character(options, b'\\')?,
        has_header: HEADER.get(options).is_some_and(|value| value.eq_ignore_ascii_case("true")),
        null_text: NULL_TEXT.get(options).unwrap_or_default().to_owned(),
    })
}

/// Checks the format options of a new table, and gives them Paimon's names so that every engine reads it alike.
pub fn normalize_format_options(options: Options) -> Result<Options> {
    // The options of a table with a SerDe keep Hive's names.
    if options.contains_key(super::SERDE_OPTION) {
        return file_format(&options).map(|_| options);
    }
    let is_csv = format_name(&options) == "csv";
    let mut normalized = Options::new();
    for (name, value) in options {
        if is_csv && name.eq_ignore_ascii_case("skip.footer.line.count") && value.trim() != "0" {
            bail!(Invalid, "{name} is not supported, because a Paimon table has no footer lines");
        }
        if !is_csv && name == ON_BAD_VALUE_OPTION {
            bail!(Invalid, "{name} applies only to CSV tables. Leave it out.");
        }
        let known = [SEPARATOR, HEADER, QUOTE, ESCAPE, NULL_TEXT, LINE_END, MODE];
        let (key, value) = match known.iter().find(|option| is_csv && option.is_named(&name)) {
            Some(option) => (option.key.to_owned(), option.paimon_value(&name, &value)?),
            None => (name, value),
        };
        // SQL text has no escapes, and Paimon would take a backslash as it is.
        let is_line_end =
            [LINE_END.key, "json.line-delimiter", "text.line-delimiter", "lineSep"].contains(&key.as_str());
        let value = if is_line_end { value.replace(r"\r", "\r").replace(r"\n", "\n") } else { value };
        if normalized.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            bail!(Invalid, "the option {key} is given under two of its names, with different values");
        }
    }
    match file_format(&normalized) {
        // A table with snapshots may have a format that only the `paimon` crate reads.
        Err(error) if error.kind != crate::error::Kind::Unsupported => Err(error),
        _ => Ok(normalized),
    }
}
