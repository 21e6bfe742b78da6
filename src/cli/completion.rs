//! Completes keywords, and the names of tables and databases, at the prompt.

use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use super::client::Client;
use crate::text::{printable, sql_name};

/// The prompt takes no keys while names are listed, so a slow catalog completes nothing.
const LISTING_TIMEOUT: Duration = Duration::from_secs(2);
const KEYWORDS: &str = "ADD ALTER ANALYZE AND AS BETWEEN BY CALL CATALOGS COLUMNS COMPUTE CREATE DATABASE DATABASES DESC \
    DESCRIBE DISTINCT DROP DRY EXISTS EXPLAIN EXTERNAL FROM GROUP HAVING IF IN INSERT INTO JOIN LIKE LIMIT LOCATION MSCK \
    NOT NULL ON OR ORDER OVERWRITE PARTITION PARTITIONED PARTITIONS REPAIR RUN SELECT SET SHOW STATISTICS STORED SYNC \
    TABLE TABLES TBLPROPERTIES TRUNCATE UNSET USE VALUES WHERE WITH";
const PROCEDURES: [&str; 5] =
    ["sys.cancel", "sys.compact", "sys.discover_tables", "sys.repair_partitions", "sys.undo_repair"];

pub struct SqlCompleter {
    pub client: Client,
    /// The lines of the statement before the one that is being typed.
    pub earlier_lines: String,
}

impl SqlCompleter {
    /// Returns a column of a statement's result as names in SQL, or none if the statement fails.
    fn names(&self, statement: &str, column: &str) -> Vec<String> {
        let mut client = self.client.clone();
        let list = async {
            let info = client.run(statement, std::future::pending(), |_| {}).await.ok()?;
            client.fetch(&info).await.ok()?.try_collect::<Vec<RecordBatch>>().await.ok()
        };
        let listed =
            tokio::runtime::Handle::current().block_on(async { tokio::time::timeout(LISTING_TIMEOUT, list).await });
        let batches = listed.ok().flatten().unwrap_or_default();
        let columns = batches.iter().filter_map(|batch| batch.column_by_name(column)?.as_string_opt::<i32>());
        // The editor would send a name's control characters to the terminal.
        columns.flatten().flatten().filter(|name| printable(name) == *name).map(sql_name).collect()
    }

    fn databases(&self) -> Vec<String> {
        self.names("SHOW DATABASES", "database_name")
    }

    fn tables(&self, word: &str) -> Vec<String> {
        if let Some((database, _)) = word.rsplit_once('.') {
            let tables = self.names(&format!("SHOW TABLES FROM {database}"), "table_name");
            return tables.into_iter().map(|table| format!("{database}.{table}")).collect();
        }
        let databases = self.databases().into_iter().map(|database| database + ".");
        self.names("SHOW TABLES", "table_name").into_iter().chain(databases).collect()
    }
}

impl Completer for SqlCompleter {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let before =
            line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '"' | '-'));
        let (word, plain) = (&line[before.len()..cursor], |text: &str| text.replace('"', "").to_lowercase());
        let earlier = [&self.earlier_lines, before].concat().to_ascii_uppercase();
        let mut candidates = match earlier.split_whitespace().rev().take(2).collect::<Vec<_>>()[..] {
            ["USE" | "DATABASE", ..] | ["FROM" | "IN", "TABLES"] => self.databases(),
            ["TABLE" | "FROM" | "JOIN" | "INTO" | "DESCRIBE", ..] | ["PARTITIONS" | "TBLPROPERTIES", "SHOW"] => {
                self.tables(word)
            }
            ["CALL", ..] => PROCEDURES.map(str::to_owned).to_vec(),
            _ if word.is_empty() => Vec::new(),
            _ => KEYWORDS.split(' ').map(str::to_owned).collect(),
        };
        candidates.retain(|candidate| plain(candidate).starts_with(&plain(word)));
        Ok((before.len(), candidates))
    }
}

impl Hinter for SqlCompleter {
    type Hint = String;
}

impl Highlighter for SqlCompleter {}

impl Validator for SqlCompleter {}

impl Helper for SqlCompleter {}
