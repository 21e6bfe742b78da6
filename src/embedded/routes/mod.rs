//! Serves the embedded catalog over the Paimon REST protocol.

mod databases;
mod extract;
mod gateway;
mod listing;
mod partitions;
mod reply;
mod tables;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use gateway::{GatewayServices, OptionalLock};
use http::{Method, header};
use serde_json::json;

use super::Embedded;
use super::secrets::{self, Options};
use crate::auth::{Caller, Tokens};
use crate::catalog::paimon::wire::LOCATION_OPTION;
use crate::catalog::paimon::{SERDE_OPTION, why_not_paimons};
use crate::error::{Result, bail, err};
use crate::model::{KEEP_PATHS_OPTION, TEMPLATE_OPTION, TableName};
use crate::partitions::RETAIN_OPTION;
use crate::table::{Lake, Principal, TableAction};

const PREFIX: &str = "lakemend";

struct Api {
    catalog: Embedded,
    /// The catalog's name in users' table patterns.
    name: String,
    tokens: Arc<dyn Tokens>,
    /// This is `None` if the client is the gateway itself, which has made its checks and holds the table's lock.
    gateway: Option<GatewayServices>,
}

/// Serves the gateway's own client.
pub fn router(catalog: Embedded, name: &str, tokens: Arc<dyn Tokens>) -> Router {
    Api { catalog, name: name.to_owned(), tokens, gateway: None }.into_router()
}

/// Serves other engines, whose requests are held to the same rules as the gateway's statements.
pub fn served_router(catalog: Embedded, name: &str, tokens: Arc<dyn Tokens>, lake: Arc<Lake>) -> Router {
    Api { catalog, name: name.to_owned(), tokens, gateway: Some(GatewayServices::new(name, lake)) }.into_router()
}

fn routes() -> Router<Arc<Api>> {
    let catalog = |rest: &str| format!("/v1/{PREFIX}{rest}");
    let database = |rest: &str| catalog(&format!("/databases/{{database}}{rest}"));
    let table = |rest: &str| database(&format!("/tables/{{table}}{rest}"));
    let reads = Router::new()
        .route("/v1/config", get(|| async { reply::json(json!({"defaults": {}, "overrides": {"prefix": PREFIX}})) }))
        .route(&catalog("/databases"), get(databases::list_databases))
        .route(&catalog("/tables"), get(tables::list_all_tables))
        .route(&catalog("/tables/id/{id}"), get(tables::get_table_by_id))
        .route(&catalog("/views"), get(|| async { views::none("views") }))
        .route(&catalog("/functions"), get(|| async { views::none("functions") }))
        .route(&database(""), get(databases::get_database))
        .route(&database("/tables"), get(tables::list_tables))
        .route(&database("/table-details"), get(tables::list_table_details))
        .route(&database("/views"), views::none_in_database("views"))
        .route(&database("/view-details"), views::none_in_database("viewDetails"))
        .route(&database("/views/{name}"), get(views::get_view))
        .route(&database("/functions"), views::none_in_database("functions"))
        .route(&database("/function-details"), views::none_in_database("functionDetails"))
        .route(&database("/functions/{name}"), get(views::get_function))
        .route(&table(""), get(tables::get_table))
        .route(&table("/partitions"), get(partitions::list_partitions))
        .route(&table("/partitions/list-by-names"), post(partitions::list_partitions_by_names))
        .route(&table("/partitions/list-by-filter"), post(partitions::list_partitions_by_filter));
    let changes = Router::new()
        .route(&catalog("/databases"), post(databases::create_database))
        .route(&catalog("/tables/rename"), post(tables::rename_table))
        .route(&database(""), post(databases::alter_database).delete(databases::drop_database))
        .route(&database("/tables"), post(tables::create_table))
        .route(&table(""), post(tables::alter_table).delete(tables::drop_table))
        .route(&table("/partitions"), post(partitions::create_partitions))
        .route(&table("/partitions/drop"), post(partitions::drop_partitions))
        .route_layer(from_fn(admins_only));
    reads.merge(changes).fallback(not_offered).method_not_allowed_fallback(not_offered)
}

/// Authenticates each request before it is routed, and adds the protocol's body to an error reply.
async fn authenticate(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let resource_name = extract::last_segment(request.uri());
    let response = match api.caller_of(request.headers()).await {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(extract::with_spaces_escaped(request)).await
        }
        Err(error) => error.into_response(),
    };
    reply::with_error_body(response, &resource_name)
}

fn require_admin(caller: &Caller) -> Result<()> {
    caller.authorize(TableAction::ChangeCatalog)
}

async fn admins_only(Extension(caller): Extension<Arc<Caller>>, request: Request, next: Next) -> Result<Response> {
    require_admin(&caller)?;
    Ok(next.run(request).await)
}

async fn not_offered(Extension(caller): Extension<Arc<Caller>>, request: Request) -> Result<()> {
    if request.method() != Method::GET {
        require_admin(&caller)?;
    }
    bail!(Unsupported, "the embedded catalog does not offer {} {}", request.method(), request.uri().path())
}

impl Api {
    fn into_router(self) -> Router {
        let api = Arc::new(self);
        // A layer on the routes themselves would run after routing, too late to change the path.
        Router::new()
            .fallback_service(routes().with_state(Arc::clone(&api)))
            .layer(from_fn_with_state(api, authenticate))
    }

    async fn caller_of(&self, headers: &http::HeaderMap) -> Result<Arc<Caller>> {
        let header = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| crate::auth::credentials(value, "bearer"));
        let token = token
            .ok_or_else(|| err!(Unauthenticated, "the catalog needs a token. Set token.provider=bear and token."))?;
        self.tokens.caller_of(token).await
    }

    /// Returns the options as the client may see them. Secrets are masked for every client but the gateway.
    fn visible_options(&self, options: Options) -> Options {
        if self.gateway.is_some() { secrets::masked(options) } else { options }
    }

    /// Keeps from other engines a table that they would misread.
    fn check_served(&self, name: &TableName, options: &crate::model::Options) -> Result<()> {
        match why_not_paimons(options).filter(|_| self.gateway.is_some()) {
            Some(option) => bail!(
                Invalid,
                "Paimon's engines cannot read table {name}, because it has {option}. Use it through lakemend."
            ),
            None => Ok(()),
        }
    }

    fn check_options<'a>(&self, options: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<()> {
        if self.gateway.is_none() {
            return Ok(());
        }
        let options: crate::model::Options =
            options.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        crate::table::options::check(&options)?;
        let own = [KEEP_PATHS_OPTION, TEMPLATE_OPTION, RETAIN_OPTION, SERDE_OPTION, LOCATION_OPTION];
        if let Some(option) = own.into_iter().find(|option| options.contains_key(*option)) {
            bail!(Invalid, "the option {option} cannot be set from another engine. Use lakemend's SQL.");
        }
        crate::partitions::RepairOptions::check_table(&options)
    }

    /// Waits for the statements that are changing the table, and keeps others out until the returned lock is dropped.
    async fn lock(&self, caller: &Arc<Caller>, table: &TableName) -> Result<OptionalLock> {
        match &self.gateway {
            Some(gateway) => gateway.lock(caller, table).await,
            None => Ok(OptionalLock::default()),
        }
    }
}
