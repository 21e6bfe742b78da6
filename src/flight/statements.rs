//! Runs a statement for a Flight call, and serves its rows.

use std::sync::Arc;
use std::time::SystemTime;

use arrow_flight::{FlightEndpoint, FlightInfo};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::command::{self, Source};
use super::queries::PlannedQuery;
use super::sessions::Client;
use super::spool::SpooledResult;
use super::{Gateway, columns};
use crate::auth::Caller;
use crate::batches::{Batches, conform};
use crate::cancellation::Cancellation;
use crate::error::{Result, bail};
use crate::sql::{Admission, Binding, Context, Parsed, Rows, Statement, Workload};
use crate::table::Principal;

/// The result that a ticket refers to.
#[derive(Clone)]
pub enum Fetchable {
    /// The rows of a statement that has run. Fetching them runs nothing.
    Spooled(Arc<SpooledResult>),
    /// A planned query, which runs when it is fetched and only as fast as the client reads.
    Query(Arc<PlannedQuery>),
}

/// A parsed statement with the values that are bound to its parameters.
pub struct Bound {
    pub parsed: Arc<Parsed>,
    pub bindings: Arc<Vec<Binding>>,
}

/// A running statement. One that has effects continues even if `outcome` is dropped.
pub struct Started<T> {
    pub context: Context,
    pub outcome: BoxFuture<'static, Result<T>>,
}

fn signed(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Gateway {
    pub(super) async fn bind_statement(&self, client: &Client, source: Source) -> Result<Bound> {
        let (text, bindings) = match source {
            Source::Text(text) => (text, Arc::default()),
            Source::Prepared { handle, .. } => {
                let prepared = self.prepared.get(&client.caller, &handle)?;
                let bindings = Arc::clone(&prepared.bindings.lock());
                if let Some(parsed) = prepared.parsed.clone() {
                    return Ok(Bound { parsed, bindings });
                }
                (prepared.text.clone(), bindings)
            }
        };
        Ok(Bound { parsed: self.parse(client, text).await?, bindings })
    }

    pub(super) fn admit(&self, client: &Client, workload: Workload) -> Result<Admission> {
        self.engine.runner.admit(&client.caller.holder(), workload)
    }

    /// Runs work that has no effects, and that stops if its client leaves.
    pub(super) async fn run_attended<T: Send + 'static>(
        &self,
        admission: Admission,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let _client_left = admission.cancellation.on_drop();
        self.engine.runner.spawn(admission, work).await?
    }

    /// Starts `work` as a task. `USE`, `SET` and a cancel run within the call instead, and `done` gets their rows.
    async fn start<T, W, D>(
        self: &Arc<Self>,
        client: &Client,
        parsed: &Parsed,
        workload: Workload,
        work: impl FnOnce(Arc<Self>, Context) -> W,
        done: impl FnOnce(Arc<Self>, Rows) -> D,
    ) -> Result<Started<T>>
    where
        T: Send + 'static,
        W: Future<Output = Result<T>> + Send + 'static,
        D: Future<Output = Result<T>> + Send + 'static,
    {
        let context = |cancellation: Cancellation| {
            Context::new(Arc::clone(&client.caller), client.session.clone(), parsed, cancellation)
        };
        let immediate_rows = if let Some(session) =
            self.engine.changed_session(&parsed.statement, &client.caller, &client.session).await?
        {
            client.require_session(false)?;
            self.sessions.save(client, session)?;
            Some(Rows::none())
        } else if matches!(parsed.statement, Statement::Cancel { .. }) {
            // A cancel must not queue behind the runs that it is meant to stop.
            Some(self.engine.execute(parsed, &[], &context(Cancellation::default())).await?)
        } else {
            None
        };
        if let Some(rows) = immediate_rows {
            return Ok(Started {
                context: context(Cancellation::default()),
                outcome: done(Arc::clone(self), rows).boxed(),
            });
        }
        let admission = self.admit(client, workload)?;
        let context = context(admission.cancellation.clone());
        // A query is cancelled when its client leaves. Only a statement with effects outlives its client.
        let client_left = parsed.statement.is_query().then(|| admission.cancellation.on_drop());
        let task = self.engine.runner.spawn(admission, work(Arc::clone(self), context.clone()));
        let outcome = async move {
            let _client_left = client_left;
            task.await?
        };
        Ok(Started { context, outcome: outcome.boxed() })
    }

    /// Starts a statement whose rows the client will fetch. All its effects are complete once `outcome` resolves.
    pub(super) async fn start_query(
        self: &Arc<Self>,
        client: &Client,
        Bound { parsed, bindings }: Bound,
    ) -> Result<Started<FlightInfo>> {
        if bindings.len() > 1 && !matches!(parsed.statement, Statement::Insert(_)) {
            bail!(Invalid, "a query takes one row of parameters, not {}. Run it once for each.", bindings.len());
        }
        let (statement, caller) = (Arc::clone(&parsed), Arc::clone(&client.caller));
        let workload = self.engine.workload(&parsed, &caller, &client.session);
        let workload = if parsed.statement.is_query() && bindings.is_empty() { workload.planned() } else { workload };
        let work = move |gateway: Arc<Self>, context: Context| async move {
            let caller = Arc::clone(&context.caller);
            if statement.statement.is_query() {
                let plan = gateway.engine.plan_query(&statement, &bindings, &context).await?;
                let query = Arc::new(PlannedQuery::new(&gateway.engine, &statement, bindings, plan, context)?);
                return gateway.info(&caller, &Arc::clone(&query.schema), -1, Fetchable::Query(query));
            }
            let Rows { schema, batches, .. } = gateway.engine.execute(&statement, &bindings, &context).await?;
            let schema = columns::of_result(&schema);
            gateway.store(&caller, Arc::clone(&schema), conformed(batches, schema)).await
        };
        let done = move |gateway: Arc<Self>, rows: Rows| async move {
            let schema = columns::of_result(&rows.schema);
            gateway.store(&caller, Arc::clone(&schema), conformed(rows.batches, schema)).await
        };
        self.start(client, &parsed, workload, work, done).await
    }

    /// Runs a statement as an update, and returns the number of rows inserted or of partitions changed. The count is
    /// never -1, because JDBC would then run the statement again.
    pub(super) async fn update(self: &Arc<Self>, client: &Client, Bound { parsed, bindings }: Bound) -> Result<i64> {
        let statement = Arc::clone(&parsed);
        let work = move |gateway: Arc<Self>, context: Context| async move {
            let is_insert = matches!(statement.statement, Statement::Insert(_));
            let together = is_insert || bindings.is_empty();
            let executions: Vec<&[Binding]> = if together { vec![&bindings] } else { bindings.chunks(1).collect() };
            let mut count = 0;
            for bindings in executions {
                let mut rows = gateway.engine.execute(&statement, bindings, &context).await?;
                count += signed(rows.moved);
                while let Some(batch) = rows.batches.try_next().await? {
                    let inserted =
                        batch.columns().first().and_then(AsArray::as_primitive_opt::<UInt64Type>).filter(|_| is_insert);
                    count += inserted.into_iter().flatten().flatten().map(u64::cast_signed).sum::<i64>();
                }
            }
            let progress = context.request.progress.report();
            Ok(count + signed(progress.added + progress.dropped))
        };
        let workload = self.engine.workload(&parsed, &client.caller, &client.session);
        self.start(client, &parsed, workload, work, |_, _| std::future::ready(Ok(0))).await?.outcome.await
    }

    pub(super) async fn store(&self, caller: &Caller, schema: SchemaRef, batches: Batches) -> Result<FlightInfo> {
        let make_room = |on_disk: bool| {
            self.results
                .forget_used(|result| matches!(result, Fetchable::Spooled(rows) if rows.is_on_disk() == on_disk));
        };
        let stored = self.spool.store(&caller.holder(), Arc::clone(&schema), batches, make_room).await?;
        self.info(caller, &schema, signed(stored.rows), Fetchable::Spooled(Arc::new(stored)))
    }

    /// Stores a result and describes it. The description has exactly one endpoint, because some clients read only the
    /// first, and no location, because JDBC connects to any that it is given.
    fn info(&self, caller: &Caller, schema: &SchemaRef, rows: i64, result: Fetchable) -> Result<FlightInfo> {
        let expiry = SystemTime::now() + self.engine.limits.result_lifetime;
        // The spool counts its own rows.
        let bytes = if let Fetchable::Query(query) = &result { query.bytes } else { 0 };
        let ticket = command::ticket(self.results.insert_evicting(caller, result, bytes));
        let endpoint = FlightEndpoint::new().with_ticket(ticket).with_expiration_time(expiry.into());
        Ok(FlightInfo { schema: columns::encoded(schema)?, ..FlightInfo::new() }
            .with_endpoint(endpoint)
            .with_total_records(rows)
            .with_ordered(true))
    }

    pub(super) fn fetch(&self, client: &Client, handle: &[u8]) -> Result<(SchemaRef, Batches)> {
        match self.results.get(&client.caller, handle)? {
            Fetchable::Spooled(stored) => Ok((Arc::clone(&stored.schema), stored.read()?)),
            Fetchable::Query(query) => self.stream_query(query),
        }
    }
}

pub(super) fn conformed(batches: Batches, schema: SchemaRef) -> Batches {
    batches.map(move |batch| conform(&batch?, &schema)).boxed()
}
