//! The embedded catalog's side of the Paimon REST protocol.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, Request, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, header};
use paimon::api::{CreateTableRequest, RESTUtil};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Embedded;
use crate::auth::{Caller, Role, Tokens};
use crate::error::{Error, Kind, Result, bail, err};
use crate::metastore::{PATH_OPTION, Registration, TableName, wire};
use crate::partition::name::Spec;

const PREFIX: &str = "lakemend";
const LARGEST_PAGE: u32 = 1000;
const LARGEST_BODY: usize = 64 << 20;

struct Api {
    catalog: Embedded,
    name: String,
    tokens: Arc<dyn Tokens>,
}

/// `name` is the catalog's name in users' table patterns.
pub fn router(catalog: Embedded, name: &str, tokens: Arc<dyn Tokens>) -> axum::Router {
    axum::Router::new().fallback(answer).with_state(Arc::new(Api { catalog, name: name.to_owned(), tokens }))
}

async fn answer(State(api): State<Arc<Api>>, request: Request) -> Response {
    let segments: Vec<String> = request.uri().path().split('/').skip(1).map(RESTUtil::decode_string).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    api.route(&segments, request).await.unwrap_or_else(|error| refusal(&error, &segments))
}

fn refusal(error: &Error, segments: &[&str]) -> Response {
    let status = match error.kind {
        Kind::Invalid | Kind::Refused => StatusCode::BAD_REQUEST,
        Kind::Unauthenticated => StatusCode::UNAUTHORIZED,
        Kind::Denied => StatusCode::FORBIDDEN,
        Kind::NotFound => StatusCode::NOT_FOUND,
        Kind::AlreadyExists => StatusCode::CONFLICT,
        Kind::Unsupported => StatusCode::NOT_IMPLEMENTED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    // Clients choose their exception by the kind of resource, with which our messages start.
    let resource = error
        .message
        .split(' ')
        .next()
        .filter(|word| ["database", "table", "partition", "view", "function"].contains(word));
    let body = json!({
        "code": status.as_u16(), "message": error.message,
        "resourceType": resource.map(str::to_uppercase), "resourceName": segments.last(),
    });
    (status, Json(body)).into_response()
}

async fn body<T: DeserializeOwned>(request: Request) -> Result<T> {
    let bytes = axum::body::to_bytes(request.into_body(), LARGEST_BODY).await;
    let bytes = bytes.map_err(|error| err!(Invalid, "cannot read the request: {error}"))?;
    serde_json::from_slice(&bytes).map_err(|error| err!(Invalid, "the request is malformed: {error}"))
}

fn reply(body: impl serde::Serialize) -> Response {
    Json(body).into_response()
}

fn page(partitions: &[Registration], next_page_token: Option<String>) -> Response {
    let on_wire = partitions.iter().map(|partition| {
        let details = partition.details.as_deref().cloned().unwrap_or_default();
        let options = Some(details.options).filter(|options| !options.is_empty());
        wire::Partition::new(Spec(&partition.name), details.statistics.unwrap_or_default(), options)
    });
    reply(wire::Partitions { partitions: Some(on_wire.collect()), next_page_token })
}

fn outcome(labels: [&str; 2], (changed, unchanged): &super::partitions::Outcome) -> Response {
    let lists = [changed, unchanged].map(|names| names.iter().map(|name| Spec(name)).collect::<Vec<_>>());
    reply(labels.into_iter().zip(lists).collect::<HashMap<_, _>>())
}

impl Api {
    async fn route(&self, segments: &[&str], request: Request) -> Result<Response> {
        let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| crate::auth::credentials(value, "bearer"));
        let token = token
            .ok_or_else(|| err!(Unauthenticated, "the catalog needs a token. Set token.provider=bear and token."))?;
        let caller = self.tokens.caller_of(token).await?;
        let method = request.method().clone();
        let reads = method == Method::GET
            || segments.last().is_some_and(|last| method == Method::POST && last.starts_with("list-by-"));
        if !reads {
            caller.require(Role::Admin, "changing the catalog")?;
        }
        match (method, segments) {
            (Method::GET, ["v1", "config"]) => Ok(reply(json!({"defaults": {}, "overrides": {"prefix": PREFIX}}))),
            (Method::GET, ["v1", PREFIX, "databases"]) => {
                let mut databases = self.catalog.databases().await?;
                databases.retain(|database| caller.sees_database(&self.name, database));
                Ok(reply(json!({"databases": databases})))
            }
            (Method::POST, ["v1", PREFIX, "databases"]) => {
                #[derive(Deserialize)]
                struct Create {
                    name: String,
                    options: Option<HashMap<String, String>>,
                }
                let Create { name, options } = body(request).await?;
                caller.require_whole_database(&self.name, &name)?;
                self.catalog.create_database(name, options.unwrap_or_default()).await.map(|()| reply(json!({})))
            }
            (_, ["v1", PREFIX, "databases", database, rest @ ..]) => {
                self.in_database(&caller, database, rest, request).await
            }
            _ => bail!(Unsupported, "the embedded catalog does not offer this call"),
        }
    }

    async fn in_database(&self, caller: &Caller, database: &str, rest: &[&str], request: Request) -> Result<Response> {
        caller.require_database(&self.name, database)?;
        match (request.method().clone(), rest) {
            (Method::GET, []) => {
                let options = self.catalog.database_options(database.to_owned()).await?;
                Ok(reply(json!({"id": database, "name": database, "location": null, "options": options})))
            }
            (Method::DELETE, []) => {
                caller.require_whole_database(&self.name, database)?;
                self.catalog.drop_database(database.to_owned()).await.map(|()| reply(json!({})))
            }
            (Method::GET, ["tables"]) => {
                let mut tables = self.catalog.tables(database.to_owned()).await?;
                tables.retain(|table| caller.sees(&self.name, database, table));
                Ok(reply(json!({"tables": tables})))
            }
            (Method::POST, ["tables"]) => {
                let CreateTableRequest { identifier, schema } = body(request).await?;
                let name = TableName::new(database, identifier.object());
                caller.require_table(&self.name, &name)?;
                self.catalog.create_table(name, schema).await.map(|()| reply(json!({})))
            }
            (Method::GET, [kind @ ("views" | "functions")]) => Ok(reply(json!({*kind: []}))),
            (Method::GET, [kind @ ("views" | "functions"), name]) => {
                bail!(NotFound, "{} {name} does not exist", kind.trim_end_matches('s'))
            }
            (_, ["tables", table, rest @ ..]) => {
                let name = TableName::new(database, *table);
                caller.require_table(&self.name, &name)?;
                self.on_table(caller, name, rest, request).await
            }
            _ => bail!(Unsupported, "the embedded catalog does not offer this call"),
        }
    }

    async fn on_table(&self, caller: &Caller, name: TableName, rest: &[&str], request: Request) -> Result<Response> {
        match (request.method().clone(), rest) {
            (Method::GET, []) => {
                let table = self.catalog.table(name.clone()).await?;
                let mut schema = json!(table.schema);
                schema["options"][PATH_OPTION] = json!(table.location);
                // Clients refuse catalog-managed partitions on an external table, so none is called that.
                Ok(reply(json!({
                    "id": table.id, "database": name.database, "name": name.table, "path": table.location,
                    "isExternal": false, "schemaId": 0, "schema": schema,
                })))
            }
            (Method::DELETE, []) => self.catalog.drop_table(name).await.map(|()| reply(json!({}))),
            (Method::GET, ["partitions"]) => {
                #[derive(Deserialize)]
                #[serde(rename_all = "camelCase")]
                struct Paging {
                    max_results: Option<u32>,
                    page_token: Option<String>,
                    partition_name_pattern: Option<String>,
                }
                let Query::<Paging>(paging) =
                    Query::try_from_uri(request.uri()).map_err(|error| err!(Invalid, "{error}"))?;
                let limit =
                    paging.max_results.filter(|limit| (1..LARGEST_PAGE).contains(limit)).unwrap_or(LARGEST_PAGE);
                let pattern = paging.partition_name_pattern.filter(|pattern| !pattern.is_empty());
                let found =
                    self.catalog.partitions(name, pattern, paging.page_token.unwrap_or_default(), limit).await?;
                let next = found.last().filter(|_| found.len() == limit as usize).map(|last| last.name.clone());
                Ok(page(&found, next))
            }
            (Method::POST, ["partitions"]) => {
                Ok(outcome(["created", "existed"], &self.catalog.create_partitions(name, body(request).await?).await?))
            }
            (Method::POST, ["partitions", "drop"]) => {
                let request: wire::Drop<wire::Values> = body(request).await?;
                caller.check_drops(request.partition_specs.len())?;
                Ok(outcome(["dropped", "missing"], &self.catalog.drop_partitions(name, request).await?))
            }
            (Method::POST, ["partitions", "list-by-names"]) => {
                #[derive(Deserialize)]
                struct Named {
                    specs: Vec<wire::Values>,
                }
                Ok(page(&self.catalog.partitions_named(name, body::<Named>(request).await?.specs).await?, None))
            }
            _ => bail!(Unsupported, "the embedded catalog does not offer this call"),
        }
    }
}
