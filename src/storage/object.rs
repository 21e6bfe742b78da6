//! A tree in an object store, through OpenDAL.

use std::sync::Arc;

use async_trait::async_trait;
use opendal::raw::oio::{self, List};
use opendal::raw::{OpList, Service as _};
use opendal::{HttpTransporter, OperationContext, Operator};

use super::transport::{Gate, Line};
use super::{
    DataFile, FileStore, ListRequest, Listing, Location, Page, Presence, Scheme, Store, is_data_file, is_hidden, join,
};
use crate::error::{Error, Kind, Result, bail};
use crate::metrics::Service;
use crate::net::Backoff;

pub struct ObjectStore {
    root: Location,
    /// Listings retry by themselves, page by page.
    lister: Operator,
    retrying: Operator,
    line: Arc<Line>,
}

impl ObjectStore {
    pub fn new(root: &Location, operator: Operator, line: Arc<Line>) -> Self {
        let context = OperationContext::new().with_http_transport(HttpTransporter::new(line.http.clone()));
        let retries = opendal_layer_retry::RetryLayer::new().with_min_delay(std::time::Duration::from_millis(100));
        let retrying = operator.clone().with_context(context).layer(retries.with_jitter());
        Self { root: root.clone(), lister: operator, retrying, line }
    }

    fn key(&self, path: &str) -> String {
        if self.root.path.is_empty() { path.to_owned() } else { format!("{}/{path}", self.root.path) }
    }

    fn pages(&self, request: &ListRequest) -> Pages {
        let prefix = self.key(&request.directory);
        let gate = Gate { line: Arc::clone(&self.line), state: Arc::default() };
        let mut arguments = OpList::new().with_recursive(request.recursive);
        if let Some(after) = &request.after {
            arguments = arguments.with_start_after(&format!("{prefix}{after}"));
        }
        if let Some(limit) = request.limit {
            arguments = arguments.with_limit(limit);
        }
        // The service is called directly because the operator would trim the path and collapse its slashes.
        let context = OperationContext::new().with_http_transport(HttpTransporter::new(gate.clone()));
        let lister = self.lister.service().list(&context, if prefix.is_empty() { "/" } else { &prefix }, arguments);
        let shown = join(&self.root.to_string(), &request.directory);
        Pages { lister: lister.map_err(|error| Error::from(&error)), gate, prefix, shown, more: true }
    }

    async fn all_under(&self, directory: &str) -> Result<Vec<(String, opendal::Metadata)>> {
        let mut pages =
            self.pages(&ListRequest { directory: directory.to_owned(), recursive: true, ..Default::default() });
        let mut all = Vec::new();
        while pages.more {
            all.extend(pages.next(|path, entry| (path, entry.metadata().clone())).await?);
        }
        Ok(all)
    }
}

#[async_trait]
impl Store for ObjectStore {
    fn is_ordered(&self) -> bool {
        match self.root.scheme {
            // S3 Express directory buckets have this suffix, and list in no order.
            Scheme::S3 => !self.root.authority.ends_with("--x-s3"),
            Scheme::Oss | Scheme::Gcs => true,
            Scheme::AzureBlob | Scheme::AzureDataLake | Scheme::File => false,
        }
    }

    fn list(&self, request: ListRequest) -> Box<dyn Listing> {
        let pages = self.pages(&request);
        pages.gate.state.lock().skimmed = matches!(self.root.scheme, Scheme::S3 | Scheme::Oss).then(Vec::new);
        Box::new(pages)
    }

    async fn probe(&self, directory: &str) -> Result<Presence> {
        let mut pages =
            self.pages(&ListRequest { directory: directory.to_owned(), limit: Some(2), ..Default::default() });
        Ok(if pages.next(|_, _| ()).await?.is_empty() { Presence::Absent } else { Presence::Directory })
    }
}

#[async_trait]
impl FileStore for ObjectStore {
    async fn data_files(&self, directory: &str) -> Result<Vec<DataFile>> {
        let is_data = |path: &str| !path.split('/').any(is_hidden) && path.rsplit('/').next().is_some_and(is_data_file);
        let all = self.all_under(directory).await?.into_iter().filter(|(path, _)| is_data(path));
        let mut files: Vec<DataFile> = all
            .map(|(path, metadata)| DataFile {
                path,
                bytes: metadata.content_length(),
                modified_millis: metadata.last_modified().map(|at| at.into_inner().as_millisecond()),
            })
            .collect();
        files.sort();
        Ok(files)
    }

    async fn is_file(&self, path: &str) -> Result<bool> {
        self.line.traffic.count_request(Service::Storage);
        match self.retrying.stat(&self.key(path)).await {
            Ok(found) => Ok(found.is_file()),
            Err(error) if error.kind() == opendal::ErrorKind::NotFound => Ok(false),
            Err(error) => {
                Err(Error::from(&error).context(format!("cannot look at {}", join(&self.root.to_string(), path))))
            }
        }
    }

    fn locate(&self, file: &str) -> Result<(Operator, String)> {
        Ok((self.retrying.clone(), self.key(file)))
    }

    async fn create_directory(&self, directory: &str) -> Result<()> {
        let created = self.retrying.create_dir(&self.key(directory)).await;
        created.map_err(|error| Error::from(&error).context(format!("cannot create {}", self.root)))
    }

    async fn purge(&self, directory: &str) -> Result<()> {
        self.delete(
            self.all_under(directory).await?.into_iter().map(|(path, _)| format!("{directory}{path}")).collect(),
        )
        .await
    }

    async fn delete(&self, files: Vec<String>) -> Result<()> {
        let mut keys: Vec<String> = files.iter().map(|file| self.key(file)).collect();
        // OpenDAL would tidy such a key into the name of another object.
        let is_odd = |key: &&String| {
            key.contains("//") || key.trim() != *key || key.split('/').any(|part| matches!(part, "." | ".."))
        };
        if let Some(odd) = keys.iter().find(is_odd) {
            bail!(
                Refused,
                "cannot delete '{odd}' safely, so nothing there was deleted. Remove it with the store's own tools."
            );
        }
        // Children go first, for stores whose directories are real.
        keys.sort_by(|left, right| right.cmp(left));
        let deleted = self.retrying.delete_iter(keys).await;
        deleted.map_err(|error| Error::from(&error).context(format!("cannot delete under {}", self.root)))
    }
}

fn relative(mut key: String, prefix: &str) -> Result<String> {
    if !key.starts_with(prefix) {
        bail!(Unavailable, "the store answered with {key}, which is not under it");
    }
    key.drain(..prefix.len());
    Ok(key)
}

struct Pages {
    lister: Result<oio::Lister>,
    gate: Gate,
    prefix: String,
    shown: String,
    more: bool,
}

impl Pages {
    /// The next page that has entries or skimmed keys, or the last.
    async fn next<T>(&mut self, keep: impl Fn(String, &oio::Entry) -> T) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        while kept.is_empty() && self.more && self.gate.state.lock().skimmed.as_ref().is_none_or(Vec::is_empty) {
            self.read_page(&keep, &mut kept).await.map_err(|error| {
                let error = error.context(format!("cannot list {}", self.shown));
                match error.kind {
                    Kind::Denied => error.then("Check the catalog's storage credentials, and their right to list it."),
                    _ => error.then("Check the catalog's storage options, and that the store is up."),
                }
            })?;
        }
        Ok(kept)
    }

    async fn read_page<T>(&mut self, keep: &impl Fn(String, &oio::Entry) -> T, kept: &mut Vec<T>) -> Result<()> {
        let lister = self.lister.as_mut().map_err(|error| error.clone())?;
        let mut backoff = Backoff::new();
        self.gate.state.lock().open = true;
        self.more = loop {
            let error = match lister.next().await {
                Ok(None) => break false,
                Ok(Some(entry)) => {
                    let key = if entry.path() == "/" { "" } else { entry.path() };
                    kept.push(keep(relative(key.to_owned(), &self.prefix)?, &entry));
                    continue;
                }
                Err(error) => error,
            };
            let (turned_away, timed_out) = {
                let mut state = self.gate.state.lock();
                (std::mem::take(&mut state.turned_away), std::mem::take(&mut state.timed_out))
            };
            if turned_away {
                break true;
            }
            let passing = error.is_temporary() || error.kind() == opendal::ErrorKind::RateLimited;
            if !passing || !backoff.wait(timed_out).await {
                return Err(Error::from(&error));
            }
            self.gate.line.traffic.count_retry(Service::Storage);
            self.gate.state.lock().open = true;
        };
        let mut state = self.gate.state.lock();

        if let Some(request) = state.last_request.take() {
            *state.answered.entry(request).or_default() += 1;
        }
        Ok(())
    }
}

#[async_trait]
impl Listing for Pages {
    async fn next_page(&mut self) -> Result<Page> {
        let mut paths = self.next(|path, _| path).await?;
        let skimmed = self.gate.state.lock().skimmed.as_mut().map(std::mem::take);
        for key in skimmed.unwrap_or_default() {
            paths.push(relative(key, &self.prefix)?);
        }
        Ok(Page { paths, dangling: Vec::new(), more: self.more })
    }
}
