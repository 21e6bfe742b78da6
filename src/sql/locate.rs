//! Checks the places that a statement gives a partition, and those that it would purge.

use std::collections::HashSet;

use crate::error::{Error, Result, bail};
use crate::lake::{Files, Table};
use crate::metastore::{Details, PATH_OPTION, Registration};
use crate::partition::{Layout, Selection};
use crate::storage::{Location, Place, Scheme, join};

pub struct Locator<'a> {
    pub table: &'a Table,
    pub layout: &'a Layout,
}

impl Locator<'_> {
    /// A partition at the location `text`, as the catalog keeps it. `others` are the table's other partitions.
    pub fn registration(&self, partition: String, text: &str, others: &[Registration]) -> Result<Registration> {
        if self.layout.conventions.stores_locations {
            let location = self.stored_location(text)?;
            let is_default = location == join(&self.table.info.location, &partition);
            return Ok(Registration::at(partition, (!is_default).then_some(location)));
        }
        let custom = self.custom_location(&partition, text, others)?;
        let options = custom.map(|location| (PATH_OPTION.to_owned(), location.to_string())).into_iter().collect();
        Ok(Registration::new(partition, Details { options, ..Details::default() }))
    }

    /// Under the table, or an allowed root. It keeps a scheme that the catalog's other clients know, such as `s3a`.
    fn stored_location(&self, text: &str) -> Result<String> {
        let root_text = &self.table.info.location;
        let root = Location::parse(root_text)?;
        if let Place::Inside(path) = root.place_of(text)
            && root.resolved()?.contains(&Location::parse(text)?.resolved()?)
        {
            return Ok(join(root_text, &path));
        }
        let admitted = self.table.lake.roots.admit(text)?;
        // A metastore takes a bare path for one in its default file system.
        Ok(if admitted.scheme == Scheme::File { format!("file:{admitted}") } else { text.to_owned() })
    }

    /// Where partitions may be anywhere, one's directory may hold the table or the files of another.
    pub async fn check_purge(&self, files: &Files, purged: &[Registration]) -> Result<()> {
        if !self.layout.conventions.stores_locations || purged.is_empty() {
            return Ok(());
        }
        let place = |partition: &Registration| Location::parse(&files.of(self.layout, partition)?.location)?.resolved();
        let names: HashSet<&str> = purged.iter().map(|partition| partition.name.as_str()).collect();
        let all = self.table.partitions(&Selection::default()).await?.registrations;
        let staying = all.iter().filter(|other| !names.contains(other.name.as_str()));
        let staying: Vec<(Location, &str)> =
            staying.filter_map(|other| Some((place(other).ok()?, other.name.as_str()))).collect();
        let root = files.location.resolved()?;
        for partition in purged {
            let (text, own) = (self.table.info.location_of(partition), place(partition)?);
            let why = if partition.location().is_some() && files.location.place_of(&text) == Place::Unknown {
                "is in another store, or is not written plainly".to_owned()
            } else if own.contains(&root) {
                "holds the table's root".to_owned()
            } else if let Some((_, other)) = staying.iter().find(|(other, _)| other.overlaps(&own)) {
                format!("overlaps that of partition {other}")
            } else {
                continue;
            };
            bail!(Refused, "the location of partition {}, {text}, {why}. Drop it without PURGE.", partition.name);
        }
        Ok(())
    }

    /// `None` if it is the partition's default directory. `others` are the table's other partitions.
    pub fn custom_location(&self, partition: &str, text: &str, others: &[Registration]) -> Result<Option<Location>> {
        let root = &self.table.info.location;
        let default =
            self.layout.path_of_name(partition).map(|path| Location::parse(&join(root, &path))).transpose()?;
        if default == Some(Location::parse(text)?) {
            return Ok(None);
        }
        let overlaps_root =
            |location: &Location| Ok::<_, Error>(location.overlaps(&Location::parse(root)?.resolved()?));
        let location = if overlaps_root(&Location::parse(text)?)? {
            Location::parse(text)?
        } else {
            self.table.lake.roots.admit(text)?
        };
        if overlaps_root(&location)? {
            bail!(
                Invalid,
                "{text} overlaps the table's root, and such a LOCATION breaks every Paimon scan. Rename the directory to {}, and repair.",
                default.map_or_else(|| "a partition's name".to_owned(), |default| default.to_string())
            );
        }
        if location.path.contains('%') || location.scheme != Location::parse(root)?.scheme {
            bail!(
                Invalid,
                "Paimon readers cannot open {text}. A LOCATION has no %, and is in the same kind of store as its table."
            );
        }
        let clashes = |other: &&Registration| {
            other.name != partition
                && other
                    .custom_location()
                    .and_then(|it| Location::parse(it).ok())
                    .is_some_and(|it| it.overlaps(&location))
        };
        if let Some(other) = others.iter().find(clashes) {
            bail!(Invalid, "{text} overlaps the location of partition {}. Choose a directory of its own.", other.name);
        }
        Ok(Some(location))
    }
}
