//! Works out a file format from a storage descriptor's SerDe, or from the options of a Spark data source.

use super::Parameters;
use crate::error::{Result, bail, err};
use crate::model::format::{
    CsvDialect, CsvSyntax, DelimitedSyntax, FileFormat, JsonSyntax, ON_BAD_VALUE_OPTION, RowSyntax, TextFormat,
    on_bad_value_of_mode, option_character, option_flag,
};

pub const LINE_COUNT_OPTIONS: [&str; 2] = ["skip.header.line.count", "skip.footer.line.count"];
/// Hive's separators for the depths of nesting below the three that a table can set.
const DEEPER_SEPARATORS: [u8; 21] = [4, 5, 6, 7, 8, 11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 29];
/// The options of Spark's text providers that are acted on, or that change nothing in how files are read.
const KNOWN_SPARK_OPTIONS: [&str; 24] = [
    "sep",
    "delimiter",
    "header",
    "quote",
    "escape",
    "nullValue",
    "lineSep",
    "mode",
    "encoding",
    "charset",
    "path",
    "serialization.format",
    "compression",
    "codec",
    "inferSchema",
    "samplingRatio",
    "quoteAll",
    "escapeQuotes",
    "ignoreNullFields",
    "multiLine",
    // These are for the engines that read the same table through its SerDe.
    "separatorChar",
    "quoteChar",
    "escapeChar",
    "serialization.last.column.takes.rest",
];

/// The part of a storage descriptor that says how its files are read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Serde {
    pub input_format: String,
    pub library: String,
    pub parameters: Parameters,
}

/// Sets of parameters, of which the first that has a key decides its value.
struct Properties<'a>(&'a [&'a Parameters]);

impl<'a> Properties<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find_map(|parameters| super::table::find(parameters, key))
    }

    fn is_set(&self, key: &str) -> Result<bool> {
        self.get(key).map_or(Ok(false), |value| option_flag(key, value))
    }

    fn character(&self, keys: &[&str], default: u8) -> Result<u8> {
        keys.iter().find_map(|key| Some(option_character(key, self.get(key)?))).unwrap_or(Ok(default))
    }

    /// Reads a character as `LazySimpleSerDe` does, to which a number is a character's code.
    fn hive_character(&self, keys: &[&str]) -> Result<Option<u8>> {
        let Some((key, value)) = keys.iter().find_map(|key| Some((key, self.get(key).filter(|it| !it.is_empty())?)))
        else {
            return Ok(None);
        };
        value.parse().ok().filter(u8::is_ascii).map_or_else(|| option_character(key, value), Ok).map(Some)
    }

    fn check_encoding(&self, key: &str) -> Result<()> {
        match self.get(key) {
            Some(name) if !["utf-8", "utf8"].contains(&name.trim().to_ascii_lowercase().as_str()) => {
                bail!(Unsupported, "its {key} is {name}, and lakemend reads only UTF-8")
            }
            _ => Ok(()),
        }
    }

    fn columnar_format(&self, name: &str) -> Result<Option<FileFormat>> {
        Ok(if name.contains("parquet") {
            Some(FileFormat::Parquet { by_position: self.is_set("parquet.column.index.access")? })
        } else if name.contains("orc") {
            let by_position =
                self.is_set("orc.column.index.access")? || self.is_set("orc.force.positional.evolution")?;
            Some(FileFormat::Orc { by_position })
        } else {
            name.contains("avro").then_some(FileFormat::Avro)
        })
    }
}

pub fn class_name(class: &str) -> String {
    class.rsplit('.').next().unwrap_or_default().to_ascii_lowercase()
}

/// `partition` has the partition's own parameters, which are empty when the table's format is wanted.
pub fn of_serde(serde: &Serde, partition: &Parameters, table: &Parameters) -> Result<FileFormat> {
    let properties = Properties(&[partition, &serde.parameters, table]);
    let input_format = class_name(&serde.input_format);
    // A table that a tool made through Glue's API may name only a SerDe or a classification.
    let names = [
        input_format.clone(),
        class_name(&serde.library),
        properties.get("classification").map(class_name).unwrap_or_default(),
    ];
    if let Some(format) = properties.columnar_format(names.iter().find(|name| !name.is_empty()).map_or("", |it| it))? {
        return Ok(format);
    }
    if !["textinputformat", ""].contains(&input_format.as_str()) {
        bail!(Unsupported, "its input format is {}, which lakemend cannot read", serde.input_format);
    }
    properties.check_encoding("serialization.encoding")?;
    if properties.get("timestamp.formats").is_some() {
        bail!(Unsupported, "it has the option timestamp.formats, which lakemend cannot apply");
    }
    let syntax = match class_name(&serde.library).as_str() {
        "lazysimpleserde" => RowSyntax::Delimited(delimited_syntax(&properties)?),
        "opencsvserde" => RowSyntax::Csv(open_csv_syntax(&properties)?),
        "jsonserde" => RowSyntax::Json(json_syntax(&properties, serde)?),
        "" => bail!(Unsupported, "its storage descriptor names no SerDe"),
        _ => bail!(Unsupported, "its SerDe is {}, which lakemend cannot read", serde.library),
    };
    let count = |key: &str| {
        let parse = |text: &str| text.trim().parse().map_err(|_| err!(Invalid, "{key} must be a number, not '{text}'"));
        properties.get(key).map_or(Ok(0), parse)
    };
    let (header_lines, footer_lines) = (count(LINE_COUNT_OPTIONS[0])?, count(LINE_COUNT_OPTIONS[1])?);
    let text = TextFormat::new(syntax, None, properties.get(ON_BAD_VALUE_OPTION))?;
    Ok(FileFormat::Text(TextFormat { header_lines, footer_lines, ..text }))
}

fn delimited_syntax(properties: &Properties) -> Result<DelimitedSyntax> {
    // Hive 2 misspells the second key.
    let keys: [&[&str]; 3] =
        [&["field.delim", "serialization.format"], &["collection.delim", "colelction.delim"], &["mapkey.delim"]];
    let mut separators = Vec::new();
    for (keys, default) in keys.into_iter().zip(1..) {
        separators.push(properties.hive_character(keys)?.unwrap_or(default));
    }
    separators.extend(DEEPER_SEPARATORS);
    Ok(DelimitedSyntax {
        separators,
        escape: properties.hive_character(&["escape.delim"])?,
        null_text: properties.get("serialization.null.format").unwrap_or(r"\N").to_owned(),
        last_column_takes_rest: properties.is_set("serialization.last.column.takes.rest")?,
    })
}

fn open_csv_syntax(properties: &Properties) -> Result<CsvSyntax> {
    let escape = properties.character(&["escapeChar"], b'"')?;
    Ok(CsvSyntax {
        dialect: CsvDialect::OpenCsv,
        separator: properties.character(&["separatorChar"], b',')?,
        quote: properties.character(&["quoteChar"], b'"')?,
        // The SerDe takes a double quote to mean the default of its reader, which is a backslash.
        escape: if escape == b'"' { b'\\' } else { escape },
        has_header: false,
        null_text: String::new(),
    })
}

fn json_syntax(properties: &Properties, serde: &Serde) -> Result<JsonSyntax> {
    if properties.is_set("dots.in.keys")? {
        bail!(Unsupported, "it has the option dots.in.keys, which lakemend cannot apply");
    }
    let mapping =
        |(key, value): (&String, &String)| Some((key.strip_prefix("mapping.")?.to_lowercase(), value.clone()));
    Ok(JsonSyntax { renamed: serde.parameters.iter().filter_map(mapping).collect(), numbers_are_epochs: false })
}

/// Spark keeps a data source's `options` in the SerDe's parameters.
pub fn of_spark_provider(provider: &str, options: &Parameters, table: &Parameters) -> Result<FileFormat> {
    let (properties, with_table, provider) =
        (Properties(&[options]), Properties(&[options, table]), class_name(provider));
    let provider = provider.trim_end_matches("fileformat");
    if let Some(format) = with_table.columnar_format(provider)? {
        return Ok(format);
    }
    let syntax = match provider {
        "csv" => RowSyntax::Csv(CsvSyntax {
            dialect: CsvDialect::Spark,
            separator: properties.character(&["sep", "delimiter"], b',')?,
            quote: properties.character(&["quote"], b'"')?,
            escape: properties.character(&["escape"], b'\\')?,
            has_header: properties.is_set("header")?,
            null_text: properties.get("nullValue").unwrap_or_default().to_owned(),
        }),
        "json" if properties.is_set("multiLine")? => {
            bail!(Unsupported, "it has the option multiLine, and lakemend reads JSON with one object on each line")
        }
        "json" => RowSyntax::Json(JsonSyntax::default()),
        "text" => RowSyntax::Line,
        _ => bail!(Unsupported, "its Spark provider is {provider}, which lakemend cannot read"),
    };
    let is_known = |key: &&String| KNOWN_SPARK_OPTIONS.iter().any(|known| known.eq_ignore_ascii_case(key));
    if let Some(key) = options.keys().find(|key| !is_known(key) && *key != ON_BAD_VALUE_OPTION) {
        bail!(Unsupported, "it has the Spark option {key}, which lakemend cannot apply");
    }
    properties.check_encoding("encoding").and(properties.check_encoding("charset"))?;
    let of_mode = properties.get("mode").map(on_bad_value_of_mode).transpose()?;
    let on_bad_value = with_table.get(ON_BAD_VALUE_OPTION).or(of_mode);
    TextFormat::new(syntax, properties.get("lineSep"), on_bad_value).map(FileFormat::Text)
}
