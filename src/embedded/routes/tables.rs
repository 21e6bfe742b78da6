//! Handles the REST calls about tables.

use axum::extract::Request;
use axum::response::Response;
use paimon::api::CreateTableRequest;
use paimon::spec::SchemaChange;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::extract::{InCatalog, InDatabase, OnTable, body, last_segment};
use super::listing::{Listing, MAX_PAGE};
use super::reply::{self, done};
use crate::auth::Caller;
use crate::catalog::LocationCatalog;
use crate::embedded::pattern::Pattern;
use crate::embedded::secrets::{self, Options};
use crate::embedded::tables::StoredTable;
use crate::error::{Kind, Resource, Result, err};
use crate::model::{PATH_OPTION, TableName};
use crate::table::Principal;

/// Returns the listing's filter on table names. Every table here is a format table, so other types match nothing.
fn wanted(listing: &Listing) -> impl Fn(&str) -> bool {
    let pattern = Pattern::new(listing.table_name_pattern.as_deref());
    let has_type = matches!(listing.table_type.as_deref(), None | Some("" | "format-table"));
    move |table| has_type && pattern.matches(table)
}

impl Api {
    fn note_table_removed(&self) {
        if let Some(gateway) = &self.gateway {
            gateway.note_table_removed();
        }
    }

    fn describe(&self, table: &StoredTable) -> Value {
        let mut schema = json!(table.schema);
        schema["options"] = json!(self.visible_options(table.options()));
        // `isExternal` is always false, because clients refuse catalog-managed partitions on an external table.
        json!({
            "id": table.id, "database": table.name.database, "name": table.name.table, "path": table.location,
            "isExternal": false, "schemaId": 0, "schema": schema,
        })
    }

    /// Returns a page of table names. Hidden tables are removed before paging, so that no page token names one.
    async fn page_of_tables(
        &self,
        caller: &Caller,
        database: &str,
        request: Request,
        max: usize,
    ) -> Result<(Vec<String>, Option<String>)> {
        let listing = Listing::of(&request)?;
        let start = Pattern::new(listing.table_name_pattern.as_deref()).start().to_owned();
        let mut tables = self.catalog.tables(database.to_owned(), start).await?;
        let is_wanted = wanted(&listing);
        tables.retain(|table| caller.sees(&[&self.name, database, table]) && is_wanted(table));
        Ok(listing.page(tables, max, String::clone))
    }

    async fn visible_tables(&self, caller: &Caller) -> Result<Vec<(TableName, String)>> {
        let mut tables = self.catalog.all_tables().await?;
        tables.retain(|(name, _)| caller.sees(&[&self.name, &name.database, &name.table]));
        Ok(tables)
    }
}

fn schema_change(change: Value) -> Result<SchemaChange> {
    // The `paimon` crate can parse every action of the protocol except these two.
    if let Some(action @ ("updateColumnDefaultValue" | "dropPrimaryKey")) = change["action"].as_str() {
        return Err(err!(Unsupported, "the embedded catalog does not offer {action}: its tables have no such thing"));
    }
    serde_json::from_value(change).map_err(|error| err!(Invalid, "a change is malformed: {error}"))
}

pub async fn list_tables(InDatabase { api, caller, database }: InDatabase, request: Request) -> Result<Response> {
    let (tables, token) = api.page_of_tables(&caller, &database, request, usize::MAX).await?;
    Ok(reply::json(json!({"tables": tables, "nextPageToken": token})))
}

pub async fn list_table_details(
    InDatabase { api, caller, database }: InDatabase,
    request: Request,
) -> Result<Response> {
    let (tables, token) = api.page_of_tables(&caller, &database, request, MAX_PAGE).await?;
    let mut details = Vec::new();
    for table in tables {
        match api.catalog.table(TableName::new(&database, table)).await {
            // The table was dropped or renamed after it was listed.
            Err(error) if error.kind == Kind::NotFound => {}
            Ok(table) if api.check_served(&table.name, table.schema.options()).is_err() => {}
            table => details.push(api.describe(&table?)),
        }
    }
    Ok(reply::json(json!({"tableDetails": details, "nextPageToken": token})))
}

pub async fn list_all_tables(InCatalog { api, caller }: InCatalog, request: Request) -> Result<Response> {
    let listing = Listing::of(&request)?;
    let mut tables = api.visible_tables(&caller).await?;
    let (databases, is_wanted) = (Pattern::new(listing.database_name_pattern.as_deref()), wanted(&listing));
    tables.retain(|(name, _)| databases.matches(&name.database) && is_wanted(&name.table));
    // The page key is joined with a slash, because a name may contain a dot but never a slash.
    let (tables, token) = listing.page(tables, MAX_PAGE, |(name, _)| format!("{}/{}", name.database, name.table));
    let tables = tables.iter().map(|(name, _)| json!({"database": name.database, "object": name.table}));
    Ok(reply::json(json!({"tables": tables.collect::<Vec<_>>(), "nextPageToken": token})))
}

pub async fn get_table(OnTable { api, name, .. }: OnTable) -> Result<Response> {
    Ok(reply::json(api.describe(&api.catalog.table(name).await?)))
}

pub async fn get_table_by_id(InCatalog { api, caller }: InCatalog, request: Request) -> Result<Response> {
    let id = last_segment(request.uri());
    let missing = || err!(NotFound, "table with the id {id} does not exist").with_resource(Resource::Table);
    let (name, _) = api.visible_tables(&caller).await?.into_iter().find(|(_, it)| *it == id).ok_or_else(missing)?;
    let table = Some(api.catalog.table(name).await?).filter(|table| table.id == id).ok_or_else(missing)?;
    api.check_served(&table.name, table.schema.options())?;
    Ok(reply::json(api.describe(&table)))
}

pub async fn create_table(InDatabase { api, caller, database }: InDatabase, request: Request) -> Result<Response> {
    let CreateTableRequest { identifier, schema } = body(request).await?;
    let name = TableName::new(database, identifier.object());
    caller.require_table(&api.name, &name)?;
    let Some(gateway) = &api.gateway else { return api.catalog.create_table(name, schema).await.map(done) };

    api.check_options(schema.options())?;
    secrets::update(&mut Options::new(), schema.options().clone())?;
    let location = schema.options().get(PATH_OPTION).cloned();
    let rules = gateway.location_rules(&caller);
    match &location {
        Some(location) => drop(rules.admit(location).await?),
        None => rules.check_visible(&api.catalog.default_location(&name).await?).await?,
    }
    api.catalog.create_table(name.clone(), schema).await?;
    if location.is_none() {
        gateway.make_root(&name).await;
    }
    Ok(done(()))
}

pub async fn alter_table(OnTable { api, caller, name }: OnTable, request: Request) -> Result<Response> {
    #[derive(Deserialize)]
    struct Alter {
        changes: Vec<Value>,
    }
    let changes = body::<Alter>(request).await?.changes.into_iter().map(schema_change);
    let changes: Vec<SchemaChange> = changes.collect::<Result<_>>()?;
    api.check_options(changes.iter().filter_map(|change| match change {
        SchemaChange::SetOption { key, value } => Some((key, value)),
        _ => None,
    }))?;
    let (catalog, lock) = (api.catalog.clone(), api.lock(&caller, &name).await?);
    lock.hold_during(async move { catalog.alter_table(name, changes).await }).await.map(done)
}

pub async fn rename_table(InCatalog { api, caller }: InCatalog, request: Request) -> Result<Response> {
    #[derive(Deserialize)]
    struct Identifier {
        database: String,
        object: String,
    }
    #[derive(Deserialize)]
    struct Rename {
        source: Identifier,
        destination: Identifier,
    }
    let Rename { source, destination } = body(request).await?;
    let [from, to] = [source, destination].map(|it| TableName::new(it.database, it.object));
    caller.require_table(&api.name, &from)?;
    caller.require_table(&api.name, &to)?;
    let (catalog, lock) = (api.catalog.clone(), api.lock(&caller, &from).await?);
    let renamed = lock.hold_during(async move { catalog.rename_table(from, to).await }).await;
    api.note_table_removed();
    renamed.map(done)
}

pub async fn drop_table(OnTable { api, caller, name }: OnTable) -> Result<Response> {
    let (catalog, lock) = (api.catalog.clone(), api.lock(&caller, &name).await?);
    let dropped = lock.hold_during(async move { catalog.drop_table(name).await }).await;
    api.note_table_removed();
    dropped.map(done)
}
