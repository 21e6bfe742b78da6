//! Runs `SHOW` and `DESCRIBE`.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;

use super::statement::Show;
use super::{Context, Engine, Rows, wire};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::{LikePattern, TableInfo, TablePath};
use crate::partitions::manual::matching;
use crate::secrets::is_secret;
use crate::table::TableAction;
use crate::text::{sql_name, sql_string};

impl Show {
    /// Returns the result's column names, which follow DataFusion or the `paimon` crate where they have the statement.
    pub fn columns(&self) -> &'static [&'static str] {
        match self {
            Self::Catalogs => &["catalog_name"],
            Self::Databases { .. } => &["database_name"],
            Self::Tables { .. } => &["table_catalog", "table_schema", "table_name", "table_type"],
            Self::Columns(_) => &["column_name", "data_type", "is_nullable"],
            Self::Partitions(..) => &["partition"],
            Self::Properties(..) => &["key", "value"],
            Self::CreateTable(_) => &["table_catalog", "table_schema", "table_name", "definition"],
        }
    }
}

impl Engine {
    pub(super) async fn show(&self, show: &Show, context: &Context) -> Result<Rows> {
        let browser = self.browser_for(context);
        let (caller, session) = (&context.caller, &context.session);
        let is_like = |like: &Option<LikePattern>, name: &str| like.as_ref().is_none_or(|like| like.matches(name));
        let one_column = |names: Vec<String>| {
            Rows::of_text(show.columns(), &names.into_iter().map(|name| [Some(name)]).collect::<Vec<_>>())
        };
        let about = |path: TablePath, last: String| [path.catalog, path.name.database, path.name.table, last].map(Some);
        let describe = |name| async move {
            let path = session.table(name)?;
            self.lake.load_table(&**caller, &path, TableAction::Read).await.map(|table| (path, table))
        };
        match show {
            Show::Catalogs => one_column(browser.catalogs()),
            Show::Databases { catalog, like } => {
                let mut databases = browser.databases(catalog.as_ref().unwrap_or(&session.catalog)).await?;
                databases.retain(|database| is_like(like, database));
                one_column(databases)
            }
            Show::Tables { database, like } => {
                let (catalog, databases) = match (database, &session.database) {
                    (Some(name), _) => {
                        session.database_of(name).map(|(catalog, database)| (catalog, vec![database]))?
                    }
                    (None, Some(chosen)) => (session.catalog.clone(), vec![chosen.clone()]),
                    (None, None) => (session.catalog.clone(), browser.databases(&session.catalog).await?),
                };
                let mut rows = Vec::new();
                for database in databases {
                    let tables = browser.tables(&catalog, &database, "").await?.into_iter();
                    rows.extend(
                        tables
                            .filter(|path| is_like(like, &path.name.table))
                            .map(|path| about(path, "BASE TABLE".to_owned())),
                    );
                }
                Rows::of_text(show.columns(), &rows)
            }
            Show::Columns(name) => {
                let schema = browser.columns(&session.table(name)?).await?;
                let rows = schema.fields().iter().map(|field| {
                    let kind = match field.data_type() {
                        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
                        other => wire::type_name(other).to_owned(),
                    };
                    [field.name().clone(), kind, if field.is_nullable() { "YES" } else { "NO" }.to_owned()].map(Some)
                });
                Rows::of_text(show.columns(), &rows.collect::<Vec<_>>())
            }
            Show::Partitions(name, spec) => {
                let (path, table) = describe(name).await?;
                let layout = table
                    .info
                    .managed_layout()
                    .map_err(|error| error.context(format!("{} has no registered partitions", path.name)))?;
                one_column(matching(&table, &layout, spec).await?.into_iter().map(|partition| partition.name).collect())
            }
            Show::Properties(name, keys) => {
                let (_, table) = describe(name).await?;
                let mut properties = table.catalog.tables.properties(&table.info);
                properties.retain(|key, _| keys.as_ref().is_none_or(|keys| keys.contains(key)));
                let row = |(key, value): (String, String)| {
                    [Some(key.clone()), Some(if is_secret(&key) { "***".to_owned() } else { value })]
                };
                Rows::of_text(show.columns(), &properties.into_iter().map(row).collect::<Vec<_>>())
            }
            Show::CreateTable(name) => {
                let (path, table) = describe(name).await?;
                Rows::of_text(show.columns(), &[about(path, definition(&table.catalog, &table.info))])
            }
        }
    }
}

/// Returns the statement that would create the table, with its secret options masked.
pub fn definition(catalog: &Catalog, table: &TableInfo) -> String {
    if let Some(native) = catalog.tables.native_definition(table) {
        return native;
    }
    let schema = &table.schema;
    let names = |names: &[String]| names.iter().map(|name| sql_name(name)).collect::<Vec<_>>().join(", ");
    let clause = |start: &str, text: Option<String>| text.map(|text| format!(" {start} {text}")).unwrap_or_default();
    let bracketed = |text: String| (!text.is_empty()).then(|| format!("({text})"));
    let columns = schema.columns.iter().map(|column| {
        let required = if column.nullable { "" } else { " NOT NULL" };
        let comment = clause("COMMENT", column.comment.as_deref().map(sql_string));
        format!("{} {}{required}{comment}", sql_name(&column.name), column.column_type)
    });
    let key = bracketed(names(&schema.primary_keys)).map(|key| format!("PRIMARY KEY {key}"));
    let options: BTreeMap<_, _> = schema.options.iter().collect();
    let options = options.into_iter().map(|(key, value)| {
        format!("{} = {}", sql_string(key), sql_string(if is_secret(key) { "***" } else { value }))
    });
    format!(
        "CREATE TABLE {} ({}){}{}{}",
        table.name.sql(),
        columns.chain(key).collect::<Vec<_>>().join(", "),
        clause("COMMENT", schema.comment.as_deref().map(sql_string)),
        clause("PARTITIONED BY", bracketed(names(&schema.partition_keys))),
        clause("WITH", bracketed(options.collect::<Vec<_>>().join(", "))),
    )
}
