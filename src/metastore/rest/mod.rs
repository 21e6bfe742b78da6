//! A Paimon REST catalog. The embedded catalog is one too, on loopback.

mod client;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use client::{Call, Client, Reply};
use futures::{StreamExt, TryStreamExt, stream};
use paimon::api::{ConfigResponse, GetTableResponse, GetTableTokenResponse, ResourcePaths};
use paimon::spec::Schema;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use super::{
    Capabilities, MANAGED_OPTION, Metastore, Outcome, Pages, PartitionPage, Reader, Registration, TableInfo, TableName,
    database_not_found, or_missing, wire,
};
use crate::error::{Error, Kind, Result, err};
use crate::metrics::Traffic;
use crate::net::paged;
use crate::partition::Selection;
use crate::partition::name::{self, Escaping, Spec};
use crate::storage::Options;

const PAGE: &str = "1000";

pub struct RestMetastore {
    http: reqwest::Client,
    options: paimon::Options,
    embedded: bool,
    /// Made on first use, so that the gateway starts while the catalog is down.
    connection: OnceCell<Connection>,
}

struct Connection {
    client: Client,
    paths: ResourcePaths,
    /// With the server's defaults and overrides.
    options: paimon::Options,
}

impl RestMetastore {
    /// Checks the options, and sends nothing.
    pub fn new(http: reqwest::Client, options: Options, embedded: bool) -> Result<Self> {
        let options = paimon::Options::from_map(options);
        Client::new(http.clone(), &options)?;
        Ok(Self { http, options, embedded, connection: OnceCell::new() })
    }

    async fn connection(&self) -> Result<&Connection> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection);
        }
        // Callers do not queue behind one attempt: in an outage each would wait for all before it.
        let warehouse = self.options.get("warehouse").map(|warehouse| ("warehouse", warehouse.as_str()));
        let call = Call::get(ResourcePaths::config(), warehouse.into_iter().collect());
        let config =
            Client::new(self.http.clone(), &self.options)?.json::<ConfigResponse>(call, &Traffic::default()).await;
        let config = config.map_err(|error| match error.kind {
            Kind::NotFound => Error::new(Kind::Unavailable, error.message).then("Check the options uri and warehouse."),
            _ => error,
        })?;
        let options = config.merge_options(&self.options);
        let client = Client::new(self.http.clone(), &options)?;
        let connection = Connection { client, paths: ResourcePaths::for_catalog_properties(&options), options };
        Ok(self.connection.get_or_init(|| async { connection }).await)
    }

    async fn names(&self, path: impl Fn(&ResourcePaths) -> String) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            #[serde(alias = "databases", alias = "tables")]
            names: Option<Vec<String>>,
            next_page_token: Option<String>,
        }
        let Connection { client, paths, .. } = self.connection().await?;
        let path = &path(paths);
        let pages = paged(|token| async move {
            let query = token.iter().map(|token| ("pageToken", token.as_str())).collect();
            let page: Names = client.json(Call::get(path.clone(), query), &Traffic::default()).await?;
            Ok((page.names.unwrap_or_default(), page.next_page_token))
        });
        let mut names = pages.try_concat().await?;
        names.sort();
        Ok(names)
    }

    async fn page(
        &self,
        table: &TableInfo,
        prefix: Option<&str>,
        token: Option<String>,
    ) -> Result<(PartitionPage, Option<String>)> {
        let Connection { client, paths, .. } = self.connection().await?;
        let keys = table.schema.partition_keys();
        // A pattern cannot escape its wildcard, so a `%` in the name stays one, and matches more.
        let pattern = prefix.map(|prefix| match prefix.split_once('%') {
            Some((start, _)) => format!("{start}%"),
            None if prefix.split('/').count() < keys.len() => format!("{prefix}/%"),
            None => prefix.to_owned(),
        });
        let query =
            [("maxResults", Some(PAGE)), ("pageToken", token.as_deref()), ("partitionNamePattern", pattern.as_deref())];
        let query = query.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let call = Call::get(paths.partitions(&table.name.database, &table.name.table), query);
        let reply: wire::Partitions<wire::Values> = client.json(call, &table.traffic).await?;

        let mut page = PartitionPage::default();
        for partition in reply.partitions.unwrap_or_default() {
            match name::of_spec(keys, &partition.spec) {
                Some(name) => page.registrations.push(Registration::new(name, partition.into_details())),
                None => {
                    page.malformed.push(
                        Escaping::Paimon.join(partition.spec.iter().collect::<std::collections::BTreeMap<_, _>>()),
                    );
                }
            }
        }
        Ok((page, reply.next_page_token))
    }

    async fn change(&self, call: impl FnOnce(&ResourcePaths) -> Result<Call<'static>>) -> Result<()> {
        let Connection { client, paths, .. } = self.connection().await?;
        let sent = client.send(call(paths)?, &Traffic::default()).await;
        sent.map(drop).map_err(|error| self.own_words(error))
    }

    /// The embedded catalog's refusals are ours, and its address means nothing to a user.
    fn own_words(&self, error: Error) -> Error {
        let said = error.message.strip_prefix("the catalog at ").and_then(|rest| rest.split_once(": "));
        match said.filter(|_| self.embedded) {
            Some((_, said)) => Error::new(error.kind, said),
            None => error,
        }
    }
}

fn why_unmanaged(table: &TableInfo) -> Option<String> {
    let implementation = table.option("format-table.implementation").unwrap_or_default();
    Some(if !table.is_format_table() {
        "it is not a format table (type = 'format-table'). An ordinary Paimon table finds its partitions in its snapshots, and needs no repair.".to_owned()
    } else if !table.is_partitioned() {
        super::NOT_PARTITIONED.to_owned()
    } else if implementation.trim().eq_ignore_ascii_case("engine") {
        "its format-table.implementation is engine, so the engine finds its partitions. Remove that option first."
            .to_owned()
    } else if !table.is_set(MANAGED_OPTION) {
        format!("it lacks {MANAGED_OPTION} = 'true', so it reads every directory and needs no repair.")
    } else if table.external {
        "it is an external table, and a Paimon catalog manages the partitions of internal tables only. Create it with no path.".to_owned()
    } else {
        return None;
    })
}

/// Which of a batch the reply lists as changed.
fn changed<'a>(
    table: &TableInfo,
    batch: impl ExactSizeIterator<Item = &'a str>,
    reply: &Reply,
) -> Result<Vec<Outcome>> {
    #[derive(Deserialize)]
    struct Listed<'a> {
        #[serde(borrow, alias = "created", alias = "dropped")]
        changed: Option<Vec<&'a RawValue>>,
    }
    let outcome =
        Some(reply.body.trim_ascii()).filter(|body| !body.is_empty()).map(serde_json::from_slice::<Listed>).transpose();
    let not_ours = |_| {
        err!(Unavailable, "the reply is not a Paimon REST catalog's. Check the option uri, and any proxy before it.")
    };
    let listed = outcome.map_err(not_ours)?.and_then(|outcome| outcome.changed);
    // After a lost reply, "it was already so" may be this run's own doing. Older servers list nothing.
    let Some(listed) = listed.filter(|listed| !reply.follows_lost_reply && listed.len() < batch.len()) else {
        return Ok(vec![Outcome::Changed; batch.len()]);
    };
    let name = |spec: &RawValue| name::of_spec(table.schema.partition_keys(), &serde_json::from_str(spec.get()).ok()?);
    let listed: HashSet<String> = listed.into_iter().filter_map(name).collect();
    Ok(batch.map(|name| Outcome::of(listed.contains(name))).collect())
}

#[async_trait]
impl Metastore for RestMetastore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::PAIMON
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.names(ResourcePaths::databases).await
    }

    async fn create_database(&self, database: &str) -> Result<()> {
        self.change(|paths| Call::post(paths.databases(), &json!({"name": database, "options": {}}), false)).await
    }

    async fn drop_database(&self, database: &str) -> Result<()> {
        self.change(|paths| Ok(Call::delete(paths.database(database)))).await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let names = self.names(|paths| paths.tables(Some(database))).await;
        names.map_err(|error| or_missing(error, || database_not_found(database)))
    }

    async fn describe(&self, name: &TableName, traffic: &Arc<Traffic>) -> Result<TableInfo> {
        let Connection { client, paths, .. } = self.connection().await?;
        let call = Call::get(paths.table(&name.database, &name.table), Vec::new());
        let table: GetTableResponse =
            client.json(call, traffic).await.map_err(|error| or_missing(error, || name.not_found()))?;
        let lacks = |what: &str| err!(Unavailable, "the catalog describes {name} without its {what}");
        let mut info = TableInfo {
            name: name.clone(),
            id: table.id.unwrap_or_default(),
            location: table.path.filter(|path| !path.is_empty()).ok_or_else(|| lacks("path"))?,
            schema: table.schema.ok_or_else(|| lacks("schema"))?,
            schema_id: table.schema_id.unwrap_or_default(),
            external: table.is_external.unwrap_or_default(),
            unmanaged: None,
            reader: Reader::Paimon,
            capabilities: self.capabilities(),
            descriptor: bytes::Bytes::new(),
            traffic: Arc::clone(traffic),
        };
        info.unmanaged = why_unmanaged(&info);
        Ok(info)
    }

    async fn create_table(&self, name: &TableName, schema: Schema) -> Result<()> {
        let request = paimon::api::CreateTableRequest::new(name.identifier(), schema);
        let created = self.change(|paths| Call::post(paths.tables(Some(&name.database)), &request, false)).await;
        created.map_err(|error| or_missing(error, || database_not_found(&name.database)))
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.change(|paths| Ok(Call::delete(paths.table(&name.database, &name.table)))).await
    }

    fn drop_deletes_files(&self) -> bool {
        !self.embedded
    }

    async fn storage_options(&self, table: Option<&TableInfo>) -> Result<Options> {
        let Connection { client, paths, options } = self.connection().await?;
        let vends = options.get("data-token.enabled").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let mut options = options.to_map().clone();
        if let Some(table) = table.filter(|table| vends && !table.external) {
            let call = Call::get(paths.table_token(&table.name.database, &table.name.table), Vec::new());
            let vended = client.json::<GetTableTokenResponse>(call, &table.traffic).await;
            options.extend(vended.map_err(|error| error.context("cannot get the table's storage token"))?.token);
            if let Some(endpoint) = options.get("dlf.oss-endpoint").filter(|endpoint| !endpoint.is_empty()).cloned() {
                options.insert("fs.oss.endpoint".to_owned(), endpoint);
            }
        }
        Ok(options)
    }

    async fn load(&self, table: &TableInfo) -> Result<paimon::Table> {
        let response = serde_json::from_value(json!({
            "id": table.id, "database": table.name.database, "name": table.name.table, "path": table.location,
            "isExternal": table.external, "schemaId": table.schema_id, "schema": table.schema,
        }));
        let response = response.map_err(|error| err!(Internal, "cannot describe {}: {error}", table.name))?;
        let options = self.connection().await?.options.clone();
        Ok(Box::pin(paimon::Table::from_rest_response(table.name.identifier(), response, options)).await?)
    }

    fn partitions<'a>(&'a self, table: &'a TableInfo, wanted: &'a Selection) -> Pages<'a> {
        let prefixes = &wanted.prefixes;
        let everything = prefixes.is_empty().then_some(None);
        let prefixes: Vec<Option<&str>> =
            prefixes.iter().map(|prefix| Some(prefix.as_str())).chain(everything).collect();
        let pages = prefixes.into_iter().map(|prefix| paged(move |token| self.page(table, prefix, token)));
        stream::iter(pages.collect::<Vec<_>>()).flatten().boxed()
    }

    async fn add_partitions(&self, table: &TableInfo, batch: &[Registration]) -> Result<Vec<Outcome>> {
        let Connection { client, paths, .. } = self.connection().await?;
        let measured = batch
            .iter()
            .filter_map(|partition| Some(wire::Partition::new(Spec(&partition.name), partition.statistics()?, None)));
        let statistics = Some(measured.collect::<Vec<_>>()).filter(|all| !all.is_empty());
        let options =
            batch.iter().map(|partition| partition.details.as_ref().map(|it| it.options.clone()).unwrap_or_default());
        let request = wire::Create {
            partition_specs: batch.iter().map(|partition| Spec(&partition.name)).collect(),
            ignore_if_exists: Some(true),
            replace_statistics: statistics.is_some().then_some(true),
            partition_statistics: statistics,
            partition_options: Some(options.collect::<Vec<_>>())
                .filter(|all| all.iter().any(|options| !options.is_empty())),
        };
        let call = Call::post(paths.partitions(&table.name.database, &table.name.table), &request, true)?;
        let reply = client.send(call, &table.traffic).await.map_err(|error| self.own_words(error))?;
        changed(table, batch.iter().map(|partition| partition.name.as_str()), &reply)
    }

    async fn drop_partitions(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<Outcome>> {
        let Connection { client, paths, .. } = self.connection().await?;
        let partition_specs = names.iter().map(|name| Spec(name)).collect();
        let request = wire::Drop { partition_specs, ignore_if_not_exists: Some(true) };
        let call = Call::post(paths.drop_partitions(&table.name.database, &table.name.table), &request, true)?;
        changed(table, names.iter().copied(), &client.send(call, &table.traffic).await?)
    }
}
