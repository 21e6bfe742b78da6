//! Creates, changes and drops the databases and tables of Hive Metastore and Glue. None of this touches a file.

use std::sync::Arc;

use async_trait::async_trait;

use super::create::{EXTERNAL, check_parameters, check_record, data_column, plan_record};
use super::format::LINE_COUNT_OPTIONS;
use super::table::record_of;
use super::{HiveApi, HiveModel, Parameters, TableRecord, spark, statistics};
use crate::catalog::DdlCatalog;
use crate::error::{Result, bail};
use crate::model::{Column, TableChange, TableDefinition, TableInfo, TableName};

pub type TableEdit<'a> = &'a (dyn Fn(&mut TableRecord) -> Result<()> + Sync);

fn check_plain(record: &TableRecord) -> Result<()> {
    record.unsupported_reason().map_or(Ok(()), |reason| bail!(Unsupported, "{reason}"))
}

#[async_trait]
impl<S: HiveApi> DdlCatalog for HiveModel<S> {
    async fn create_database(&self, database: &str) -> Result<()> {
        self.service.create_database(database).await
    }

    async fn drop_database(&self, database: &str) -> Result<()> {
        self.service.drop_database(database).await
    }

    fn plan_table(&self, name: &TableName, definition: TableDefinition) -> Result<TableInfo> {
        Ok(plan_record(name, definition)?.describe(&Arc::default()))
    }

    async fn create_table(&self, planned: &TableInfo) -> Result<()> {
        self.service.create_table(record_of(planned)?).await
    }

    fn check_new_column(&self, table: &TableInfo, column: &Column) -> Result<()> {
        add_column(&mut record_of(table)?.clone(), column)
    }

    async fn alter_table(&self, table: &TableInfo, change: &TableChange) -> Result<()> {
        let edit = |record: &mut TableRecord| {
            if record.created != table.id {
                bail!(Refused, "the table was dropped and made again in the meantime. Run the statement again.");
            }
            check_plain(record)?;
            apply(record, change)
        };
        self.service.edit_table(&table.name, &edit).await
    }

    /// Other kinds of table are refused, because their record is what says which of their files count.
    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let record = self.service.table(name, &crate::metrics::RequestCounters::default()).await?;
        check_plain(&record).map_err(|error| error.context(format!("cannot drop {name}")))?;
        self.service.drop_table(name).await
    }

    fn drop_deletes_files(&self) -> bool {
        false
    }
}

/// Applying a change twice is the same as applying it once, because the reply to a first attempt may have been lost.
fn apply(record: &mut TableRecord, change: &TableChange) -> Result<()> {
    match change {
        TableChange::AddColumns(columns) => columns.iter().try_for_each(|column| add_column(record, column)),
        TableChange::SetOptions(options) => {
            let options: Parameters = options.iter().cloned().collect();
            check_parameters(&options)?;
            remove_options(record, options.keys())?;
            record.parameters.extend(options);
            check_record(record)
        }
        TableChange::UnsetOptions(keys) => remove_options(record, keys.iter()),
        TableChange::SetLocation(location) => {
            let path = record.serde.parameters.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case(spark::PATH));
            path.into_iter().map(|(_, path)| path).for_each(|path| path.clone_from(location));
            record.location.clone_from(location);
            if record.keys.is_empty() {
                record.parameters.retain(|key, _| !statistics::describes_files(key));
            }
            Ok(())
        }
    }
}

fn remove_options<'a>(record: &mut TableRecord, keys: impl Iterator<Item = &'a String>) -> Result<()> {
    for key in keys {
        let is_among = |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(key));
        if is_among(&[EXTERNAL]) {
            bail!(Unsupported, "{key} decides whether Hive deletes the table's files, so lakemend does not change it");
        }
        if key.starts_with(spark::PREFIX) || (record.is_sparks_own() && is_among(&LINE_COUNT_OPTIONS)) {
            bail!(
                Unsupported,
                "{key} belongs to Spark's description of the table. Drop the table, and create it again."
            );
        }
        // The SerDe's own parameter would win.
        if super::table::find(&record.serde.parameters, key).is_some() {
            bail!(Unsupported, "{key} is a property of the table's SerDe. Drop the table, and create it again.");
        }
        record.parameters.retain(|known, _| !known.eq_ignore_ascii_case(key));
    }
    Ok(())
}

fn add_column(record: &mut TableRecord, column: &Column) -> Result<()> {
    let has_schema = |parameters: &Parameters| parameters.keys().any(|key| key.starts_with("avro.schema."));
    if has_schema(&record.parameters) || has_schema(&record.serde.parameters) {
        bail!(Unsupported, "its columns are those of the Avro schema in its properties. Change that schema instead.");
    }
    let new = data_column(record, column)?;
    if let Some(known) = record.clone().describe(&Arc::default()).schema.column(&new.name) {
        if data_column(record, known)?.type_name == new.type_name {
            return Ok(());
        }
        bail!(AlreadyExists, "it has just been given a column {} of the type {}", known.name, known.column_type);
    }
    spark::add_column(&mut record.parameters, column, record.keys.len())?;
    if !record.has_placeholders() {
        record.columns.push(new);
    }
    Ok(())
}
