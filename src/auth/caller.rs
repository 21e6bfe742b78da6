//! What one identity may do.

use std::fmt;

use globset::{Glob, GlobMatcher};
use serde::Deserialize;

use crate::error::{Result, bail};
use crate::metastore::TableName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Reader,
    Operator,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reader => "reader",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

/// `catalog.database.table`, each part a glob. A last `*` stands for the parts after it too.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct TablePattern([GlobMatcher; 3]);

impl TryFrom<String> for TablePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts: Vec<&str> = text.split('.').collect();
        if parts.last() == Some(&"*") && parts.len() < 3 {
            parts.resize(3, "*");
        }
        let globs = parts.into_iter().map(|part| Glob::new(part).map(|glob| glob.compile_matcher()));
        let globs = globs.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
        let globs =
            globs.try_into().map_err(|_| format!("the table pattern '{text}' must be catalog.database.table"))?;
        Ok(Self(globs))
    }
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    /// Owns tickets and sessions. It keeps a configured user apart from an OIDC user of the same name.
    pub id: String,
    pub role: Role,
    /// `None` is every table.
    pub tables: Option<Vec<TablePattern>>,
    pub max_drops: Option<usize>,
}

impl Caller {
    /// Every client of a server that has no users, and the server itself.
    pub fn unrestricted(name: &str) -> Self {
        Self { name: name.to_owned(), id: format!("open:{name}"), role: Role::Admin, tables: None, max_drops: None }
    }

    fn matches(&self, leading: &[&str]) -> bool {
        let fits = |pattern: &TablePattern| pattern.0.iter().zip(leading).all(|(glob, name)| glob.is_match(name));
        self.tables.as_ref().is_none_or(|patterns| patterns.iter().any(fits))
    }

    pub fn sees_catalog(&self, catalog: &str) -> bool {
        self.matches(&[catalog])
    }

    pub fn sees_database(&self, catalog: &str, database: &str) -> bool {
        self.matches(&[catalog, database])
    }

    pub fn sees(&self, catalog: &str, database: &str, table: &str) -> bool {
        self.matches(&[catalog, database, table])
    }

    pub fn require(&self, role: Role, doing: &str) -> Result<()> {
        if self.role < role {
            bail!(
                Denied,
                "{doing} needs the role {role}, and {} has the role {}. Ask an administrator.",
                self.name,
                self.role
            );
        }
        Ok(())
    }

    pub fn check_drops(&self, drops: usize) -> Result<()> {
        if let Some(ceiling) = self.max_drops.filter(|ceiling| drops > *ceiling) {
            bail!(
                Denied,
                "{} would be dropped, above max_drops = {ceiling} of the user {}, which no statement can raise. \
                 Ask an administrator.",
                crate::text::counted(drops, "partition", "partitions"),
                self.name
            );
        }
        Ok(())
    }

    fn require_that(&self, allowed: bool, thing: fmt::Arguments) -> Result<()> {
        if !allowed {
            bail!(Denied, "{thing} is outside the tables of the user {}. Ask an administrator.", self.name);
        }
        Ok(())
    }

    pub fn require_table(&self, catalog: &str, name: &TableName) -> Result<()> {
        self.require_that(self.sees(catalog, &name.database, &name.table), format_args!("{catalog}.{name}"))
    }

    pub fn require_database(&self, catalog: &str, database: &str) -> Result<()> {
        self.require_that(self.sees_database(catalog, database), format_args!("{catalog}.{database}"))
    }

    pub fn require_whole_database(&self, catalog: &str, database: &str) -> Result<()> {
        let covers = |TablePattern([catalogs, databases, tables]): &TablePattern| {
            catalogs.is_match(catalog) && databases.is_match(database) && tables.glob().glob() == "*"
        };
        let allowed = self.tables.as_ref().is_none_or(|patterns| patterns.iter().any(covers));
        self.require_that(allowed, format_args!("{catalog}.{database}.*"))
    }
}
