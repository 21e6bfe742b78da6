//! Reads as much of a file of any format as shows its columns.

use std::io::BufRead;

use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit};

use super::columns::map_leaves;
use super::file::decode_error;
use super::{FileReader, avro, on_thread, orc, parquet, text};
use crate::error::Result;

const TEXT_BYTES: usize = 256 << 10;
/// Nanoseconds do not reach the years 1 and 9999, which tables often use as bounds.
const FAR_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub enum Sample {
    /// The file has a schema. `format` is the name of its format.
    Schema { format: &'static str, fields: Fields },
    /// The file is text that starts with these lines.
    Text { lines: String, is_whole: bool },
}

/// The format is told by the file's signature, because Hive gives its files no extension.
pub async fn sample(file: FileReader) -> Result<Sample> {
    match &file.tail[..] {
        [.., b'P', b'A', b'R', b'1' | b'E'] => {
            let schema = parquet::stored_schema(&parquet::read_metadata(&file).await?, |_| FAR_TIMESTAMP)?;
            Ok(Sample::Schema { format: "parquet", fields: schema.fields })
        }
        // The last byte is the length of the postscript, which is never that of a line's end.
        [.., b'O', b'R', b'C', 14..=u8::MAX] => {
            let mut in_microseconds = |leaf: &DataType| match leaf {
                DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
                other => other.clone(),
            };
            let fields =
                orc::stored_fields(file).await?.iter().map(|it| map_leaves(it, &mut in_microseconds)).collect();
            Ok(Sample::Schema { format: "orc", fields })
        }
        _ => on_thread(move || sample_from_start(file)).await,
    }
}

fn sample_from_start(file: FileReader) -> Result<Sample> {
    let (path, mut input) = (file.path.clone(), file.into_blocking());
    if input.fill_buf().map_err(decode_error)?.starts_with(b"Obj\x01") {
        return Ok(Sample::Schema { format: "avro", fields: avro::stored_fields(input)? });
    }
    let (lines, is_whole) = text::first_lines(&path, input, TEXT_BYTES)?;
    Ok(Sample::Text { lines, is_whole })
}
