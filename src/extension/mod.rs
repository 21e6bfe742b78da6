//! Runs `MSCK REPAIR TABLE` in your own DataFusion [`SessionContext`], with no server.
//!
//! Make a [`RepairExtension`] from your catalogs' options, register it, and send statements through [`sql`]:
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use lakemend::extension::{self, RepairExtension};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let context = SessionContext::new();
//! let hive = [("metastore", "hive"), ("uri", "thrift://127.0.0.1:9083")];
//! RepairExtension::new([("hive", hive)])?.register(&context);
//!
//! let repair = extension::sql(&context, "MSCK REPAIR TABLE sales.orders SYNC PARTITIONS").await?;
//! // `repair.collect().await?` would run it. Until then, nothing is sent to the catalog or the store.
//! let plan = repair.logical_plan().to_string();
//! assert!(plan.starts_with("Repair: table=hive.sales.orders, mode=SYNC"), "{plan}");
//! # Ok(())
//! # }
//! ```
//!
//! The repair has the same rules, options and result columns as in the gateway. It keeps no history, so it cannot be
//! undone: preview it with `DRY RUN`.

mod drift;
mod exec;
pub(crate) mod grammar;
mod node;
mod planner;

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use grammar::{DEFAULT_MAX_NESTING, Parser};
pub(crate) use node::RepairNode;
use planner::RepairPlanner;

use crate::catalog::{Catalog, CatalogSettings, Environment, registry};
use crate::error::{self, bail, err};
use crate::jobs::{JobManager, NoHistory};
use crate::model::{DEFAULT_DATABASE, Namespace, Options};
use crate::table::Lake;
use crate::table::commit::WriteJournal;
use crate::table::locations::AllowedRoots;

/// The DataFusion extension that repairs the tables of a set of catalogs.
///
/// One value can be registered in many sessions. They then share its connections and its limits on requests, and
/// their repairs of one table run one after another.
#[derive(Clone)]
pub struct RepairExtension {
    jobs: Arc<JobManager>,
    namespace: Arc<Namespace>,
}

impl RepairExtension {
    /// Takes the name of each catalog with its options, which are those of `lakemend serve -o`. It sends no request.
    ///
    /// A table's name that has no catalog is in the first one, and a name that has no database is in `default`.
    ///
    /// # Errors
    ///
    /// It fails if there is no catalog, if a name is given twice, or if an option is unknown, missing or malformed.
    /// It also fails for the embedded catalog, which only the gateway can open.
    pub fn new<K: Into<String>, V: Into<String>>(
        catalogs: impl IntoIterator<Item = (impl Into<String>, impl IntoIterator<Item = (K, V)>)>,
    ) -> Result<Self> {
        let owned = catalogs.into_iter().map(|(name, options)| {
            (name.into(), options.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
        });
        Ok(Self::open(owned.collect())?)
    }

    fn open(all: Vec<(String, Options)>) -> error::Result<Self> {
        let environment = Environment::new(
            Environment::DEFAULT_REQUEST_TIMEOUT,
            Environment::DEFAULT_STORAGE_REQUESTS,
            Environment::DEFAULT_CATALOG_REQUESTS,
        )?;
        let mut catalogs: Vec<Catalog> = Vec::new();
        for (name, options) in all {
            if catalogs.iter().any(|catalog| catalog.name == name) {
                bail!(Invalid, "the catalog {name} is given twice. Give each catalog a name of its own.");
            }
            for key in options.keys() {
                registry::check_key(key).map_err(|problem| err!(Invalid, "catalog {name}: {problem}"))?;
            }
            let settings = CatalogSettings::new(name, options)?;
            settings.log_warnings();
            catalogs.push(settings.open(&environment)?);
        }
        let Some(first) = catalogs.first().map(|catalog| catalog.name.clone()) else {
            bail!(Invalid, "the repair needs a catalog. Give one, with a name and its options.");
        };
        let lake = Lake::new(catalogs, environment, AllowedRoots::default(), WriteJournal::default());
        Ok(Self::for_jobs(Arc::new(JobManager::new(Arc::new(lake), Arc::new(NoHistory))), &first))
    }

    /// Builds the extension on an existing job manager. The gateway passes its own, which keeps a history.
    pub(crate) fn for_jobs(jobs: Arc<JobManager>, default_catalog: &str) -> Self {
        let (catalog, database) = (default_catalog.to_owned(), DEFAULT_DATABASE.to_owned());
        let namespace = Namespace { catalog, database, caseless: jobs.lake.caseless_catalogs() };
        Self { jobs, namespace: Arc::new(namespace) }
    }

    /// Lets the session run repairs, and gives it the table function `partition_drift`.
    ///
    /// The session keeps its catalogs, functions, rules and query planner. The planner is wrapped, and still plans
    /// every statement, so set your own planner before you call this. DataFusion cannot carry prepared statements
    /// over to a new planner, so prepare them afterwards.
    pub fn register(&self, context: &SessionContext) {
        let shared = context.state_ref();
        let mut state = shared.write();
        state.register_udtf("partition_drift", Arc::new(drift::PartitionDrift { jobs: Arc::clone(&self.jobs) }));
        state.config_mut().set_extension(Arc::clone(&self.namespace));
        let planner = RepairPlanner { inner: Arc::clone(state.query_planner()), jobs: Arc::clone(&self.jobs) };
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        *state = builder.with_session_id(state.session_id().to_owned()).with_query_planner(Arc::new(planner)).build();
    }
}

impl fmt::Debug for RepairExtension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RepairExtension").field("default_catalog", &self.namespace.catalog).finish_non_exhaustive()
    }
}

/// Works like [`SessionContext::sql`], and also accepts `MSCK REPAIR TABLE`, `REPAIR DATABASE`, and `EXPLAIN` of them.
///
/// A repair runs when its [`DataFrame`] is executed, and runs again each time. Once it has started it goes on to its
/// end even if its rows are not read, as long as the Tokio runtime lives. A dry run stops when its stream is dropped.
///
/// # Errors
///
/// It fails if the statement is malformed, or if it is a repair and no [`RepairExtension`] is registered. An error of
/// the catalog or the store comes when the `DataFrame` is executed.
pub async fn sql(context: &SessionContext, text: &str) -> Result<DataFrame> {
    if !grammar::is_repair(text) {
        return context.sql(text).await;
    }
    let state = context.state();
    let plan = plan_repair(text, &*namespace_of(state.config())?)?;
    Ok(DataFrame::new(state, plan))
}

fn plan_repair(text: &str, namespace: &Namespace) -> error::Result<LogicalPlan> {
    let mut parser = Parser::new(text, DEFAULT_MAX_NESTING)?;
    if parser.parameter_count > 0 {
        bail!(Unsupported, "the extension binds no parameters in a repair. Write the values in the statement.");
    }
    let (explain, repair) = parser.only_statement(|parser| {
        let explain = parser.eat("EXPLAIN").then(|| (parser.eat("ANALYZE"), parser.eat("VERBOSE")));
        if !matches!(parser.peek_word(0).as_deref(), Some("MSCK" | "REPAIR")) {
            return Err(parser.expected("[EXPLAIN [ANALYZE] [VERBOSE]] MSCK REPAIR"));
        }
        Ok((explain, parser.repair()?))
    })?;
    let plan = RepairNode::plan(repair.to_request(namespace, &[])?)?;
    let Some((analyze, verbose)) = explain else { return Ok(plan) };
    Ok(LogicalPlanBuilder::from(plan).explain(verbose, analyze)?.build()?)
}

fn namespace_of(config: &SessionConfig) -> error::Result<Arc<Namespace>> {
    let missing = || err!(Invalid, "this session cannot run a repair. Call RepairExtension::register on it first.");
    config.get_extension().ok_or_else(missing)
}
