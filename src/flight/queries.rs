//! Keeps a planned query until its client fetches it, and then runs it as fast as the client reads.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::prepared::bound_bytes;
use super::statements::conformed;
use super::{Gateway, columns, messages};
use crate::batches::Batches;
use crate::cancellation::Cancellation;
use crate::error::{Error, Result, bail};
use crate::quota::{Holder, Quota, StatementSlot};
use crate::sql::{Binding, Context, Engine, Parsed, PlanSize, Workload};
use crate::table::Principal;

/// A query gives up its slot when its client has not read for this long.
const UNREAD_TIME: Duration = Duration::from_millis(200);
/// The memory for all the queries that have done so. One that does not fit keeps its slot.
pub const PAUSED_BYTES: usize = 512 << 20;
/// A paused query has a few batches on their way, besides its threads and its plan.
const BATCHES_IN_FLIGHT: usize = 4;
const MIN_PAUSED_BYTES: usize = 2 << 20;
const BYTES_PER_EXPRESSION: usize = 256;

pub struct PlannedQuery {
    pub schema: SchemaRef,
    /// An estimate of the memory that this holds.
    pub bytes: usize,
    /// The signals of the fetches that may be in progress.
    fetches: Mutex<Vec<Cancellation>>,
    /// The first fetch takes the plan, which may be far larger than the text. A later fetch plans again.
    plan: Mutex<Option<LogicalPlan>>,
    text: String,
    bindings: Arc<Vec<Binding>>,
    context: Context,
    workload: Workload,
}

impl PlannedQuery {
    pub fn new(
        engine: &Engine,
        parsed: &Parsed,
        bindings: Arc<Vec<Binding>>,
        plan: LogicalPlan,
        context: Context,
    ) -> Result<Self> {
        Ok(Self {
            schema: columns::of_result(plan.schema().inner()),
            bytes: PlanSize::of(&plan)?.expressions * BYTES_PER_EXPRESSION
                + 2 * (parsed.text.len() + bound_bytes(&bindings)),
            fetches: Mutex::default(),
            plan: Mutex::new(Some(plan)),
            text: parsed.text.clone(),
            bindings,
            workload: engine.workload(parsed, &context.caller, &context.session),
            context,
        })
    }

    pub fn cancel(&self, reason: &Error) {
        self.fetches.lock().iter().for_each(|fetch| fetch.cancel(reason.clone()));
    }

    fn note_fetch(&self, cancellation: &Cancellation) {
        let mut fetches = self.fetches.lock();
        fetches.retain(|fetch| fetch.check().is_ok());
        fetches.push(cancellation.clone());
    }

    async fn start(&self, engine: &Engine, context: &Context) -> Result<Batches> {
        let planned = self.plan.lock().take();
        let plan = match planned {
            Some(plan) => plan,
            None => engine.plan_query(&crate::sql::parse(&self.text, &engine.limits)?, &self.bindings, context).await?,
        };
        if columns::of_result(plan.schema().inner()) != self.schema {
            bail!(NotFound, "the query's columns have changed since this ticket was made. Run the statement again.");
        }
        Ok(conformed(engine.stream(&plan, context).await?.batches, Arc::clone(&self.schema)))
    }
}

impl Gateway {
    pub(super) fn stream_query(&self, query: Arc<PlannedQuery>) -> Result<(SchemaRef, Batches)> {
        let (mut context, schema) = (query.context.clone(), Arc::clone(&query.schema));
        let holder = context.caller.holder();
        let admission = self.engine.runner.admit(&holder, query.workload.clone())?;
        context.request.cancellation = admission.cancellation.clone();
        let client_left = admission.cancellation.on_drop();
        query.note_fetch(&admission.cancellation);
        // The channel holds one batch, so the query waits for a slow client.
        let (sender, receiver) = mpsc::channel::<RecordBatch>(1);
        let (engine, paused) = (Arc::clone(&self.engine), self.paused.clone());
        let work = async move {
            let mut batches = query.start(&engine, &context).await?;
            while let Some(batch) = batches.try_next().await?
                && send(&sender, batch, &paused, &holder).await
            {}
            Ok(())
        };
        let task = self.engine.runner.spawn(admission, work);
        // The task is watched too, because the sender outlives a cancellation for as long as its thread computes.
        let batches = stream::try_unfold((receiver, Some(task), client_left), next_batch);
        Ok((schema, batches.boxed()))
    }
}

type Fetch = (mpsc::Receiver<RecordBatch>, Option<JoinHandle<Result<()>>>, DropGuard);

async fn next_batch((mut receiver, mut task, client_left): Fetch) -> Result<Option<(RecordBatch, Fetch)>> {
    if let Some(running) = &mut task {
        tokio::select! {
            biased;
            Some(batch) = receiver.recv() => return Ok(Some((batch, (receiver, task, client_left)))),
            outcome = running => outcome.map_err(Error::from)??,
        }
    }
    Ok(receiver.recv().await.map(|batch| (batch, (receiver, None, client_left))))
}

/// Returns whether the client is still there.
async fn send(sender: &mpsc::Sender<RecordBatch>, batch: RecordBatch, paused: &Quota, holder: &Holder) -> bool {
    let mut room = pin!(sender.reserve());
    let permit = loop {
        if let Ok(permit) = tokio::time::timeout(UNREAD_TIME, &mut room).await {
            break permit;
        }
        let bytes = (messages::batch_bytes(&batch) * BATCHES_IN_FLIGHT).max(MIN_PAUSED_BYTES);
        if let Ok(_memory) = paused.take(holder, bytes) {
            break StatementSlot::released_during(room).await;
        }
    };
    permit.map(|permit| permit.send(batch)).is_ok()
}
