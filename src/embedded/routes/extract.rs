//! Extracts the parts of a request. A handler gets the name of a database or a table only if its caller may see it.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Request};
use http::Uri;
use http::request::Parts;
use paimon::api::RESTUtil;
use serde::de::DeserializeOwned;

use super::Api;
use crate::auth::Caller;
use crate::error::{Error, Result, err};
use crate::model::TableName;
use crate::table::Principal;

const MAX_BODY_BYTES: usize = 64 << 20;

pub struct InCatalog {
    pub api: Arc<Api>,
    pub caller: Arc<Caller>,
}

pub struct InDatabase {
    pub api: Arc<Api>,
    pub caller: Arc<Caller>,
    pub database: String,
}

pub struct OnTable {
    pub api: Arc<Api>,
    pub caller: Arc<Caller>,
    pub name: TableName,
}

impl FromRequestParts<Arc<Api>> for InCatalog {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let caller = parts.extensions.get().cloned().ok_or_else(|| err!(Internal, "a request has no caller"))?;
        Ok(Self { api: Arc::clone(api), caller })
    }
}

impl FromRequestParts<Arc<Api>> for InDatabase {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let InCatalog { api, caller } = InCatalog::from_request_parts(parts, api).await?;
        let database = path_parameter(parts, "database").await?;
        caller.require_database(&api.name, &database)?;
        Ok(Self { api, caller, database })
    }
}

impl FromRequestParts<Arc<Api>> for OnTable {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let InDatabase { api, caller, database } = InDatabase::from_request_parts(parts, api).await?;
        let name = TableName::new(database, path_parameter(parts, "table").await?);
        caller.require_table(&api.name, &name)?;
        if api.gateway.is_some()
            && let Ok(table) = api.catalog.table(name.clone()).await
        {
            api.check_served(&name, table.schema.options())?;
        }
        Ok(Self { api, caller, name })
    }
}

async fn path_parameter(parts: &mut Parts, name: &str) -> Result<String> {
    let parameters = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let Path(mut parameters) = parameters.map_err(|error| err!(Invalid, "the path is malformed: {error}"))?;
    parameters.remove(name).ok_or_else(|| err!(Internal, "the route has no {name}"))
}

pub async fn body<T: DeserializeOwned>(request: Request) -> Result<T> {
    let bytes = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES).await;
    let bytes = bytes.map_err(|error| err!(Invalid, "cannot read the request: {error}"))?;
    serde_json::from_slice(&bytes).map_err(|error| err!(Invalid, "the request is malformed: {error}"))
}

pub fn last_segment(uri: &Uri) -> String {
    RESTUtil::decode_string(uri.path().rsplit('/').next().unwrap_or_default())
}

/// Rewrites each `+` in the path as `%20`. Paimon's clients encode a space as `+`, which axum does not decode.
pub fn with_spaces_escaped(mut request: Request) -> Request {
    let uri = request.uri();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    if let Ok(escaped) = format!("{}{query}", uri.path().replace('+', "%20")).parse() {
        *request.uri_mut() = escaped;
    }
    request
}
