//! Chooses the files from which a table's columns are inferred.

use std::collections::{BTreeMap, HashSet};

use futures::future::try_join_all;

use super::files::{Expected, FileColumns, spread};
use crate::error::{Error, Result};
use crate::model::{Layout, join};
use crate::storage::{DataFile, ListRequest};
use crate::table::scan::PartitionDirCollector;
use crate::table::{Directory, TableStorage};

/// About this many files are read, spread from the first partition to the last.
const SAMPLE_SIZE: usize = 32;
/// A file with an extension that the sample lacks is read too, up to this many.
const MAX_ODD_FILES: usize = 16;
/// The files of up to this many partitions on a disk are all listed.
const MAX_LISTED_PARTITIONS: usize = 1000;

pub struct Chosen {
    /// The paths of all the partitions.
    pub partitions: Vec<String>,
    files: Vec<(Directory, DataFile)>,
}

/// `below` is the directory of the files of a table that has no keys.
pub async fn files(storage: &TableStorage, layout: &Layout, below: &str) -> Result<Chosen> {
    let mut leaves = PartitionDirCollector::new(layout);
    if layout.keys.is_empty() {
        leaves.paths.push(below.to_owned());
    } else {
        leaves.walk(&*storage.root, storage.concurrency()).await?;
    }
    let listed = listed_files(storage, layout, &leaves.paths).await?;
    let sampled: Vec<_> = spread(&listed, SAMPLE_SIZE).collect();
    let each = SAMPLE_SIZE / sampled.len().max(1);
    let mut chosen: Vec<(&String, &DataFile)> =
        sampled.into_iter().flat_map(|(path, files)| spread(files, each).map(move |file| (path, file))).collect();

    let extension = |file: &DataFile| file.path.rsplit_once('.').map(|(_, end)| end.to_ascii_lowercase());
    let mut seen: HashSet<_> = chosen.iter().map(|(_, file)| extension(file)).collect();
    let all = listed.iter().flat_map(|(path, files)| files.iter().map(move |file| (path, file)));
    chosen.extend(all.filter(|(_, file)| seen.insert(extension(file))).take(MAX_ODD_FILES));
    let files = chosen.into_iter().map(|(path, file)| (storage.at(path), file.clone())).collect();
    Ok(Chosen { partitions: leaves.paths, files })
}

/// Lists the files of every partition where that is cheap, and else of a sample. Partitions with none are left out.
async fn listed_files(
    storage: &TableStorage,
    layout: &Layout,
    paths: &[String],
) -> Result<Vec<(String, Vec<DataFile>)>> {
    let root = &storage.root;
    let fits_a_page = || async {
        let everything = ListRequest { recursive: true, ..ListRequest::default() };
        Ok::<_, Error>(!root.list(everything).next_page().await?.more)
    };
    if paths.len() > 1 && paths.len() <= MAX_LISTED_PARTITIONS && root.is_ordered() && fits_a_page().await? {
        let mut by_path: BTreeMap<String, Vec<DataFile>> = BTreeMap::new();
        for file in root.data_files("").await?.into_iter().filter(|file| file.bytes > 0) {
            let Some((end, _)) = file.path.match_indices('/').nth(layout.depth() - 1) else { continue };
            let (path, name) = (file.path[..end].to_owned(), file.path[end + 1..].to_owned());
            by_path.entry(path).or_default().push(DataFile { path: name, ..file });
        }
        by_path.retain(|path, _| paths.binary_search(path).is_ok());
        // A listing of the root leaves out what lies under a name such as `_key=1`.
        if !by_path.is_empty() {
            return Ok(by_path.into_iter().collect());
        }
    }
    let list = |path: String| async move {
        let mut files = storage.data_files(&storage.at(&path)).await?;
        files.retain(|file| file.bytes > 0);
        Ok::<_, Error>((path, files))
    };
    let count = if root.is_ordered() || paths.len() > MAX_LISTED_PARTITIONS { SAMPLE_SIZE } else { paths.len() };
    // The sampled partitions may all be empty, and then the others are searched until one is not.
    let batches: Vec<Vec<String>> = std::iter::once(spread(paths, count).cloned().collect())
        .chain(paths.chunks(SAMPLE_SIZE).map(<[String]>::to_vec))
        .collect();
    for batch in batches {
        let mut listed = try_join_all(batch.into_iter().map(list)).await?;
        listed.retain(|(_, files)| !files.is_empty());
        if !listed.is_empty() {
            return Ok(listed);
        }
    }
    Ok(Vec::new())
}

impl Chosen {
    pub async fn read(&self, storage: &TableStorage, expected: &Expected) -> Result<Vec<FileColumns>> {
        let reads: Vec<_> =
            self.files.iter().map(|(directory, file)| FileColumns::read(storage, directory, file, expected)).collect();
        // The first error in the order of the files is reported, so that it is the same each time.
        let read = futures::future::join_all(reads).await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(read.into_iter().flatten().collect())
    }

    /// Returns the location of a file that lies in a subdirectory of its partition, if one was chosen.
    pub fn first_nested(&self) -> Option<String> {
        let (directory, file) = self.files.iter().find(|(_, file)| file.path.contains('/'))?;
        Some(join(&directory.location, &file.path))
    }
}
