//! Handles `DoAction`, which covers prepared statements, cancellation and session options.

use std::collections::HashMap;

use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    Any, ProstMessageExt,
};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult};
use prost::Message;

use super::Gateway;
use super::command::{decode, unpack};
use super::proto::session_value::Kind as Value;
use super::proto::set_session_options_result::{Fault, Refusal};
use super::proto::{CloseSessionResult, SessionOptions, SessionValue, SetSessionOptionsResult, close_session_result};
use super::sessions::Client;
use crate::error::{Kind, Result, bail};

pub const ACTIONS: [(&str, &str); 6] = [
    ("CreatePreparedStatement", "Plans a statement, with no effects"),
    ("ClosePreparedStatement", "Frees a prepared statement"),
    ("CancelFlightInfo", "Stops a statement that PollFlightInfo started"),
    ("SetSessionOptions", "Sets catalog, schema, or a setting of SET"),
    ("GetSessionOptions", "Gives the session's options"),
    ("CloseSession", "Frees the session"),
];

impl Gateway {
    /// Runs an action, and returns the body of its result if it has one.
    pub(super) async fn run_action(&self, client: &Client, action: &Action) -> Result<Option<Vec<u8>>> {
        Ok(Some(match action.r#type.as_str() {
            "CreatePreparedStatement" => {
                let query = unpack::<ActionCreatePreparedStatementRequest>(&action.body)?.query;
                let prepared = Box::pin(self.prepare(client, query)).await?;
                Any {
                    type_url: ActionCreatePreparedStatementResult::type_url().to_owned(),
                    value: prepared.encode_to_vec().into(),
                }
                .encode_to_vec()
            }
            "ClosePreparedStatement" => {
                let handle = unpack::<ActionClosePreparedStatementRequest>(&action.body)?.prepared_statement_handle;
                // Errors are ignored, because drivers close expired statements and would fail their own `close()`.
                let _ = self.prepared.remove(&client.caller, &handle);
                return Ok(None);
            }
            "CancelFlightInfo" => {
                let info = decode::<CancelFlightInfoRequest>(&action.body)?.info.unwrap_or_default();
                CancelFlightInfoResult::new(self.cancel(client, &info)?).encode_to_vec()
            }
            "SetSessionOptions" => self.set_options(client, decode(&action.body)?).await?.encode_to_vec(),
            "GetSessionOptions" => {
                let session = &client.session;
                let names = [("catalog", session.catalog.as_str()), ("schema", session.database())];
                let all = session.settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(names);
                let options = all
                    .map(|(key, value)| (key.to_owned(), SessionValue { kind: Some(Value::Text(value.to_owned())) }));
                SessionOptions { options: options.collect() }.encode_to_vec()
            }
            "CloseSession" => {
                self.sessions.close(client);
                CloseSessionResult { status: close_session_result::Status::Closed.into() }.encode_to_vec()
            }
            "BeginTransaction" | "EndTransaction" | "BeginSavepoint" | "EndSavepoint" => {
                bail!(
                    Unsupported,
                    "transactions are not supported: each statement commits by itself. Turn autocommit on."
                )
            }
            other => bail!(Unsupported, "the action {other} is not supported. ListActions gives those that are."),
        }))
    }

    async fn set_options(&self, client: &Client, request: SessionOptions) -> Result<SetSessionOptionsResult> {
        client.require_session(true)?;
        let (mut session, mut errors) = (client.session.clone(), HashMap::new());
        let mut options: Vec<_> = request.options.into_iter().collect();
        // The catalog is set first, because the schema is looked up in it.
        options.sort_by_key(|(key, _)| key != "catalog");
        for (key, value) in options {
            let text = value.kind.map(|kind| match kind {
                Value::Text(text) => text,
                Value::Flag(flag) => flag.to_string(),
                Value::Integer(number) => number.to_string(),
                Value::Real(number) => number.to_string(),
                Value::Texts(texts) => texts.values.join(","),
            });
            let outcome = match (key.as_str(), text.filter(|text| !text.is_empty())) {
                ("catalog", name) => self.engine.use_catalog(
                    &mut session,
                    &client.caller,
                    name.as_ref().unwrap_or(&self.engine.default_catalog),
                ),
                ("schema" | "database", Some(name)) => {
                    self.engine.use_database(&mut session, &client.caller, &name).await
                }
                ("schema" | "database", None) => {
                    session.database = None;
                    Ok(())
                }
                (_, Some(value)) => session.set(&key, &value),
                (_, None) => {
                    session.settings.remove(&key);
                    Ok(())
                }
            };
            let fault = match outcome {
                Ok(()) => continue,
                Err(error) if error.kind == Kind::Unsupported => Fault::InvalidName,
                Err(error) if matches!(error.kind, Kind::Invalid | Kind::NotFound) => Fault::InvalidValue,
                Err(error) => return Err(error),
            };
            errors.insert(key, Refusal { fault: fault.into() });
        }
        self.sessions.save(client, session)?;
        Ok(SetSessionOptionsResult { errors })
    }
}
