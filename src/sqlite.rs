//! Opens the SQLite databases of the data directory, and keeps their work off the async threads.

use std::path::Path;
use std::sync::Arc;

use futures::future::OptionFuture;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Mutex;

use crate::error::{Error, Result, bail, err};
use crate::query_threads::{is_query_thread, server_runtime};

#[derive(Clone)]
pub struct Database {
    connection: Arc<Mutex<Connection>>,
    /// Queries wait here, so that any other caller finds at most one of them ahead of it.
    query_turn: Arc<Mutex<()>>,
}

impl Database {
    /// Fails if a newer release wrote the file. The check leaves the file untouched.
    pub fn check(path: &Path, migrations: &[&str]) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        // The mode is chosen to leave no trace. A read-write connection would merge an existing write-ahead log into
        // the file, and a read-only one would leave a new log behind.
        let has_log = path.with_extension("db-wal").exists();
        let flags = if has_log { OpenFlags::SQLITE_OPEN_READ_ONLY } else { OpenFlags::SQLITE_OPEN_READ_WRITE };
        let version = Connection::open_with_flags(path, flags).and_then(|connection| version_of(&connection));
        let version = version.map_err(|error| unreadable(path, &error))?;
        if version > migrations.len() {
            bail!(
                Refused,
                "{} has schema version {version}, but this lakemend knows versions up to {}. \
                 Run the newer lakemend that wrote it, or choose another --data-dir.",
                path.display(),
                migrations.len()
            );
        }
        Ok(())
    }

    /// Opens the database and migrates it. `migrations[n]` takes the schema from version `n` to `n + 1`.
    pub fn open(path: &Path, migrations: &[&str]) -> Result<Self> {
        Self::check(path, migrations)?;
        let open = || {
            let mut connection = Connection::open(path)?;
            connection
                .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
            // Without this, SQLite plans a cached statement again whenever its bound values change.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            for (version, migration) in (1_i64..).zip(migrations).skip(version_of(&connection)?) {
                let transaction = connection.transaction()?;
                transaction.execute_batch(migration)?;
                transaction.pragma_update(None, "user_version", version)?;
                transaction.commit()?;
            }
            Ok(connection)
        };
        let connection = Arc::new(Mutex::new(open().map_err(|error| unreadable(path, &error))?));
        Ok(Self { connection, query_turn: Arc::default() })
    }

    /// Moves the write-ahead log into the file, so that the file alone is a complete copy.
    pub async fn settle(&self) -> Result<()> {
        self.run(|connection| Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)).await
    }

    /// Runs `work` to its end, even if its result is no longer awaited.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !is_query_thread()
            && let Ok(mut connection) = Arc::clone(&self.connection).try_lock_owned()
        {
            return tokio::task::spawn_blocking(move || work(&mut connection)).await?;
        }
        let (connection, turn) =
            (Arc::clone(&self.connection), is_query_thread().then(|| Arc::clone(&self.query_turn)));
        // The connection is held only on the server's threads, because those of a query may get little time.
        let task = server_runtime().spawn(async move {
            let _turn = OptionFuture::from(turn.map(Mutex::lock_owned)).await;
            let mut connection = connection.lock_owned().await;
            tokio::task::spawn_blocking(move || work(&mut connection)).await
        });
        task.await??
    }
}

fn version_of(connection: &Connection) -> rusqlite::Result<usize> {
    let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(usize::try_from(version).unwrap_or(usize::MAX))
}

fn unreadable(path: &Path, error: &rusqlite::Error) -> Error {
    err!(Refused, "cannot open {}: {error}. Restore it from a backup, or choose another --data-dir.", path.display())
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| err!(Internal, "cannot encode a record: {error}"))
}

pub fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| err!(Internal, "a record in the data directory is damaged: {error}"))
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        err!(Internal, "a database in the data directory failed: {error}").with_source(error)
    }
}
