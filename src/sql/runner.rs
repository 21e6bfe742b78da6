//! Admits statements, and runs each in its own task, under a time limit and isolated from the panics of others.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::guards::QueryBudget;
use super::lanes::{Lane, Workload};
use crate::cancellation::Cancellation;
use crate::config::Limits;
use crate::error::{Result, bail, catching_panics, err};
use crate::metrics::METRICS;
use crate::query_threads::QueryThreads;
use crate::quota::{Allocation, Holder, Quota, Slots, StatementSlot};

/// Runs that a shutdown cancels get this long to stop between two batches.
const CANCEL_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// A statement takes one more place in the queue for each this much text, because it waits as a far larger syntax tree.
const TEXT_BYTES_PER_PLACE: usize = 8 << 10;
/// Queries of the history have this fraction of `limits.query_memory_bytes` besides, so that no other query starves them.
const HISTORY_MEMORY_DIVISOR: usize = 4;

pub struct Runner {
    lanes: Mutex<HashMap<Lane, LaneLimits>>,
    isolation: Isolation,
    history_memory: Quota,
    limits: Limits,
    tasks: TaskTracker,
    draining: AtomicBool,
    cancellation: Cancellation,
}

struct LaneLimits {
    /// This has one unit for each statement that may be running or queued.
    places: Quota,
    running: Arc<Slots>,
}

/// The threads and the memory that queries get.
#[derive(Clone)]
pub struct Isolation {
    threads: Arc<QueryThreads>,
    memory: Quota,
    value_bytes: usize,
}

impl Isolation {
    /// Runs `work` on threads of its own, under the holder's share of the memory.
    pub async fn run<T: Send + 'static>(
        &self,
        holder: Holder,
        cancellation: &Cancellation,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        // The tasks that `work` leaves behind, as it does under a LIMIT, must stop computing too.
        let (leftovers, slot) = (cancellation.child(), StatementSlot::current());
        let _stop_leftovers = leftovers.on_drop();
        let budget = QueryBudget::new(leftovers, self.value_bytes, self.memory.clone(), holder, slot.clone());
        self.threads.run(Arc::new(budget), StatementSlot::scope(slot, catching_panics(work))).await
    }
}

/// A statement's place among those that are running or queued.
pub struct Admission {
    pub cancellation: Cancellation,
    workload: Workload,
    running: Arc<Slots>,
    place: Allocation,
}

impl Drop for Admission {
    fn drop(&mut self) {
        METRICS.statements.dec();
    }
}

impl Runner {
    pub fn new(limits: &Limits, tasks: TaskTracker) -> Self {
        let (threads, memory) = (QueryThreads::new(), Quota::new(limits.query_memory_bytes));
        Self {
            lanes: Mutex::default(),
            isolation: Isolation { threads, memory, value_bytes: limits.value_bytes },
            history_memory: Quota::new(limits.query_memory_bytes / HISTORY_MEMORY_DIVISOR),
            limits: limits.clone(),
            tasks,
            draining: AtomicBool::new(false),
            cancellation: Cancellation::default().child(),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// Ends the threads that no query has used for a while.
    pub fn sweep(&self) {
        self.isolation.threads.sweep();
    }

    pub fn admit(&self, holder: &Holder, workload: Workload) -> Result<Admission> {
        if self.is_draining() {
            bail!(Unavailable, "the server is shutting down. Connect again.");
        }
        let Limits { running_statements, queued_statements, .. } = self.limits;
        let mut lanes = self.lanes.lock();
        let LaneLimits { places, running } = lanes.entry(workload.lane.clone()).or_insert_with(|| LaneLimits {
            places: Quota::new(running_statements.saturating_add(queued_statements)),
            running: Slots::new(running_statements),
        });
        let place = places.take(holder, places.weight(holder, workload.text_bytes, TEXT_BYTES_PER_PLACE));
        let place = place.map_err(|shortage| {
            err!(
                Exhausted,
                "{shortage} of statements (limits.running_statements = {running_statements}, \
                 limits.queued_statements = {queued_statements}). Try again shortly."
            )
        })?;
        METRICS.statements.inc();
        Ok(Admission { cancellation: self.cancellation.child(), workload, running: Arc::clone(running), place })
    }

    /// Runs `work` in a task once it has a slot. The task continues if the handle is dropped.
    pub fn spawn<T: Send + 'static>(
        &self,
        admission: Admission,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let (run_time, work) = (self.limits.run_time, Box::pin(work));
        let mut isolation = self.isolation.clone();
        if admission.workload.lane.is_history() {
            isolation.memory = self.history_memory.clone();
        }
        self.tasks.spawn(async move {
            let Admission { cancellation, workload, running, place } = &admission;
            let run = async {
                let acquire = async { Ok(StatementSlot::acquire(Arc::clone(running), place.holder().clone()).await) };
                let slot = cancellation.or_cancelled(acquire).await?;
                let work = StatementSlot::scope(Some(slot), async {
                    if workload.is_isolated {
                        isolation.run(place.holder().clone(), cancellation, work).await
                    } else {
                        catching_panics(work).await
                    }
                });
                if workload.handles_cancellation { work.await } else { cancellation.or_cancelled(work).await }
            };
            let mut run = std::pin::pin!(run);
            if let Ok(outcome) = tokio::time::timeout(run_time, &mut run).await {
                return outcome;
            }
            let run_time = humantime::format_duration(run_time);
            cancellation.cancel(err!(TimedOut, "it ran for longer than limits.run_time = {run_time}"));
            run.await
        })
    }

    /// Refuses new statements, waits for the admitted ones until the deadline, and then cancels those that remain.
    /// Returns whether there were any to wait for.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.draining.store(true, Ordering::Relaxed);
        let was_busy = !self.tasks.is_empty();
        self.tasks.close();
        if tokio::time::timeout(deadline, self.tasks.wait()).await.is_err() {
            self.cancellation.cancel(err!(Cancelled, "it was cancelled, because the server is shutting down"));
            let _ = tokio::time::timeout(CANCEL_GRACE_PERIOD, self.tasks.wait()).await;
        }
        was_busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Kind;

    #[tokio::test]
    async fn a_panic_fails_its_own_statement_and_frees_its_place() {
        let runner = Runner::new(
            &Limits { running_statements: 1, queued_statements: 0, ..Limits::default() },
            TaskTracker::new(),
        );
        let admit = || runner.admit(&Holder::unlimited(), Workload::parsing(0)).unwrap();
        let failed = runner.spawn::<()>(admit(), async { panic!("a bug") }).await.unwrap().unwrap_err();
        assert!(failed.kind == Kind::Internal && failed.message.contains("a bug"));
        assert_eq!(runner.spawn(admit(), async { Ok(7) }).await.unwrap().unwrap(), 7);
    }
}
