//! Checks the location that a statement gives a partition.

use super::{LocationRules, spelled_for_hive};
use crate::error::{Error, Result, bail};
use crate::model::{Layout, Location, PATH_OPTION, Partition, PartitionMetadata, RelativeLocation, join};
use crate::table::Table;

pub struct PartitionLocations<'a> {
    pub rules: LocationRules<'a>,
    pub table: &'a Table,
    pub layout: &'a Layout,
}

impl PartitionLocations<'_> {
    /// Returns a partition at the location `text`, in the form that the catalog stores. `others` are the table's other
    /// partitions.
    pub async fn registration(&self, partition: String, text: &str, others: &[Partition]) -> Result<Partition> {
        if self.layout.conventions.stores_locations {
            let location = self.stored_location(text).await?;
            let is_default = location == join(&self.table.info.location, &partition);
            return Ok(Partition::at(partition, (!is_default).then_some(location)));
        }
        let custom = self.custom_location(&partition, text, others).await?;
        let options = custom.map(|location| (PATH_OPTION.to_owned(), location.to_string())).into_iter().collect();
        Ok(Partition::new(partition, PartitionMetadata { options, ..PartitionMetadata::default() }))
    }

    /// Returns the text to store for a location, which must be under the table's root or an allowed root. The text
    /// keeps a scheme that the catalog's other clients know, such as `s3a`.
    async fn stored_location(&self, text: &str) -> Result<String> {
        let root_text = &self.table.info.location;
        let root = Location::parse(root_text)?;
        if let RelativeLocation::Inside(path) = root.relative(text)
            && root.resolved()?.contains(&Location::parse(text)?.resolved()?)
        {
            // Another table may lie under this one's root.
            self.rules.check_visible(&Location::parse(text)?).await?;
            return Ok(join(root_text, &path));
        }
        Ok(spelled_for_hive(&self.rules.admit(text).await?, text))
    }

    /// Checks the location of a Paimon partition, and returns `None` if it is the partition's default directory.
    /// `others` are the table's other partitions.
    pub async fn custom_location(&self, partition: &str, text: &str, others: &[Partition]) -> Result<Option<Location>> {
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
            self.rules.admit(text).await?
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
        let clashes = |other: &&Partition| {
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
