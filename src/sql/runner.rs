//! Admits statements, and runs each as a task of its own: under a time limit, and apart from any other's panic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::config::Limits;
use crate::error::{Result, bail, catching_panics, err};
use crate::metrics::METRICS;
use crate::progress::Stop;

/// How long runs that were stopped at a shutdown get to end between batches.
const TIME_TO_STOP: Duration = Duration::from_secs(3);

pub struct Runner {
    /// Running and queued together.
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
    limits: Limits,
    tasks: TaskTracker,
    draining: AtomicBool,
    stop: Stop,
}

/// A statement's place among those that run or queue.
pub struct Admission {
    pub stop: Stop,
    _place: OwnedSemaphorePermit,
}

impl Drop for Admission {
    fn drop(&mut self) {
        METRICS.statements.dec();
    }
}

impl Runner {
    pub fn new(limits: &Limits, tasks: TaskTracker) -> Self {
        let admitted = limits.running_statements.saturating_add(limits.queued_statements).min(Semaphore::MAX_PERMITS);
        Self {
            admitted: Arc::new(Semaphore::new(admitted)),
            running: Arc::new(Semaphore::new(limits.running_statements)),
            limits: limits.clone(),
            tasks,
            draining: AtomicBool::new(false),
            stop: Stop::default().child(),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    pub fn admit(&self) -> Result<Admission> {
        if self.is_draining() {
            bail!(Unavailable, "the server is shutting down. Connect again.");
        }
        let Ok(place) = Arc::clone(&self.admitted).try_acquire_owned() else {
            let Limits { running_statements, queued_statements, .. } = self.limits;
            bail!(
                Exhausted,
                "the server is at its limit of statements (limits.running_statements = {running_statements}, \
                 limits.queued_statements = {queued_statements}). Try again shortly."
            );
        };
        METRICS.statements.inc();
        Ok(Admission { stop: self.stop.child(), _place: place })
    }

    /// The work goes on if the handle is dropped. At a stop it is dropped, unless it `stops_itself`.
    pub fn spawn<T: Send + 'static>(
        &self,
        admission: Admission,
        stops_itself: bool,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let (running, run_time, work) = (Arc::clone(&self.running), self.limits.run_time, Box::pin(work));
        self.tasks.spawn(async move {
            let stop = admission.stop.clone();
            let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(run_time).await;
                stop.stop(err!(
                    TimedOut,
                    "it ran for longer than limits.run_time = {}",
                    humantime::format_duration(run_time)
                ));
            }));
            let admission = admission;
            let _turn = admission.stop.or_stopped(async { Ok(running.acquire().await) }).await?;
            let work = catching_panics(work);
            if stops_itself { work.await } else { admission.stop.or_stopped(work).await }
        })
    }

    /// Refuses new statements, and gives those under way until the deadline. True if there were any.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.draining.store(true, Ordering::Relaxed);
        let was_busy = !self.tasks.is_empty();
        self.tasks.close();
        if tokio::time::timeout(deadline, self.tasks.wait()).await.is_err() {
            self.stop.stop(err!(Cancelled, "it was cancelled, because the server is shutting down"));
            let _ = tokio::time::timeout(TIME_TO_STOP, self.tasks.wait()).await;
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
        let failed =
            runner.spawn::<()>(runner.admit().unwrap(), false, async { panic!("a bug") }).await.unwrap().unwrap_err();
        assert!(failed.kind == Kind::Internal && failed.message.contains("a bug"));
        assert_eq!(runner.spawn(runner.admit().unwrap(), false, async { Ok(7) }).await.unwrap().unwrap(), 7);
    }
}
