//! Runs a statement for a Flight call, and serves its rows.

use std::sync::Arc;
use std::time::SystemTime;

use arrow_flight::{FlightEndpoint, FlightInfo};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::command::{self, Source};
use super::sessions::Client;
use super::spool::Stored;
use super::{Gateway, columns};
use crate::auth::Caller;
use crate::error::{Error, Result, bail};
use crate::progress::Stop;
use crate::sql::{Binding, Context, Parsed, Rows, Statement};
use crate::table::{Batches, conform};

/// What a ticket stands for.
#[derive(Clone)]
pub enum Fetchable {
    /// The rows of a statement that has run. Fetching them runs nothing.
    Stored(Arc<Stored>),
    /// A query, which makes its rows as fast as the client takes them.
    Query(Arc<(LogicalPlan, Context)>),
}

/// A statement with its values.
pub struct Bound {
    pub parsed: Arc<Parsed>,
    pub bindings: Arc<Vec<Binding>>,
}

/// A statement under way. It goes on whether or not `outcome` is awaited.
pub struct Started<T> {
    pub context: Context,
    pub outcome: BoxFuture<'static, Result<T>>,
}

fn signed(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Gateway {
    pub(super) async fn bound(&self, client: &Client, source: Source) -> Result<Bound> {
        let (text, bindings) = match source {
            Source::Text(text) => (text, Arc::default()),
            Source::Prepared { handle, .. } => {
                let prepared = self.prepared.get(&client.caller, &handle)?;
                let bindings = Arc::clone(&prepared.bindings.lock());
                (prepared.text.clone(), bindings)
            }
        };
        Ok(Bound { parsed: self.parse(text).await?, bindings })
    }

    /// Starts `work`, unless the statement is one that the call itself carries out; then `done` gets its rows.
    async fn start<T, W, D>(
        self: &Arc<Self>,
        client: &Client,
        parsed: &Parsed,
        work: impl FnOnce(Arc<Self>, Context) -> W,
        done: impl FnOnce(Arc<Self>, Rows) -> D,
    ) -> Result<Started<T>>
    where
        T: Send + 'static,
        W: Future<Output = Result<T>> + Send + 'static,
        D: Future<Output = Result<T>> + Send + 'static,
    {
        let context = |stop: Stop| Context::new(Arc::clone(&client.caller), client.session.clone(), parsed, stop);
        let at_once = if let Some(session) =
            self.engine.changed_session(&parsed.statement, &client.caller, &client.session).await?
        {
            client.require_session(false)?;
            self.sessions.save(client, session)?;
            Some(Rows::none())
        } else if matches!(parsed.statement, Statement::Cancel { .. }) {
            // It must not queue behind the runs that it is to stop.
            Some(self.engine.execute(parsed, &[], &context(Stop::default())).await?)
        } else {
            None
        };
        if let Some(rows) = at_once {
            return Ok(Started { context: context(Stop::default()), outcome: done(Arc::clone(self), rows).boxed() });
        }
        let admission = self.engine.runner.admit()?;
        let context = context(admission.stop.clone());
        // Only what has effects outlives its client.
        let client_left = parsed.statement.is_query().then(|| admission.stop.on_drop());
        let task = self.engine.runner.spawn(
            admission,
            parsed.statement.stops_itself(),
            work(Arc::clone(self), context.clone()),
        );
        let outcome = async move {
            let _client_left = client_left;
            task.await?
        };
        Ok(Started { context, outcome: outcome.boxed() })
    }

    /// The query path. When the outcome is there, all effects are too.
    pub(super) async fn start_query(
        self: &Arc<Self>,
        client: &Client,
        Bound { parsed, bindings }: Bound,
    ) -> Result<Started<FlightInfo>> {
        if bindings.len() > 1 && !matches!(parsed.statement, Statement::Insert(_)) {
            bail!(Invalid, "a query takes one row of parameters, not {}. Run it once for each.", bindings.len());
        }
        let (statement, caller) = (Arc::clone(&parsed), Arc::clone(&client.caller));
        let work = move |gateway: Arc<Self>, context: Context| async move {
            let caller = Arc::clone(&context.call.caller);
            if statement.statement.is_query() {
                let plan = gateway.engine.plan_query(&statement, &bindings, &context).await?;
                let schema = columns::of_result(plan.schema().inner());
                return gateway.info(&caller, &schema, -1, Fetchable::Query(Arc::new((plan, context))));
            }
            let Rows { schema, batches, .. } = gateway.engine.execute(&statement, &bindings, &context).await?;
            let schema = columns::of_result(&schema);
            gateway.store(&caller, Arc::clone(&schema), conformed(batches, schema)).await
        };
        let done = move |gateway: Arc<Self>, rows: Rows| async move {
            let schema = columns::of_result(&rows.schema);
            gateway.store(&caller, Arc::clone(&schema), conformed(rows.batches, schema)).await
        };
        self.start(client, &parsed, work, done).await
    }

    /// The update path: rows inserted, or partitions added and dropped. Never -1, on which JDBC would run it again.
    pub(super) async fn update(self: &Arc<Self>, client: &Client, Bound { parsed, bindings }: Bound) -> Result<i64> {
        let statement = Arc::clone(&parsed);
        let work = move |gateway: Arc<Self>, context: Context| async move {
            let is_insert = matches!(statement.statement, Statement::Insert(_));
            let together = is_insert || bindings.is_empty();
            let executions: Vec<&[Binding]> = if together { vec![&bindings] } else { bindings.chunks(1).collect() };
            let mut count = 0;
            for bindings in executions {
                let mut rows = gateway.engine.execute(&statement, bindings, &context).await?;
                count += signed(rows.changed);
                while let Some(batch) = rows.batches.try_next().await? {
                    let inserted =
                        batch.columns().first().and_then(AsArray::as_primitive_opt::<UInt64Type>).filter(|_| is_insert);
                    count += inserted.into_iter().flatten().flatten().map(u64::cast_signed).sum::<i64>();
                }
            }
            let progress = context.call.progress.snapshot();
            Ok(count + signed(progress.added + progress.dropped))
        };
        self.start(client, &parsed, work, |_, _| std::future::ready(Ok(0))).await?.outcome.await
    }

    pub(super) async fn store(&self, caller: &Caller, schema: SchemaRef, batches: Batches) -> Result<FlightInfo> {
        let make_room = |on_disk: bool| {
            self.results
                .forget_used(|result| matches!(result, Fetchable::Stored(rows) if rows.is_on_disk() == on_disk));
        };
        let stored = self.spool.store(Arc::clone(&schema), batches, make_room).await?;
        self.info(caller, &schema, signed(stored.rows), Fetchable::Stored(Arc::new(stored)))
    }

    /// Exactly one endpoint, with no location: some clients read only the first, and JDBC dials any that it is given.
    fn info(&self, caller: &Caller, schema: &SchemaRef, rows: i64, result: Fetchable) -> Result<FlightInfo> {
        let expiry = SystemTime::now() + self.engine.limits.result_lifetime;
        let ticket = command::ticket(self.results.insert_evicting(caller, result));
        let endpoint = FlightEndpoint::new().with_ticket(ticket).with_expiration_time(expiry.into());
        Ok(FlightInfo { schema: columns::encoded(schema)?, ..FlightInfo::new() }
            .with_endpoint(endpoint)
            .with_total_records(rows)
            .with_ordered(true))
    }

    pub(super) fn fetch(&self, client: &Client, handle: &[u8]) -> Result<(SchemaRef, Batches)> {
        let query = match self.results.get(&client.caller, handle)? {
            Fetchable::Stored(stored) => return Ok((Arc::clone(&stored.schema), stored.read()?)),
            Fetchable::Query(query) => query,
        };
        let schema = columns::of_result(query.0.schema().inner());
        let admission = self.engine.runner.admit()?;
        let mut context = query.1.clone();
        context.call.stop = admission.stop.clone();
        let client_left = admission.stop.on_drop();
        // The channel holds one batch, so the query waits for a slow client.
        let (sender, receiver) = mpsc::channel::<RecordBatch>(1);
        let (engine, advertised) = (Arc::clone(&self.engine), Arc::clone(&schema));
        let task = self.engine.runner.spawn(admission, false, async move {
            let mut batches = conformed(engine.stream(&query.0, &context).await?.batches, advertised);
            while let Some(batch) = batches.try_next().await?
                && sender.send(batch).await.is_ok()
            {}
            Ok(())
        });
        let batches =
            stream::try_unfold((receiver, task, client_left), |(mut receiver, task, client_left)| async move {
                match receiver.recv().await {
                    Some(batch) => Ok::<_, Error>(Some((batch, (receiver, task, client_left)))),
                    None => task.await?.map(|()| None),
                }
            });
        Ok((schema, batches.boxed()))
    }
}

fn conformed(batches: Batches, schema: SchemaRef) -> Batches {
    batches.map(move |batch| conform(&batch?, &schema)).boxed()
}
