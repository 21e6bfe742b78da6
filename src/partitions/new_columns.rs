//! Finds the columns that the files of new partitions have, and that their table lacks or has with another type.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::report::Change;
use crate::error::{Error, Kind, Result};
use crate::model::format::{FileFormat, RowSyntax};
use crate::model::{Column, Layout, Partition, SkipReason};
use crate::table::infer::{
    Difference, FileColumns, declared_type, differences, merge_column, why_columns_have_no_names,
};
use crate::table::{Table, TableStorage};
use crate::text::{printable, sql_name};

/// The most files of one partition that are looked at, spread from its first to its last.
const FILES_PER_PARTITION: usize = 8;

#[derive(Default)]
pub struct ColumnDrift {
    /// The columns that can be appended, each with the first partition that has it.
    pub new: Vec<(Column, Partition)>,
    /// The rows about what cannot be.
    pub skipped: Vec<Change>,
    /// The names in lower case of the columns that have such a row already.
    reported: HashSet<String>,
    /// Whether files that are read by position have disagreed on a new column, so that none can follow it.
    is_closed: bool,
}

impl ColumnDrift {
    pub async fn of(table: &Table, storage: &TableStorage, layout: &Layout, partitions: &[Partition]) -> Result<Self> {
        let mut drift = Self::default();
        if let Some(reason) = why_columns_have_no_names(&table.info.format).filter(|_| !partitions.is_empty()) {
            let detail = format!("New columns cannot be looked for, because {reason}.");
            drift.skipped.push(Change::remark(detail).with_reason(SkipReason::NewColumn));
            return Ok(drift);
        }
        let look = |at: usize| async move {
            let directory = storage.partition_dir(layout, &partitions[at])?;
            Ok::<_, Error>((
                at,
                FileColumns::of_directory(storage, &directory, &table.info.format, FILES_PER_PARTITION).await,
            ))
        };
        let mut looks = stream::iter(0..partitions.len()).map(look).buffered(table.storage_concurrency());
        while let Some((at, files)) = looks.try_next().await? {
            match files {
                Ok(files) => {
                    let found = files
                        .iter()
                        .flat_map(|file| differences(&table.info.schema, file).into_iter().map(move |it| (file, it)));
                    found.for_each(|(file, difference)| drift.note(&partitions[at], file, difference));
                }
                // The file is at fault and not the store, so another run would fail too.
                Err(error) if matches!(error.kind, Kind::Refused | Kind::Unsupported) => {
                    let detail = format!("Its columns could not be compared: {}", error.message);
                    drift.skip(&partitions[at], &partitions[at].name, SkipReason::ColumnConflict, detail);
                }
                Err(error) => return Err(error),
            }
        }
        drift.skip_unstorable(table);
        Ok(drift)
    }

    /// Declares the new columns, and reports those that the catalog cannot hold, which must not keep partitions out.
    fn skip_unstorable(&mut self, table: &Table) {
        let is_by_position =
            matches!(&*table.info.format, FileFormat::Text(text) if !matches!(text.syntax, RowSyntax::Json(_)));
        let mut has_gap = false;
        for (found, partition) in std::mem::take(&mut self.new) {
            let column = Column::new(found.name, declared_type(&found.column_type, table.catalog.follows_hive()));
            let problem = if has_gap {
                Some("it is read by position, and a column before it was not added.".to_owned())
            } else if column.name.trim().is_empty() {
                Some("it has no name.".to_owned())
            } else {
                table
                    .catalog
                    .ddl()
                    .ok()
                    .and_then(|ddl| ddl.check_new_column(&table.info, &column).err())
                    .map(|it| it.message)
            };
            if let Some(problem) = problem {
                has_gap = is_by_position;
                let detail = format!("The new column '{}' cannot be added: {problem}", column.name);
                self.skip(&partition, &column.name, SkipReason::ColumnConflict, printable(&detail).into_owned());
            } else {
                self.new.push((column, partition));
            }
        }
    }

    fn skip(&mut self, partition: &Partition, subject: &str, reason: SkipReason, detail: String) {
        if self.reported.insert(subject.to_lowercase()) {
            self.skipped.push(Change::of(partition.clone(), Some(detail)).with_reason(reason));
        }
    }

    /// The error says why the column cannot be appended. A column that is read by position has its `offset` in `new`.
    fn append(
        &mut self,
        column: &Column,
        offset: Option<usize>,
        partition: &Partition,
        file: &FileColumns,
    ) -> Result<(), String> {
        let name = column.name.to_lowercase();
        let known = self.new.iter().position(|(known, _)| known.name.to_lowercase() == name);
        if let Some(offset) = offset.filter(|offset| self.is_closed || *offset != known.unwrap_or(self.new.len())) {
            if known == Some(offset) {
                return merge_column(&mut self.new[offset].0, column, file.typing);
            }
            // Whichever name the position got, another file's values would be read under it.
            self.new.truncate(offset.min(known.unwrap_or(offset)));
            self.is_closed = true;
            return Err(format!(
                "column {} of {} is read by position, and the files differ there or before it",
                column.name, file.location
            ));
        }
        match known {
            _ if self.reported.contains(&name) => Ok(()),
            Some(at) => {
                merge_column(&mut self.new[at].0, column, file.typing).inspect_err(|_| drop(self.new.remove(at)))
            }
            None => {
                self.new.push((column.clone(), partition.clone()));
                Ok(())
            }
        }
    }

    fn note(&mut self, partition: &Partition, file: &FileColumns, difference: Difference) {
        let (name, reason, detail) = match difference {
            Difference::Missing { column, offset } => {
                let Err(conflict) = self.append(&column, offset, partition, file) else { return };
                (
                    column.name,
                    SkipReason::ColumnConflict,
                    format!("The new {}, so it was not added.", printable(&conflict)),
                )
            }
            Difference::MissingField(path) => {
                let detail = format!(
                    "Its files have the field {}, which the table lacks. Only whole columns are added.",
                    printable(&path)
                );
                (path, SkipReason::NewColumn, detail)
            }
            Difference::Conflict { column, detail } => (column, SkipReason::ColumnConflict, detail),
        };
        self.skip(partition, &name, reason, detail);
    }
}

/// Returns a column as `ADD COLUMNS` takes it.
pub fn declaration(column: &Column) -> String {
    printable(&format!("{} {}", sql_name(&column.name), column.column_type)).into_owned()
}
