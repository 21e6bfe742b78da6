//! Exposes the server's schedules as the table `system.repair.schedules`.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use datafusion::catalog::{MemTable, TableProvider};
use parking_lot::Mutex;

use crate::auth::{Caller, Role};
use crate::error::Result;

/// The status of each schedule, by its name.
pub type ScheduleStatuses = Arc<Mutex<BTreeMap<String, ScheduleStatus>>>;

#[derive(Default)]
pub struct ScheduleStatus {
    pub cron: String,
    pub timezone: String,
    pub user_name: String,
    pub user_id: String,
    pub sql: String,
    pub next_run: Option<DateTime<Utc>>,
    pub last_run: Option<DateTime<Utc>>,
    pub last_status: Option<&'static str>,
}

/// A statement may name any table, so only its own user and an admin of all tables see a schedule.
pub fn table(statuses: &ScheduleStatuses, caller: &Caller) -> Result<Arc<dyn TableProvider>> {
    let (statuses, sees_all) = (statuses.lock(), caller.role == Role::Admin && caller.tables.is_none());
    let rows: Vec<_> = statuses.iter().filter(|(_, status)| sees_all || status.user_id == caller.id).collect();
    let text = |of: fn(&ScheduleStatus) -> Option<&str>| {
        Arc::new(rows.iter().map(|(_, status)| of(status)).collect::<StringArray>()) as ArrayRef
    };
    let time = |of: fn(&ScheduleStatus) -> Option<DateTime<Utc>>| {
        let times = rows.iter().map(|(_, status)| of(status).map(|time| time.timestamp_millis()));
        Arc::new(times.collect::<TimestampMillisecondArray>().with_timezone("UTC")) as ArrayRef
    };
    let columns = [
        ("name", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, _)| name))) as ArrayRef),
        ("cron", text(|it| Some(&it.cron))),
        ("timezone", text(|it| Some(&it.timezone))),
        ("user_name", text(|it| Some(&it.user_name))),
        ("sql", text(|it| Some(&it.sql))),
        ("next_run", time(|it| it.next_run)),
        ("last_run", time(|it| it.last_run)),
        ("last_status", text(|it| it.last_status)),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
