//! Reads the columns of single files.

use datafusion::physical_plan::metrics::Count;
use futures::FutureExt;
use futures::future::try_join_all;

use super::csv::CsvStyle;
use super::types::{Typing, of_stored};
use super::{csv, json};
use crate::error::{Error, Result, bail, catching_panics};
use crate::model::format::{FileFormat, RowSyntax, TextFormat};
use crate::model::{Column, join};
use crate::storage::DataFile;
use crate::table::formats::{FileReader, Sample, sample};
use crate::table::{Directory, TableStorage};

/// What is known of a file before it is read.
pub struct Expected {
    pub format: Option<&'static str>,
    pub separator: Option<u8>,
    pub quote: u8,
    pub escape: Option<u8>,
    pub null_text: String,
}

impl Default for Expected {
    fn default() -> Self {
        Self { format: None, separator: None, quote: b'"', escape: None, null_text: String::new() }
    }
}

impl Expected {
    pub fn of(format: &FileFormat) -> Self {
        let csv = |separator, quote, escape, null_text: &String| Self {
            format: Some("csv"),
            separator: Some(separator),
            quote,
            escape: Some(escape),
            null_text: null_text.clone(),
        };
        match format {
            FileFormat::Text(TextFormat { syntax: RowSyntax::Csv(it), .. }) => {
                csv(it.separator, it.quote, it.escape, &it.null_text)
            }
            // Delimited text has no quotes, and no text has a NUL.
            FileFormat::Text(TextFormat { syntax: RowSyntax::Delimited(it), .. }) => {
                csv(it.separators[0], 0, 0, &it.null_text)
            }
            other => Self { format: Some(other.name()), ..Self::default() },
        }
    }
}

pub struct FileColumns {
    pub location: String,
    pub format: &'static str,
    pub typing: Typing,
    pub columns: Vec<Column>,
    pub csv: Option<CsvStyle>,
}

/// Returns up to `count` of the items, spread from the first to the last.
pub fn spread<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(items.len());
    (0..count).map(move |at| &items[at * (items.len() - 1) / (count - 1).max(1)])
}

impl FileColumns {
    pub fn is_by_position(&self) -> bool {
        self.csv.is_some()
    }

    /// Returns `None` for a file of text that has no rows.
    pub async fn read(
        storage: &TableStorage,
        directory: &Directory,
        file: &DataFile,
        expected: &Expected,
    ) -> Result<Option<Self>> {
        let location = join(&directory.location, &file.path);
        let read = async {
            let _slot = storage.slot().await;
            Self::of(sample(FileReader::open(directory, file, Count::new()).await?).await?, location.clone(), expected)
        };
        // The decoders trust what a file says of itself, and some panic if that is untrue.
        let read = catching_panics(read.boxed()).await.map_err(|error| match error.kind {
            crate::error::Kind::Internal => crate::error::err!(Refused, "it is damaged"),
            _ => error,
        });
        read.map_err(|error: Error| error.context(format!("cannot take the columns from {location}")))
    }

    fn of(sample: Sample, location: String, expected: &Expected) -> Result<Option<Self>> {
        let is_json = |lines: &str| match expected.format {
            Some(format) => format == "json",
            None => lines.trim_start().starts_with('{') || location.to_ascii_lowercase().contains(".json"),
        };
        let (format, typing, columns, csv) = match sample {
            Sample::Schema { format, fields } => {
                // A column that is all null in this file says nothing of its type.
                let typed = fields.iter().filter(|field| !field.data_type().is_null());
                let column = |field: &std::sync::Arc<datafusion::arrow::datatypes::Field>| {
                    Ok(Column::new(
                        field.name(),
                        of_stored(field.data_type()).map_err(|error| error.context(field.name()))?,
                    ))
                };
                (format, Typing::Schema, typed.map(column).collect::<Result<_>>()?, None)
            }
            Sample::Text { lines, .. } if lines.trim().is_empty() => return Ok(None),
            Sample::Text { .. } if expected.format.is_some_and(|it| !["csv", "json"].contains(&it)) => {
                ("text", Typing::Csv, Vec::new(), None)
            }
            Sample::Text { lines, .. } if is_json(&lines) => ("json", Typing::Json, json::columns(&lines)?, None),
            Sample::Text { lines, is_whole } => {
                let (columns, style) = csv::columns(&location, &lines, is_whole, expected)?;
                ("csv", Typing::Csv, columns, Some(style))
            }
        };
        if let Some(wanted) = expected.format.filter(|wanted| *wanted != format) {
            bail!(Refused, "it is {format}, and the table's format is {wanted}");
        }
        Ok(Some(Self { location, format, typing, columns, csv }).filter(|file| !file.columns.is_empty()))
    }

    /// Reads up to `count` of the files in a partition's directory.
    pub async fn of_directory(
        storage: &TableStorage,
        directory: &Directory,
        format: &FileFormat,
        count: usize,
    ) -> Result<Vec<Self>> {
        let (mut files, expected) = (storage.data_files(directory).await?, Expected::of(format));
        files.retain(|file| file.bytes > 0);
        let reads: Vec<_> = spread(&files, count).map(|file| Self::read(storage, directory, file, &expected)).collect();
        let mut read: Vec<Self> = try_join_all(reads).await?.into_iter().flatten().collect();
        if let FileFormat::Text(TextFormat { syntax: RowSyntax::Json(syntax), .. }) = format {
            for column in read.iter_mut().flat_map(|file| &mut file.columns) {
                if let Some((declared, _)) =
                    syntax.renamed.iter().find(|(_, key)| key.eq_ignore_ascii_case(&column.name))
                {
                    column.name.clone_from(declared);
                }
            }
        }
        Ok(read)
    }
}
