//! Turns the definition of a new table into its record.

use bytes::Bytes;

use super::format::{LINE_COUNT_OPTIONS, class_name};
use super::{HiveColumn, Parameters, Serde, TableRecord, spark, statistics, types};
use crate::catalog::paimon::{file_format, normalize_format_options};
use crate::error::{Kind, Result, bail};
use crate::model::format::{FileFormat, ON_BAD_VALUE_OPTION, RowSyntax, TextFormat};
use crate::model::{
    Column, FORMAT_OPTION, KEEP_PATHS_OPTION, NULL_NAME_OPTION, PATH_OPTION, StorageClauses, TableDefinition,
    TableName, TableSchema, VALUE_ONLY_OPTION, is_same_place,
};

pub const EXTERNAL: &str = "EXTERNAL";
const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";
const DELIMITED_SERDE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
const JSON_SERDE: &str = "org.apache.hive.hcatalog.data.JsonSerDe";

/// The name of each format, with its input format, its output format and its SerDe.
const FORMATS: [(&str, [&str; 3]); 10] = [
    (
        "parquet",
        [
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
            "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
            "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
        ],
    ),
    (
        "orc",
        [
            "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
            "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
            "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
        ],
    ),
    (
        "avro",
        [
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
            "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
        ],
    ),
    ("csv", [TEXT_INPUT, TEXT_OUTPUT, "org.apache.hadoop.hive.serde2.OpenCSVSerde"]),
    ("json", [TEXT_INPUT, TEXT_OUTPUT, JSON_SERDE]),
    ("jsonfile", [TEXT_INPUT, TEXT_OUTPUT, JSON_SERDE]),
    ("text", [TEXT_INPUT, TEXT_OUTPUT, DELIMITED_SERDE]),
    ("textfile", [TEXT_INPUT, TEXT_OUTPUT, DELIMITED_SERDE]),
    (
        "sequencefile",
        [
            "org.apache.hadoop.mapred.SequenceFileInputFormat",
            "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
            DELIMITED_SERDE,
        ],
    ),
    (
        "rcfile",
        [
            "org.apache.hadoop.hive.ql.io.RCFileInputFormat",
            "org.apache.hadoop.hive.ql.io.RCFileOutputFormat",
            "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe",
        ],
    ),
];

pub fn plan_record(name: &TableName, TableDefinition { mut schema, storage }: TableDefinition) -> Result<TableRecord> {
    if !schema.primary_keys.is_empty() {
        bail!(Unsupported, "a table of plain directories has no PRIMARY KEY. Leave it out.");
    }
    let Some(location) = schema.options.remove(PATH_OPTION) else {
        bail!(Invalid, "lakemend creates only external tables in this catalog. Give the table a LOCATION.");
    };
    let has_row_format = storage.serde.is_some() || !storage.serde_options.is_empty();
    let default = if has_row_format || storage.file_classes.is_some() { "textfile" } else { "parquet" };
    let format = schema.options.remove(FORMAT_OPTION).map_or_else(|| default.to_owned(), |it| it.to_ascii_lowercase());
    let Some((_, [input, output, library])) = FORMATS.into_iter().find(|(known, _)| *known == format) else {
        bail!(Unsupported, "the format {format} is not supported. Use one of {}.", FORMATS.map(|it| it.0).join(", "));
    };
    let is_text_source = spark::TEXT_PROVIDERS.contains(&format.as_str());
    if has_row_format && (is_text_source || storage.is_data_source) {
        bail!(Invalid, "ROW FORMAT cannot go with the format {format}. Leave one out, or write STORED AS TEXTFILE.");
    }
    let StorageClauses { file_classes, serde, mut serde_options, mut buckets, is_data_source, reader_options } =
        storage;
    let [input_format, output_format] = file_classes.unwrap_or([input, output].map(str::to_owned));
    let library = FORMATS.iter().find(|(_, it)| it[0] == input_format && it[0] != input).map_or(library, |it| it.1[2]);

    let mut parameters = if is_text_source {
        text_options(&format, &schema, &mut serde_options)?
    } else {
        schema.options.clone().into_iter().collect()
    };
    parameters.retain(|key, _| !statistics::describes_files(key));
    check_parameters(&parameters)?;
    if is_text_source || is_data_source {
        let is_for_reader = |key: &String| reader_options.contains(key) && !key.contains("repair.");
        serde_options.extend(
            parameters.extract_if(.., |key, _| is_for_reader(key) && !LINE_COUNT_OPTIONS.contains(&key.as_str())),
        );
        spark::describe(&mut parameters, &format, &schema, buckets.take())?;
        serde_options.insert(spark::PATH.to_owned(), location.clone());
    }
    // Spark reads the SerDe's path in place of the location, and only the location has been checked.
    if let Some(path) = super::table::find(&serde_options, spark::PATH).filter(|path| !is_same_place(path, &location)) {
        bail!(Invalid, "the SerDe's path, {path}, is not the table's LOCATION. Make them the same.");
    }
    parameters.retain(|key, _| !key.eq_ignore_ascii_case(EXTERNAL));
    parameters.insert(EXTERNAL.to_owned(), "TRUE".to_owned());
    parameters.extend(schema.comment.clone().map(|comment| ("comment".to_owned(), comment)));

    let keys = schema.partition_keys.iter().filter_map(|key| schema.column(key));
    let mut record = TableRecord {
        name: name.clone(),
        created: String::new(),
        kind: "EXTERNAL_TABLE".to_owned(),
        location,
        serde: Serde { input_format, library: serde.unwrap_or_else(|| library.to_owned()), parameters: serde_options },
        output_format,
        buckets,
        parameters,
        columns: Vec::new(),
        keys: keys.map(hive_column).collect::<Result<_>>()?,
        descriptor: Bytes::new(),
    };
    record.columns = schema.data_columns().map(|column| data_column(&record, column)).collect::<Result<_>>()?;
    check_columns(&record)?;
    check_record(&record).map(|()| record)
}

/// Gives Spark and Hive's SerDe each their own names for the options of a text format, and returns the other options.
fn text_options(format: &str, schema: &TableSchema, serde: &mut Parameters) -> Result<Parameters> {
    let mut options = schema.options.clone();
    options.insert(FORMAT_OPTION.to_owned(), format.to_owned());
    let options = normalize_format_options(options)?;
    let FileFormat::Text(TextFormat { syntax, line_end, .. }) = file_format(&options)? else {
        bail!(Internal, "{format} is not a text format");
    };
    if line_end.is_some_and(|end| !matches!(end.as_str(), "\r\n" | "\r")) {
        bail!(Unsupported, "Hive reads only lines that end in a line break. Leave the line delimiter out.");
    }
    serde.extend(options.get("csv.mode").map(|mode| ("mode".to_owned(), mode.clone())));
    let is_translated = |key: &str| [FORMAT_OPTION, "lineSep"].contains(&key) || key.starts_with(&format!("{format}."));
    let mut others: Parameters =
        options.into_iter().filter(|(key, _)| key == ON_BAD_VALUE_OPTION || !is_translated(key)).collect();
    let mut set = |key: &str, value: String| serde.insert(key.to_owned(), value);
    match syntax {
        RowSyntax::Csv(csv) => {
            let characters = [
                ("sep", "separatorChar", csv.separator),
                ("quote", "quoteChar", csv.quote),
                ("escape", "escapeChar", csv.escape),
            ];
            for (sparks, hives, character) in characters {
                set(sparks, char::from(character).to_string());
                set(hives, char::from(character).to_string());
            }
            set("header", csv.has_header.to_string());
            if !csv.null_text.is_empty() {
                set("nullValue", csv.null_text);
            }
            others.extend(csv.has_header.then(|| (LINE_COUNT_OPTIONS[0].to_owned(), "1".to_owned())));
        }
        RowSyntax::Line => drop(set("serialization.last.column.takes.rest", "true".to_owned())),
        RowSyntax::Json(_) | RowSyntax::Delimited(_) => {}
    }
    Ok(others)
}

fn hive_column(column: &Column) -> Result<HiveColumn> {
    let name = column.name.to_lowercase();
    if !column.nullable {
        bail!(Unsupported, "column {name} is NOT NULL, which this catalog would not keep. Leave that out.");
    }
    let type_name = types::spell(&column.column_type, &str::to_lowercase);
    let type_name = type_name.map_err(|error| error.context(format!("column {name}")))?;
    Ok(HiveColumn { name, type_name, comment: column.comment.clone() })
}

/// Returns a column as the storage descriptor has it. Hive's CSV SerDe gives only text, and Trino refuses any other type
/// with it, so there the type is left to Spark's schema.
pub fn data_column(record: &TableRecord, column: &Column) -> Result<HiveColumn> {
    let is_text = record.is_sparks_own() && class_name(&record.serde.library) == "opencsvserde";
    hive_column(column)
        .map(|column| if is_text { HiveColumn { type_name: "string".to_owned(), ..column } } else { column })
}

fn check_columns(record: &TableRecord) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    if let Some(repeated) = record.columns.iter().chain(&record.keys).find(|column| !names.insert(&column.name)) {
        bail!(Invalid, "it has two columns named {}, as names have no letter case here", repeated.name);
    }
    if record.columns.is_empty() {
        bail!(Invalid, "the table needs a column that is not a partition key, because its files hold only those");
    }
    let bucketed = record.buckets.iter().flat_map(|it| it.columns.iter().chain(it.order.iter().map(|(name, _)| name)));
    for name in bucketed {
        if !record.columns.iter().any(|column| column.name == name.to_lowercase()) {
            bail!(Invalid, "its buckets name {name}, which is not one of the columns in its files");
        }
    }
    Ok(())
}

/// Refuses the options that only Paimon's tables have, as nothing would act on them here.
pub fn check_parameters(parameters: &Parameters) -> Result<()> {
    let foreign = [NULL_NAME_OPTION, VALUE_ONLY_OPTION, KEEP_PATHS_OPTION, FORMAT_OPTION, PATH_OPTION];
    let is_foreign =
        |key: &&String| foreign.contains(&key.as_str()) || (key.starts_with("csv.") && *key != ON_BAD_VALUE_OPTION);
    match parameters.keys().find(is_foreign) {
        Some(key) => bail!(Invalid, "the option {key} would have no effect on this table. Leave it out."),
        None => Ok(()),
    }
}

/// Refuses a record that is not that of a table of plain directories, or that has a malformed option. A format that only
/// other engines read is accepted, because its table can be repaired.
pub fn check_record(record: &TableRecord) -> Result<()> {
    if let Some(reason) = record.unsupported_reason() {
        bail!(Unsupported, "with these properties {reason}");
    }
    record.format().err().filter(|error| error.kind != Kind::Unsupported).map_or(Ok(()), Err)
}
