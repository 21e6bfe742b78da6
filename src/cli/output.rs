//! Writes rows as a table, as CSV or as JSON.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches;

use super::fitting::{self, TextColumn};
use crate::batches::text_schema;
use crate::text::printable;

/// A table's rows are buffered to size its columns, so a longer result is drawn as several tables.
const ROWS_PER_TABLE: usize = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub struct Printer<W> {
    out: W,
    format: Format,
    schema: SchemaRef,
    to_terminal: bool,
    /// The width within which a table is to be drawn.
    width: Option<u16>,
    pending: Vec<RecordBatch>,
    started: bool,
}

/// Returns the cells of each column as text, with `None` for NULL.
fn cells(batch: &RecordBatch) -> io::Result<Vec<Vec<Option<String>>>> {
    let column = |column: &ArrayRef| {
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
        (0..column.len())
            .map(|row| column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose())
            .collect()
    };
    batch.columns().iter().map(column).collect::<Result<_, _>>().map_err(io::Error::other)
}

/// Puts an apostrophe before text that starts like a formula, because a spreadsheet would otherwise run it.
fn escape_formula(text: &str) -> Cow<'_, str> {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

/// Makes a line of JSON safe for a terminal. JSON writers escape only the control characters below U+0020.
pub fn json_line(line: &str) -> String {
    let escaped = |c: char| {
        if printable(c.encode_utf8(&mut [0; 4])).len() > c.len_utf8() {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    if let Cow::Borrowed(line) = printable(line) { line.to_owned() } else { line.chars().map(escaped).collect() }
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, format: Format, schema: SchemaRef, to_terminal: bool, width: Option<u16>) -> Self {
        Self { out, format, schema, to_terminal, width, pending: Vec::new(), started: false }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match self.format {
            Format::Table => {
                let shown = |column: Vec<Option<String>>| {
                    Arc::new(column.iter().map(|cell| cell.as_deref().map(printable)).collect::<StringArray>())
                        as ArrayRef
                };
                let columns = cells(batch)?.into_iter().map(shown).collect();
                self.pending.push(RecordBatch::try_new(self.shown_schema(), columns).map_err(io::Error::other)?);
                if self.pending.iter().map(RecordBatch::num_rows).sum::<usize>() >= ROWS_PER_TABLE {
                    self.draw()?;
                }
                Ok(())
            }
            Format::Csv => self.csv(batch),
            Format::Json => self.json(batch),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.started && self.pending.is_empty() {
            self.print(&RecordBatch::new_empty(Arc::clone(&self.schema)))?;
        }
        match self.format {
            Format::Table if !self.pending.is_empty() => self.draw()?,
            Format::Json => writeln!(self.out, "{}", if self.started { "\n]" } else { "[]" })?,
            Format::Table | Format::Csv => {}
        }
        self.out.flush()
    }

    fn shown_schema(&self) -> SchemaRef {
        let names: Vec<_> = self.schema.fields().iter().map(|field| printable(field.name())).collect();
        text_schema(&names.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn draw(&mut self) -> io::Result<()> {
        self.started = true;
        let batches = std::mem::take(&mut self.pending);
        let Some(width) = self.width else {
            return writeln!(self.out, "{}", pretty_format_batches(&batches).map_err(io::Error::other)?);
        };
        let schema = self.shown_schema();
        let columns =
            cells(&concat_batches(&schema, &batches).map_err(io::Error::other)?)?.into_iter().zip(schema.fields());
        let columns = columns.map(|(cells, field)| TextColumn { name: field.name().clone(), cells });
        writeln!(self.out, "{}", fitting::draw(columns.collect(), width))
    }

    fn csv(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let safe = |text: &str, is_text: bool| {
            let text = if is_text { escape_formula(text) } else { text.into() };
            if self.to_terminal { printable(&text).into_owned() } else { text.into_owned() }
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        if !std::mem::replace(&mut self.started, true) {
            writer.write_record(self.schema.fields().iter().map(|field| safe(field.name(), true)))?;
        }
        let columns = cells(batch)?;
        for row in 0..batch.num_rows() {
            let typed = columns.iter().zip(self.schema.fields());
            writer.write_record(typed.map(|(column, field)| {
                safe(column[row].as_deref().unwrap_or_default(), *field.data_type() == DataType::Utf8)
            }))?;
        }
        self.out.write_all(&writer.into_inner().map_err(io::Error::other)?)
    }

    /// Writes the rows as part of one JSON array, with an object on each line.
    fn json(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(batch).map_err(io::Error::other)?;
        for line in String::from_utf8_lossy(&writer.into_inner()).lines() {
            let line = json_line(line);
            write!(self.out, "{}\n{line}", if std::mem::replace(&mut self.started, true) { "," } else { "[" })?;
        }
        Ok(())
    }
}
