//! Runs the statements on databases and tables.

use std::sync::Arc;

use super::statement::Ddl;
use super::{Context, Engine, Rows};
use crate::catalog::Catalog;
use crate::error::{Error, Kind, Result, bail};
use crate::table::delete::drop_table;
use crate::table::locations::LocationRules;
use crate::table::{Principal, TableAction};

/// Ignores an error of this kind if `tolerated` is set, as it is by `IF EXISTS` and `IF NOT EXISTS`.
pub fn unless(tolerated: bool, kind: Kind, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if tolerated && error.kind == kind { Ok(()) } else { Err(error) })
}

impl Engine {
    pub(super) async fn run_ddl(&self, ddl: &Ddl, context: &Context) -> Result<Rows> {
        let (caller, session) = (&*context.caller, &context.session);
        caller.authorize(TableAction::Ddl)?;
        let rules = LocationRules::new(&self.lake, caller);
        let database = |name| {
            let (catalog, database) = session.database_of(name)?;
            caller.require_whole_database(&catalog, &database)?;
            Ok::<_, Error>((self.catalog_with_ddl(&catalog)?, database))
        };
        let table = |name| {
            let path = session.table(name)?;
            caller.require_table(&path.catalog, &path.name)?;
            self.catalog_with_ddl(&path.catalog).map(|_| path)
        };
        match ddl {
            Ddl::CreateDatabase { name, if_not_exists } => {
                let (catalog, database) = database(name)?;
                unless(*if_not_exists, Kind::AlreadyExists, catalog.ddl()?.create_database(&database).await)?;
            }
            Ddl::DropDatabase { name, if_exists } => {
                let (catalog, database) = database(name)?;
                let drop_empty = async {
                    // The check is made here, because a REST catalog would drop the tables too, and
                    // their files with them.
                    if !catalog.tables.tables(&database).await?.is_empty() {
                        bail!(Refused, "database {database} still has tables. Drop them first.");
                    }
                    if catalog.ddl()?.drop_deletes_files() {
                        rules.check_drop_database(catalog, &database).await?;
                    }
                    catalog.ddl()?.drop_database(&database).await
                };
                unless(*if_exists, Kind::NotFound, drop_empty.await)?;
            }
            Ddl::CreateTable(new) => return self.create_table(&table(&new.name)?, new, &rules, context).await,
            Ddl::DropTable { name, if_exists, purge } => {
                let path = table(name)?;
                let dropped = drop_table(&self.lake, caller, &path, *purge, &context.request.cancellation).await;
                unless(*if_exists, Kind::NotFound, dropped)?;
                // The table is gone either way, and the periodic check of the metric tries again.
                let _ = self.history.forget_last_success(&path.catalog, &path.name.to_string()).await;
            }
            Ddl::AlterTable { name, change } => {
                let path = table(name)?;
                let altered = self.alter_table(&path, change, &rules, context).await;
                altered.map_err(|error| error.context(format!("cannot alter {}", path.name)))?;
            }
        }
        Ok(Rows::none())
    }

    pub(super) fn catalog_with_ddl(&self, name: &str) -> Result<&Arc<Catalog>> {
        let catalog = self.lake.catalog(name)?;
        catalog.ddl().map(|_| catalog)
    }
}
