//! Writes down one table's run as it goes.

use std::time::Instant;

use rusqlite::params;

use super::{History, now_millis};
use crate::error::{Error, Result};
use crate::lake::TablePath;
use crate::metastore::TableInfo;
use crate::metrics::METRICS;
use crate::report::{Action, Change};
use crate::sqlite::{Database, to_json};

const ROWS_IN_A_BATCH: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Succeeded,
    /// A rule or a limit stopped it before any change.
    Refused,
    Failed,
    Cancelled,
}

impl Status {
    pub fn code(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone)]
pub struct NewRun {
    pub run_id: String,
    pub user: String,
    pub schedule: Option<String>,
    pub statement: String,
    pub table: TablePath,
    pub mode: &'static str,
    pub dry_run: bool,
}

pub struct Journal {
    database: Database,
    number: i64,
    run: NewRun,
    started: Instant,
}

/// A batch of drops or moves that has been written down and not yet confirmed.
pub struct Intent(i64, Action);

fn size(changes: &[Change]) -> i64 {
    i64::try_from(changes.len()).unwrap_or(i64::MAX)
}

fn count(action: Action, changes: &[Change]) {
    METRICS.partitions.get_or_create(&[("action", action.code().to_owned())]).inc_by(changes.len() as u64);
}

impl History {
    pub async fn begin(&self, run: NewRun) -> Result<Journal> {
        let NewRun { run_id, user, schedule, statement, table: TablePath { catalog, name }, mode, dry_run } =
            run.clone();
        let insert = self.database.run(move |connection| {
            connection.execute(
                "INSERT INTO runs (run_id, user_name, schedule, statement, catalog_name, database_name, table_name, mode,
                     dry_run, started_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![run_id, user, schedule, statement, catalog, name.database, name.table, mode, dry_run, now_millis()],
            )?;
            Ok(connection.last_insert_rowid())
        });
        Ok(Journal { number: insert.await?, database: self.database.clone(), run, started: Instant::now() })
    }
}

impl Journal {
    pub async fn describe(&self, table: &TableInfo, value_only: bool) -> Result<()> {
        let row = (table.id.clone(), table.location.clone(), value_only, self.number);
        let update = "UPDATE runs SET table_id = ?, table_location = ?, value_only = ? WHERE number = ?";
        self.database.run(move |connection| Ok(connection.execute(update, row).map(drop)?)).await
    }

    pub async fn record(&self, action: Action, changes: &[Change]) -> Result<()> {
        count(action, changes);
        self.record_files(action, changes).await
    }

    /// As [`Self::record`], for rows that are not partitions and so count in no metric.
    pub async fn record_files(&self, action: Action, changes: &[Change]) -> Result<()> {
        for batch in changes.chunks(ROWS_IN_A_BATCH) {
            let row = (self.number, action.code(), size(batch), to_json(&batch)?);
            let insert = "INSERT INTO batches (run, action, confirmed, size, changes) VALUES (?, ?, 1, ?, ?)";
            self.database.run(move |connection| Ok(connection.execute(insert, row)?)).await?;
        }
        Ok(())
    }

    /// Puts the definitions on disk before they leave the catalog.
    pub async fn intend(&self, action: Action, changes: &[Change]) -> Result<Intent> {
        let row = (self.number, action.code(), size(changes), to_json(&changes)?);
        self.database
            .run(move |connection| {
                connection.execute_batch("PRAGMA synchronous = FULL")?;
                let insert = "INSERT INTO batches (run, action, confirmed, size, changes) VALUES (?, ?, 0, ?, ?)";
                let inserted = connection.execute(insert, row);
                connection.execute_batch("PRAGMA synchronous = NORMAL")?;
                inserted?;
                Ok(Intent(connection.last_insert_rowid(), action))
            })
            .await
    }

    pub async fn confirm(&self, intent: Intent, made: &[Change]) -> Result<()> {
        count(intent.1, made);
        let row = (size(made), to_json(&made)?, intent.0);
        let update = "UPDATE batches SET confirmed = 1, size = ?, changes = ? WHERE number = ?";
        self.database.run(move |connection| Ok(connection.execute(update, row).map(drop)?)).await
    }

    /// `is_repair` tells a repair from an undo or a compaction, which are no sign that the table is in step.
    pub async fn finish(
        self,
        status: Status,
        found: Option<usize>,
        error: Option<&Error>,
        is_repair: bool,
    ) -> Result<()> {
        let label = [("status", status.code().to_owned())];
        METRICS.runs.get_or_create(&label).inc();
        METRICS.run_seconds.get_or_create(&label).observe(self.started.elapsed().as_secs_f64());
        let (now, catalog, table) = (now_millis(), self.run.table.catalog, self.run.table.name.to_string());
        let is_success = status == Status::Succeeded && is_repair && !self.run.dry_run;
        if is_success {
            METRICS.set_last_success(&catalog, &table, now);
        }
        let found = found.and_then(|found| i64::try_from(found).ok());
        let row = (status.code(), now, found, error.map(|error| error.message.clone()), self.number);
        self.database
            .run(move |connection| {
                let transaction = connection.transaction()?;
                transaction.execute(
                    "UPDATE runs SET status = ?, finished_at = ?, found = ?, error = ? WHERE number = ?",
                    row,
                )?;
                if is_success {
                    transaction
                        .execute("INSERT OR REPLACE INTO last_successes VALUES (?, ?, ?)", (catalog, table, now))?;
                }
                Ok(transaction.commit()?)
            })
            .await
    }
}
