//! Writes rows to a format table, with the `paimon` crate's writer.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use paimon::spec::{DataField, Datum, Schema, TableSchema};
use paimon::table::{format_partition_value, parse_format_partition_value};
use serde_json::json;

use super::FormatTable;
use crate::error::{Result, bail, err};
use crate::partition::{Row, Selection, name};

#[derive(Debug)]
pub struct Sink {
    pub target: FormatTable,
    pub schema: SchemaRef,
    pub overwrite: bool,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}, overwrite={}", self.target.table.name(), self.overwrite)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, _: &Arc<TaskContext>) -> datafusion::error::Result<u64> {
        Ok(Box::pin(self.write(rows))
            .await
            .map_err(|error| error.context(format!("cannot write to {}", self.target.table.name())))?)
    }
}

impl Sink {
    /// The crate's writer panics unless the partition columns come first, in key order. Files hold none of them, so
    /// a table that differs only in that order writes the same files.
    async fn keys_first(&self) -> Result<paimon::Table> {
        let table = &self.target.table;
        let loaded = table.catalog.metastore.load(&table.info).await?;
        let (stored, keys) = (loaded.schema(), table.info.schema.partition_keys());
        let mut fields: Vec<&DataField> = stored.fields().iter().collect();
        fields.sort_by_key(|field| keys.iter().position(|key| key == field.name()).unwrap_or(keys.len()));
        let schema = json!({"fields": fields, "partitionKeys": keys, "primaryKeys": [], "options": stored.options()});
        let schema: Schema =
            serde_json::from_value(schema).map_err(|error| err!(Internal, "cannot reorder the columns: {error}"))?;
        Ok(loaded.copy_with_resolved_schema(TableSchema::new(stored.id(), &schema), loaded.branch())?)
    }

    async fn write(&self, mut rows: SendableRecordBatchStream) -> Result<u64> {
        let table = self.keys_first().await?;
        let schema = paimon::arrow::build_target_arrow_schema(table.schema().fields())?;
        let order =
            schema.fields().iter().map(|field| self.schema.index_of(field.name())).collect::<Result<Vec<_>, _>>()?;
        let builder =
            if self.overwrite { table.new_write_builder().with_overwrite() } else { table.new_write_builder() };
        let (mut writer, mut count, mut written) = (builder.new_write()?, 0, HashSet::new());
        while let Some(batch) = rows.try_next().await? {
            let batch = RecordBatch::try_new(
                Arc::clone(&schema),
                order.iter().map(|&at| Arc::clone(batch.column(at))).collect(),
            )?;
            self.note_partitions(&batch, &mut written)?;
            writer.write_arrow_batch(&batch).await?;
            count += batch.num_rows() as u64;
        }
        let (messages, commit) = (writer.prepare_commit().await?, builder.try_new_commit()?);
        if !self.overwrite {
            commit.commit(messages).await?;
        } else if let Err(error) = self.check_spellings(&written).await {
            commit.abort(&messages).await?;
            return Err(error);
        } else {
            commit.overwrite(messages, self.fixed_partition()).await?;
        }
        Ok(count)
    }

    /// Refuses a value whose directory a repair would skip, and no other reader could use.
    fn note_partitions(&self, batch: &RecordBatch, written: &mut HashSet<Row>) -> Result<()> {
        let layout = &self.target.layout;
        for index in (0..batch.num_rows()).filter(|_| !layout.keys.is_empty()) {
            let values = batch.columns()[..layout.keys.len()]
                .iter()
                .map(|column| ScalarValue::try_from_array(column, index).map(Some));
            let row: Row = values.collect::<Result<_, _>>()?;
            if written.contains(&row) {
                continue;
            }
            for (level, value) in row.iter().flatten().enumerate() {
                // The writer takes blank text for NULL.
                let text = value.try_as_str().flatten().filter(|text| !text.trim().is_empty());
                if let Some((text, problem)) = text.and_then(|text| Some((text, layout.value_problem(level, text)?))) {
                    bail!(
                        Invalid,
                        "the value '{text}' of the partition key {} {problem}. Clean it first.",
                        layout.keys[level].name
                    );
                }
            }
            written.insert(row);
        }
        Ok(())
    }

    fn fixed_partition(&self) -> Option<HashMap<String, Option<Datum>>> {
        let FormatTable { layout, fixed_values, .. } = &self.target;
        let datum = |(level, value): &(usize, String)| {
            let key = &layout.keys[*level];
            (
                key.name.clone(),
                parse_format_partition_value(value, &key.data_type).filter(|_| *value != layout.null_name),
            )
        };
        (!fixed_values.is_empty()).then(|| fixed_values.iter().map(datum).collect())
    }

    /// The writer would replace `month=1` and leave the old rows of `month=01` beside the new.
    async fn check_spellings(&self, written: &HashSet<Row>) -> Result<()> {
        let FormatTable { table, layout, fixed_values, .. } = &self.target;
        if table.info.unmanaged.is_some() || layout.keys.iter().all(crate::partition::Key::is_text) {
            return Ok(());
        }
        let legacy = table.info.option("partition.legacy-name").is_none_or(|value| value.eq_ignore_ascii_case("true"));
        let is_respelled = |level: usize, value: &str| {
            let kind = &layout.keys[level].data_type;
            let own = parse_format_partition_value(value, kind)
                .and_then(|datum| format_partition_value(&datum, kind, &layout.null_name, legacy));
            own.is_some_and(|own| own != value)
        };
        for partition in table.partitions(&Selection::default()).await?.registrations {
            let row = layout.row(&partition.name);
            let is_replaced = written.contains(&row)
                || (!fixed_values.is_empty()
                    && fixed_values.iter().all(|(level, value)| row[*level] == layout.typed(*level, value)));
            // Below the fixed levels, the writer empties every registered partition whatever its spelling.
            let levels = if fixed_values.is_empty() { layout.keys.len() } else { fixed_values.len() };
            if is_replaced
                && name::split(&partition.name)
                    .take(levels)
                    .enumerate()
                    .any(|(level, (_, value))| is_respelled(level, &value))
            {
                bail!(
                    Refused,
                    "the writer spells the values of partition {} in another way, so its old rows would stay. \
                     Drop that partition first, with PURGE.",
                    partition.name
                );
            }
        }
        Ok(())
    }
}
