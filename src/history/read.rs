//! Reads the history: the two system tables, and what an undo needs.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use futures::{Stream, TryStreamExt, stream};
use rusqlite::types::Value;
use rusqlite::{OptionalExtension, Row};

use super::History;
use crate::auth::Caller;
use crate::error::{Error, Result};
use crate::lake::TablePath;
use crate::metastore::TableName;
use crate::report::{Change, Heading};
use crate::sqlite::from_json;

const RUNS_IN_A_BATCH: i64 = 2000;
const HEADING: &str = "runs.number, run_id, catalog_name, database_name, table_name, table_location, value_only";
/// With a run's id, SQLite must see a plain equality to use the index.
fn of_run(run_id: Option<&String>) -> &'static str {
    if run_id.is_some() { "run_id = ?1" } else { "?1 IS NULL" }
}

/// Each column, with the SQL that gives it.
fn run_columns() -> [(&'static str, DataType, String); 17] {
    let (text, time) = (DataType::Utf8, DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())));
    let stored = |name: &'static str, kind: &DataType| (name, kind.clone(), name.to_owned());
    let counted = |name: &'static str, actions: &str| {
        let sum = format!(
            "(SELECT coalesce(sum(size), 0) FROM batches WHERE run = runs.number AND action IN ({actions}) AND confirmed)"
        );
        (name, DataType::Int64, sum)
    };
    [
        stored("run_id", &text),
        stored("user_name", &text),
        stored("schedule", &text),
        stored("statement", &text),
        stored("catalog_name", &text),
        ("table_name", DataType::Utf8, "database_name || iif(table_name = '', '', '.' || table_name)".to_owned()),
        stored("table_location", &text),
        stored("mode", &text),
        stored("dry_run", &DataType::Boolean),
        stored("status", &text),
        stored("started_at", &time),
        stored("finished_at", &time),
        stored("found", &DataType::Int64),
        counted("added", "'added'"),
        counted("dropped", "'dropped', 'removed'"),
        counted("skipped", "'skipped'"),
        stored("error", &text),
    ]
}

pub static RUNS_SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(run_columns().map(|(name, kind, _)| Field::new(name, kind, true)).to_vec())));

/// One table's part of a run.
pub struct PastRun {
    number: i64,
    pub heading: Heading,
    pub table_id: Option<String>,
    pub is_running: bool,
    pub dry_run: bool,
    pub mode: String,
}

fn heading(row: &Row) -> rusqlite::Result<Heading> {
    let name = TableName::new(row.get::<_, String>(3)?, row.get::<_, String>(4)?);
    Ok(Heading {
        run_id: row.get(1)?,
        table: TablePath { catalog: row.get(2)?, name },
        location: row.get(5)?,
        value_only: row.get(6)?,
    })
}

fn is_visible(caller: &Caller, TablePath { catalog, name }: &TablePath) -> bool {
    // A run that failed before it knew its tables names only the database.
    if name.table.is_empty() {
        caller.sees_database(catalog, &name.database)
    } else {
        caller.sees(catalog, &name.database, &name.table)
    }
}

fn runs_batch(rows: &[Vec<Value>]) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &Arc<Field>)| -> ArrayRef {
        let numbers = || rows.iter().map(|row| if let Value::Integer(number) = row[at] { Some(number) } else { None });
        match field.data_type() {
            DataType::Int64 => Arc::new(numbers().collect::<Int64Array>()),
            DataType::Boolean => Arc::new(numbers().map(|number| Some(number? != 0)).collect::<BooleanArray>()),
            DataType::Timestamp(..) => Arc::new(numbers().collect::<TimestampMillisecondArray>().with_timezone("UTC")),
            _ => Arc::new(
                rows.iter()
                    .map(|row| if let Value::Text(text) = &row[at] { Some(text) } else { None })
                    .collect::<StringArray>(),
            ),
        }
    };
    Ok(RecordBatch::try_new(Arc::clone(&RUNS_SCHEMA), RUNS_SCHEMA.fields().iter().enumerate().map(column).collect())?)
}

impl History {
    /// Reads a batch at a time, so that no query holds up the runs that write.
    fn batches<F>(&self, read_after: F) -> impl Stream<Item = Result<RecordBatch>> + Send + use<F>
    where
        F: Fn(&rusqlite::Connection, i64) -> Result<Option<(Option<RecordBatch>, i64)>> + Clone + Send + 'static,
    {
        let database = self.database.clone();
        let read = stream::try_unfold(0, move |after| {
            let (database, read_after) = (database.clone(), read_after.clone());
            async move { database.run(move |connection| read_after(connection, after)).await }
        });
        read.try_filter_map(|batch| std::future::ready(Ok::<_, Error>(batch)))
    }

    /// `system.repair.runs`, as far as the caller may see it.
    pub fn runs(
        &self,
        caller: Arc<Caller>,
        run_id: Option<String>,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        self.batches(move |connection, after| {
            let columns = run_columns().map(|(_, _, sql)| sql);
            let mut query = connection.prepare_cached(&format!(
                "SELECT {HEADING}, {} FROM runs WHERE {} AND number > ?2 ORDER BY number LIMIT {RUNS_IN_A_BATCH}",
                columns.join(", "),
                of_run(run_id.as_ref())
            ))?;
            let (mut found, mut last, mut rows) = (query.query((&run_id, after))?, None, Vec::new());
            while let Some(row) = found.next()? {
                last = Some(row.get(0)?);
                if is_visible(&caller, &heading(row)?.table) {
                    rows.push((7..7 + columns.len()).map(|at| row.get(at)).collect::<Result<_, _>>()?);
                }
            }
            last.map(|last| Ok((Some(runs_batch(&rows)?), last))).transpose()
        })
    }

    /// `system.repair.changes`, as far as the caller may see it.
    pub fn changes(
        &self,
        caller: Arc<Caller>,
        run_id: Option<String>,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        self.batches(move |connection, after| {
            let mut query = connection.prepare_cached(&format!(
                "SELECT {HEADING}, batches.number, action FROM runs JOIN batches ON run = runs.number
                 WHERE {} AND confirmed AND batches.number > ?2 ORDER BY batches.number LIMIT 1",
                of_run(run_id.as_ref())
            ))?;
            let next =
                query.query_row((&run_id, after), |row| Ok((heading(row)?, row.get(7)?, row.get::<_, String>(8)?)));
            let Some((heading, number, action)) = next.optional()? else { return Ok(None) };
            if !is_visible(&caller, &heading.table) {
                return Ok(Some((None, number)));
            }
            let changes: String =
                connection.query_row("SELECT changes FROM batches WHERE number = ?", [number], |row| row.get(0))?;
            Ok(Some((Some(heading.batch(&action, &from_json::<Vec<Change>>(&changes)?)?), number)))
        })
    }

    /// The tables of a run that the caller may see.
    pub async fn find(&self, caller: &Caller, run_id: &str) -> Result<Vec<PastRun>> {
        let run_id = run_id.to_owned();
        let found = self.database.run(move |connection| {
            let mut query = connection.prepare(&format!(
                "SELECT {HEADING}, table_id, status = 'running', dry_run, mode FROM runs WHERE run_id = ? ORDER BY 3, 4, 5"
            ))?;
            let past = |row: &Row| {
                Ok(PastRun {
                    number: row.get(0)?,
                    heading: heading(row)?,
                    table_id: row.get(7)?,
                    is_running: row.get(8)?,
                    dry_run: row.get(9)?, mode: row.get(10)?,
                })
            };
            Ok(query.query_map([run_id], past)?.collect::<Result<Vec<_>, _>>()?)
        });
        Ok(found.await?.into_iter().filter(|run| is_visible(caller, &run.heading.table)).collect())
    }

    /// With drops and moves that were sent and never confirmed, which may have taken effect.
    pub async fn changes_of(&self, run: &PastRun, action: crate::report::Action) -> Result<Vec<Change>> {
        let key = (run.number, action.code());
        self.database
            .run(move |connection| {
                let mut query = connection.prepare("SELECT changes FROM batches WHERE run = ? AND action = ?")?;
                let mut changes = Vec::new();
                for batch in query.query_map(key, |row| row.get::<_, String>(0))? {
                    changes.extend(from_json::<Vec<Change>>(&batch?)?);
                }
                changes.sort_by(|left, right| left.0.cmp(&right.0));
                changes.dedup_by(|left, right| left.0 == right.0);
                Ok(changes)
            })
            .await
    }

    /// The partitions of the run's table that later runs added, dropped or moved.
    pub async fn touched_since(&self, run: &PastRun) -> Result<HashSet<String>> {
        let TablePath { catalog, name } = run.heading.table.clone();
        let key = (catalog, name.database, name.table, run.number);
        self.database
            .run(move |connection| {
                let mut query = connection.prepare(
                    "SELECT changes FROM runs JOIN batches ON run = runs.number
                     WHERE catalog_name = ?1 AND database_name = ?2 AND table_name = ?3
                       AND action IN ('added', 'dropped', 'moved') AND confirmed
                       AND batches.number > (SELECT max(number) FROM batches WHERE run = ?4)",
                )?;
                let mut names = HashSet::new();
                for batch in query.query_map(key, |row| row.get::<_, String>(0))? {
                    names.extend(from_json::<Vec<Change>>(&batch?)?.into_iter().map(|change| change.0));
                }
                Ok(names)
            })
            .await
    }
}
