//! Handles prepared statements and the values that are bound to them.

use std::sync::Arc;

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use datafusion::common::ScalarValue;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::Status;

use super::sessions::Client;
use super::{Gateway, columns, proto};
use crate::error::{Error, Result, bail};
use crate::sql::{Binding, Context, Parsed, SHORT_TEXT_BYTES, Session, StatementSchema, Workload};

/// Bound values are limited in number because each takes about 64 bytes of memory, however small it is on the wire.
const MAX_BOUND_VALUES: usize = 1_000_000;
/// A longer statement is parsed again for each execution, because a syntax tree takes many times the memory of its text.
const MAX_KEPT_TREE_TEXT_BYTES: usize = 128;

pub struct Prepared {
    pub text: String,
    pub parsed: Option<Arc<Parsed>>,
    pub bindings: Mutex<Arc<Vec<Binding>>>,
}

pub fn bound_bytes(bindings: &[Binding]) -> usize {
    bindings.iter().flatten().map(ScalarValue::size).sum()
}

/// Unwraps a union or dictionary value. Some clients send every value in a union of all the types that they know.
fn unwrapped(value: ScalarValue) -> ScalarValue {
    match value {
        ScalarValue::Union(Some((_, inner)), ..) | ScalarValue::Dictionary(_, inner) => unwrapped(*inner),
        ScalarValue::Union(None, ..) => ScalarValue::Null,
        plain => plain,
    }
}

impl Gateway {
    /// A short statement is parsed at once, so that a cancel never queues. A long one takes much time and memory.
    pub(super) async fn parse(&self, client: &Client, text: String) -> Result<Arc<Parsed>> {
        let (limits, bytes) = (self.engine.limits.clone(), text.len());
        let is_quick = bytes <= SHORT_TEXT_BYTES || bytes > limits.statement_bytes;
        let parse = move || crate::sql::parse(&text, &limits).map(Arc::new);
        if is_quick {
            return tokio::task::spawn_blocking(parse).await?;
        }
        self.run_attended(self.admit(client, Workload::parsing(bytes))?, async move { parse() }).await
    }

    pub(super) async fn statement_schema(&self, client: &Client, parsed: Arc<Parsed>) -> Result<StatementSchema> {
        let (engine, session): (_, Session) = (Arc::clone(&self.engine), client.session.clone());
        // A cancel skips admission, because it must get through when the server is full.
        if matches!(parsed.statement, crate::sql::Statement::Cancel { .. }) {
            return engine
                .statement_schema(
                    &parsed,
                    &Context::new(
                        Arc::clone(&client.caller),
                        session,
                        &parsed,
                        crate::cancellation::Cancellation::default(),
                    ),
                )
                .await;
        }
        let admission = self.admit(client, engine.workload(&parsed, &client.caller, &session).planned())?;
        let context = Context::new(Arc::clone(&client.caller), session, &parsed, admission.cancellation.clone());
        self.run_attended(admission, async move { engine.statement_schema(&parsed, &context).await }).await
    }

    pub(super) async fn prepare(&self, client: &Client, text: String) -> Result<proto::PreparedStatement> {
        let (parsed, bytes) = (self.parse(client, text.clone()).await?, text.len());
        let kept = (bytes <= MAX_KEPT_TREE_TEXT_BYTES).then(|| Arc::clone(&parsed));
        let StatementSchema { columns, parameters, is_update } = self.statement_schema(client, parsed).await?;
        // An update advertises no columns, because only then does JDBC treat it as one and ask for its count.
        let columns = if is_update {
            Arc::new(datafusion::arrow::datatypes::Schema::empty())
        } else {
            columns::of_result(&columns)
        };
        Ok(proto::PreparedStatement {
            dataset_schema: columns::encoded(&columns)?.into(),
            parameter_schema: columns::encoded(&parameters)?.into(),
            is_update: Some(is_update),
            handle: self
                .prepared
                .insert(&client.caller, Arc::new(Prepared { text, parsed: kept, bindings: Mutex::default() }), bytes)?
                .into(),
        })
    }

    /// Reads the rows of a `DoPut` as bindings. The stream may have no schema at all.
    pub(super) async fn read_bindings(
        &self,
        data: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
    ) -> Result<Vec<Binding>> {
        let data = data.try_filter(|data| std::future::ready(!data.data_header.is_empty())).map_err(FlightError::from);
        let mut batches = FlightRecordBatchStream::new_from_flight_data(data.boxed());
        let (mut bindings, mut values, mut bytes) = (Vec::new(), 0_usize, 0);
        while let Some(batch) = batches.try_next().await? {
            values = values.saturating_add(batch.num_rows().saturating_mul(batch.num_columns().max(1)));
            bytes += batch
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size().unwrap_or_default())
                .sum::<usize>();
            if values > MAX_BOUND_VALUES || bytes > self.engine.limits.message_bytes {
                bail!(
                    Exhausted,
                    "the bound values pass {MAX_BOUND_VALUES} in number, or limits.message_bytes in size. Send fewer rows at a time."
                );
            }
            for row in (0..batch.num_rows()).filter(|_| batch.num_columns() > 0) {
                let binding = batch
                    .columns()
                    .iter()
                    .map(|column| ScalarValue::try_from_array(column, row).map(unwrapped).map_err(Error::from));
                bindings.push(binding.collect::<Result<_>>()?);
            }
        }
        Ok(bindings)
    }
}
