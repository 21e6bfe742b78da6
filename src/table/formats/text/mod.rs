//! Reads the formats that are lines of text. A syntax splits each row into the text of its fields, and `values` parses
//! that text a column at a time.

mod compression;
mod csv;
mod delimited;
mod json;
mod lines;
mod values;

use std::sync::Arc;

pub use compression::is_bzip2;
use datafusion::arrow::array::{ArrayBuilder, RecordBatch, StringBuilder};
pub use json::json_members;
use lines::{Line, Lines};
use values::{ColumnParser, PlainValues, ValueSyntax};

use super::columns::mismatch;
use super::convert::describe_value;
use super::file::{BlockingReader, decode_error};
use super::{BATCH_BYTES, FileReader, ReadRequest};
use crate::error::{Result, bail, err};
use crate::model::format::{RowSyntax, TextFormat};

/// A file that has one of these, and never its table's separator, was most likely written with that one.
pub const COMMON_SEPARATORS: [char; 5] = [',', ';', '\t', '|', '\u{1}'];

trait RowSplitter: Send {
    /// Adds the row that starts at `line` to `cells`. It returns false if that line is no row, as a blank one may not be.
    fn split(&mut self, line: &Line, more: &mut Lines, cells: &mut Cells) -> Result<bool>;

    /// Fails for what shows only when the whole file has been read.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// The text of the wanted fields of one batch.
struct Cells {
    /// The builder of each of the table's columns, if it is wanted.
    builders: Vec<Option<StringBuilder>>,
    rows: usize,
}

impl Cells {
    fn width(&self) -> usize {
        self.builders.len()
    }

    fn is_wanted(&self, column: usize) -> bool {
        self.builders.get(column).is_some_and(Option::is_some)
    }

    /// Sets a field of the current row. A field that is not set is NULL.
    fn set(&mut self, column: usize, text: &str) {
        if let Some(Some(builder)) = self.builders.get_mut(column) {
            builder.append_value(text);
        }
    }

    fn end_row(&mut self) {
        self.rows += 1;
        self.builders
            .iter_mut()
            .flatten()
            .filter(|builder| builder.len() < self.rows)
            .for_each(StringBuilder::append_null);
    }

    fn bytes(&self) -> usize {
        self.builders.iter().flatten().map(|builder| builder.values_slice().len()).sum()
    }
}

/// Notices a file in which no row has the table's separator. Its rows would otherwise be read as one text and NULLs.
#[derive(Default)]
struct SeparatorCheck {
    has_separator: bool,
    /// The first line with another separator.
    suspect: Option<String>,
}

impl SeparatorCheck {
    fn note(&mut self, line: &Line, fields: usize, cells: &Cells) {
        self.has_separator |= fields > 1 || cells.width() == 1;
        if !self.has_separator && self.suspect.is_none() && line.text().contains(COMMON_SEPARATORS) {
            self.suspect = Some(describe_value(line.text()));
        }
    }

    fn finish(&self, separator: u8, request: &ReadRequest) -> Result<()> {
        match (self.suspect.as_ref().filter(|_| !self.has_separator), request.columns.first()) {
            (Some(value), Some(column)) => bail!(
                Refused,
                "none of its rows has the table's separator '{}', so its column {} would have {value}",
                crate::text::printable(&char::from(separator).to_string()),
                column.name
            ),
            _ => Ok(()),
        }
    }
}

struct WholeLines;

impl RowSplitter for WholeLines {
    fn split(&mut self, line: &Line, _: &mut Lines, cells: &mut Cells) -> Result<bool> {
        cells.set(0, line.text());
        Ok(true)
    }
}

/// Returns whole lines from the start of a file until they have `bytes`, and whether those are all that it has.
pub fn first_lines(path: &str, input: BlockingReader, bytes: usize) -> Result<(String, bool)> {
    let input = compression::decompressed(path, input).map_err(decode_error)?;
    let (mut lines, mut text) = (Lines::new(input, &TextFormat::new(RowSyntax::Line, None, None)?), String::new());
    while text.len() < bytes {
        let Some(line) = lines.next()? else { return Ok((text, true)) };
        text.extend([line.text(), line.end()]);
    }
    Ok((text, false))
}

pub struct TextReader {
    lines: Lines,
    splitter: Box<dyn RowSplitter>,
    cells: Cells,
    /// The parser of each wanted column.
    parsers: Vec<ColumnParser>,
    fails_on_bad_value: bool,
    request: Arc<ReadRequest>,
}

impl TextReader {
    pub fn open(file: FileReader, format: TextFormat, request: Arc<ReadRequest>) -> Result<Self> {
        let input = compression::decompressed(&file.path.clone(), file.into_blocking()).map_err(decode_error)?;
        let (lines, shared) = (Lines::new(input, &format), Arc::clone(&request));
        let (splitter, values): (Box<dyn RowSplitter>, Arc<dyn ValueSyntax>) = match format.syntax {
            RowSyntax::Csv(syntax) => {
                (Box::new(csv::CsvRows::new(syntax, format.fails_on_bad_value, shared)), Arc::new(PlainValues))
            }
            RowSyntax::Delimited(syntax) => {
                (Box::new(delimited::DelimitedRows::new(syntax.clone(), shared)), Arc::new(syntax))
            }
            RowSyntax::Json(syntax) => (Box::new(json::JsonRows::new(&syntax, &request)), Arc::new(syntax)),
            RowSyntax::Line if request.columns.len() == 1 => (Box::new(WholeLines), Arc::new(PlainValues)),
            RowSyntax::Line => {
                bail!(Refused, "a table of lines of text must have one column besides its partition keys")
            }
        };
        let builders = (0..request.columns.len()).map(|at| request.wanted.contains(&at).then(StringBuilder::new));
        Ok(Self {
            lines,
            splitter,
            cells: Cells { builders: builders.collect(), rows: 0 },
            parsers: request.wanted.iter().map(|_| ColumnParser::new(Arc::clone(&values))).collect(),
            fails_on_bad_value: format.fails_on_bad_value,
            request,
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut is_at_end = false;
        while self.cells.rows < self.request.batch_rows && self.cells.bytes() < BATCH_BYTES && !is_at_end {
            match self.lines.next()? {
                Some(line) if self.splitter.split(&line, &mut self.lines, &mut self.cells)? => self.cells.end_row(),
                Some(_) => {}
                None => is_at_end = true,
            }
        }
        let batch = self.parse_cells()?;
        // These checks come before the last batch, so that a LIMIT does not skip them in a small file.
        if is_at_end {
            self.splitter.finish()?;
            self.check_columns()?;
        }
        Ok((batch.num_rows() > 0).then_some(batch))
    }

    fn parse_cells(&mut self) -> Result<RecordBatch> {
        let texts: Vec<_> = self.cells.builders.iter_mut().map(|it| it.as_mut().map(StringBuilder::finish)).collect();
        let mut columns = Vec::new();
        for ((&at, field), parser) in
            self.request.wanted.iter().zip(self.request.schema.fields()).zip(&mut self.parsers)
        {
            let column = &self.request.columns[at];
            let texts = texts[at].as_ref().ok_or_else(|| err!(Internal, "the column {} was not read", column.name))?;
            columns.push(parser.parse(texts, field.data_type(), 1).map_err(|found| mismatch(column, &found))?);
            if let Some(value) = parser.first_bad_value.as_ref().filter(|_| self.fails_on_bad_value) {
                return Err(mismatch(column, value));
            }
        }
        self.request.batch(columns, std::mem::take(&mut self.cells.rows))
    }

    fn check_columns(&self) -> Result<()> {
        for (column, parser) in self.request.wanted_columns().zip(&self.parsers) {
            if let Some(value) = parser.first_bad_value.as_ref().filter(|_| !parser.has_good_value) {
                return Err(mismatch(column, value).then("None of that column's values does"));
            }
        }
        Ok(())
    }
}

impl Iterator for TextReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
