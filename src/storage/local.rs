//! A tree on a local disk, through `std::fs`: OpenDAL's lister misreads symbolic links and trailing spaces.

use std::ffi::OsStr;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use async_trait::async_trait;
use tokio::task::spawn_blocking;

use super::{DataFile, FileStore, ListRequest, Listing, Location, Page, Presence, Store, is_data_file, is_hidden};
use crate::error::{Error, Result};
use crate::metrics::{Service, Traffic};

pub struct LocalStore {
    root: PathBuf,
    traffic: Arc<Traffic>,
}

impl LocalStore {
    pub fn new(root: &Location, traffic: Arc<Traffic>) -> Self {
        Self { root: root.to_string().into(), traffic }
    }

    /// With no slash at its end, which would make the system follow a link.
    fn path(&self, directory: &str) -> PathBuf {
        self.root.join(directory).components().collect()
    }
}

async fn on_disk<T: Send + 'static>(
    verb: &'static str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(move || work(&path).map_err(|error| Error::io(format!("cannot {verb} {}", path.display()), &error)))
        .await?
}

#[async_trait]
impl Store for LocalStore {
    fn is_ordered(&self) -> bool {
        false
    }

    fn list(&self, request: ListRequest) -> Box<dyn Listing> {
        self.traffic.count_request(Service::Storage);
        Box::new(LocalListing(self.path(&request.directory)))
    }

    async fn probe(&self, directory: &str) -> Result<Presence> {
        self.traffic.count_request(Service::Storage);
        on_disk("look at", self.path(directory), presence).await
    }
}

#[async_trait]
impl FileStore for LocalStore {
    async fn data_files(&self, directory: &str) -> Result<Vec<DataFile>> {
        self.traffic.count_request(Service::Storage);
        on_disk("list", self.path(directory), |path| {
            let mut files = Vec::new();
            match presence(path)? {
                Presence::Absent => {}
                Presence::Dangling => return Err(io::Error::other("it is behind a symbolic link that leads nowhere")),
                Presence::Directory => collect_files(path, "", &mut files)?,
            }
            files.sort();
            Ok(files)
        })
        .await
    }

    async fn is_file(&self, path: &str) -> Result<bool> {
        on_disk("look at", self.path(path), |path| match fs::metadata(path) {
            Err(error) if is_absent(&error) => Ok(false),
            found => Ok(!found?.is_dir()),
        })
        .await
    }

    fn locate(&self, file: &str) -> Result<(opendal::Operator, String)> {
        let operator = opendal::Operator::new(opendal_service_fs::Fs::default().root("/"));
        let path = self.root.join(file).to_string_lossy().trim_start_matches('/').to_owned();
        Ok((operator.map_err(|error| Error::from(&error))?, path))
    }

    async fn create_directory(&self, directory: &str) -> Result<()> {
        on_disk("create", self.path(directory), |path| fs::create_dir_all(path)).await
    }

    async fn delete(&self, files: Vec<String>) -> Result<()> {
        for file in files {
            on_disk("delete", self.root.join(file), |path| fs::remove_file(path)).await?;
        }
        Ok(())
    }

    /// A symbolic link is removed, and what it leads to stays.
    async fn purge(&self, directory: &str) -> Result<()> {
        on_disk("delete", self.path(directory), |path| match fs::remove_dir_all(path) {
            Err(error) if is_absent(&error) => Ok(()),
            outcome => outcome,
        })
        .await
    }
}

struct LocalListing(PathBuf);

#[async_trait]
impl Listing for LocalListing {
    async fn next_page(&mut self) -> Result<Page> {
        on_disk("list", self.0.clone(), read_directory).await
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn read_directory(path: &Path) -> io::Result<Page> {
    let mut page = Page::default();
    let entries = match fs::read_dir(path) {
        Err(error) if is_absent(&error) => return Ok(page),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let (name, mut kind) = (as_text(&entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            match fs::metadata(entry.path()) {
                Ok(target) => kind = target.file_type(),
                Err(error) if is_absent(&error) => {
                    page.dangling.push(name);
                    continue;
                }
                Err(error) => return Err(io::Error::new(error.kind(), format!("the link {name}: {error}"))),
            }
        }
        page.paths.push(if kind.is_dir() { name + "/" } else { name });
    }
    Ok(page)
}

/// Bytes that are not UTF-8 are marked, so such a directory is reported and never added.
fn as_text(name: &OsStr) -> String {
    let mut text = String::with_capacity(name.len() + 1);
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "{}{byte:02X}", crate::text::UNDECODED);
        }
    }
    text
}

fn presence(path: &Path) -> io::Result<Presence> {
    for ancestor in path.ancestors() {
        match fs::metadata(ancestor) {
            Ok(found) if ancestor == path && found.is_dir() => return Ok(Presence::Directory),
            Ok(_) => break,
            Err(error) if !is_absent(&error) => return Err(error),
            Err(_) if ancestor.is_symlink() => return Ok(Presence::Dangling),
            Err(_) => {}
        }
    }
    Ok(Presence::Absent)
}

/// A cycle of links ends in the system's own error, after some forty of them.
fn collect_files(directory: &Path, prefix: &str, files: &mut Vec<DataFile>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = as_text(&entry.file_name());
        if is_hidden(&name) {
            continue;
        }
        let path = format!("{prefix}{name}");
        let found =
            fs::metadata(entry.path()).map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
        if found.is_dir() {
            collect_files(&entry.path(), &format!("{path}/"), files)?;
        } else if found.is_file() && is_data_file(&name) {
            let modified = found.modified().ok().map(chrono::DateTime::<chrono::Utc>::from);
            files.push(DataFile {
                path,
                bytes: found.len(),
                modified_millis: modified.map(|at| at.timestamp_millis()),
            });
        }
    }
    Ok(())
}
