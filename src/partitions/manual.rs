//! Finds the partitions that a statement names, in order to add, drop, move, measure or empty them.
//!
//! Partitions are named by raw value, as their directories spell them, so `month = '01'` is not `month = 1`, and a
//! registration that does not parse can still be named.

use std::collections::HashSet;

use super::report::Change;
use super::selector::PartitionSelector;
use crate::cancellation::Cancellation;
use crate::error::{Error, Result, bail, err};
use crate::model::{
    Layout, Partition, PartitionFilterHint, PartitionSpec, is_same_place, partition_name, sort_by_name,
};
use crate::table::delete::Deletion;
use crate::table::locations::PartitionLocations;
use crate::table::{Principal, Table, statistics};
use crate::text::{first_ten, printable};

/// Returns the registered partitions that have the spec's values.
pub async fn matching(table: &Table, layout: &Layout, spec: &PartitionSpec) -> Result<Vec<Partition>> {
    let levels = layout.levels_of(spec)?;
    let leading = levels.iter().enumerate().take_while(|(position, (level, _))| position == level).count();
    let mut partitions =
        table.partitions(&PartitionFilterHint::starting_with(layout.name_of(&levels[..leading]))).await?.partitions;
    partitions.retain(|partition| {
        levels.iter().all(|(level, wanted)| {
            partition_name::split(&partition.name).nth(*level).is_some_and(|(_, value)| value == *wanted)
        })
    });
    Ok(partitions)
}

/// An editor for the partitions of one table, whose lock the caller holds.
pub struct PartitionEditor<'a> {
    table: &'a Table,
    layout: Layout,
    principal: &'a dyn Principal,
    cancellation: &'a Cancellation,
}

/// Deletes the data files of the partitions that `spec` names, or of the whole table if it is empty.
pub async fn truncate(
    table: &Table,
    principal: &dyn Principal,
    cancellation: &Cancellation,
    spec: &PartitionSpec,
) -> Result<()> {
    crate::table::check_writable(table)?;
    if table.info.is_format_table() && !table.info.is_partitioned() {
        // This refuses a PARTITION clause, as the table has no keys.
        table.info.layout()?.levels_of(spec)?;
        return Deletion { table, principal, cancellation }.truncate_table().await;
    }
    PartitionEditor::new(table, principal, cancellation)?.truncate(spec).await
}

impl<'a> PartitionEditor<'a> {
    pub fn new(table: &'a Table, principal: &'a dyn Principal, cancellation: &'a Cancellation) -> Result<Self> {
        Ok(Self { layout: table.info.managed_layout()?, table, principal, cancellation })
    }

    fn locations(&self) -> PartitionLocations<'_> {
        let rules = self.table.location_rules(self.principal);
        PartitionLocations { rules, table: self.table, layout: &self.layout }
    }

    fn deletion(&self) -> Deletion<'_> {
        Deletion { table: self.table, principal: self.principal, cancellation: self.cancellation }
    }

    fn full_name(&self, spec: &PartitionSpec) -> Result<String> {
        let levels = self.layout.levels_of(spec)?;
        if levels.len() < self.layout.keys.len() {
            bail!(Invalid, "give a value for each key: {}", self.layout.key_names().join(", "));
        }
        Ok(self.layout.name_of(&levels))
    }

    /// Returns the partitions that match the spec. If there are none, the error names other spellings of its values.
    async fn existing(&self, spec: &PartitionSpec) -> Result<Vec<Partition>> {
        let found = matching(self.table, &self.layout, spec).await?;
        if !found.is_empty() || spec.is_empty() {
            return Ok(found);
        }
        Err(self.not_registered(spec, &self.in_any_spelling(spec).await?)?)
    }

    /// Returns the partitions with the spec's typed values. The list is empty if all the spec's keys are text, because
    /// text has only one spelling.
    async fn in_any_spelling(&self, spec: &PartitionSpec) -> Result<Vec<Partition>> {
        let (layout, levels) = (&self.layout, self.layout.levels_of(spec)?);
        let is_rounded = levels.iter().any(|(level, value)| layout.keys[*level].may_round(value));
        if is_rounded || levels.iter().all(|(level, _)| layout.keys[*level].is_text()) {
            return Ok(Vec::new());
        }
        let mut wanted = vec![None; layout.keys.len()];
        levels.iter().for_each(|(level, value)| wanted[*level] = layout.typed(*level, value));
        let mut alike = self.table.partitions(&PartitionFilterHint::with_values(vec![wanted])).await?.partitions;
        alike.retain(|partition| {
            let row = layout.row(&partition.name);
            levels.iter().all(|(level, value)| row[*level].is_some() && row[*level] == layout.typed(*level, value))
        });
        Ok(alike)
    }

    fn not_registered(&self, spec: &PartitionSpec, alike: &[Partition]) -> Result<Error> {
        let hint = if alike.is_empty() {
            "SHOW PARTITIONS lists those that are.".to_owned()
        } else {
            format!(
                "Values are matched as spelled; these have the same in another spelling: {}.",
                first_ten(alike.iter().map(|it| &it.name))
            )
        };
        Ok(err!(NotFound, "no partition {} is registered. {hint}", self.layout.name_of(&self.layout.levels_of(spec)?)))
    }

    /// Returns the partitions besides `named` whose rows a query for the spec's values would still return. INSERT has
    /// its own spelling of a value, so a job that empties a partition and loads it again would double such rows.
    async fn left_with_rows(&self, spec: &PartitionSpec, named: &[Partition]) -> Result<Vec<Partition>> {
        let named: HashSet<&str> = named.iter().map(|partition| partition.name.as_str()).collect();
        let (alike, files, mut left) = (self.in_any_spelling(spec).await?, self.table.storage().await?, Vec::new());
        for partition in alike.into_iter().filter(|partition| !named.contains(partition.name.as_str())) {
            if !files.data_files(&files.partition_dir(&self.layout, &partition)?).await?.is_empty() {
                left.push(partition);
            }
        }
        Ok(left)
    }

    /// Returns the partitions to register.
    pub async fn adds(&self, specs: &[(PartitionSpec, Option<String>)], if_not_exists: bool) -> Result<Vec<Partition>> {
        let mut known = Vec::new();
        if specs.iter().any(|(_, location)| location.is_some()) {
            known = self.table.partitions(&PartitionFilterHint::default()).await?.partitions;
        } else {
            for (spec, _) in specs {
                known.extend(matching(self.table, &self.layout, spec).await?);
            }
        }
        let (registered, locations) = (known.len(), self.locations());
        for (spec, location) in specs {
            let partition = self.full_name(spec)?;
            if known.iter().any(|other| other.name == partition) {
                if if_not_exists {
                    continue;
                }
                bail!(
                    AlreadyExists,
                    "partition {partition} is already registered. Leave it out, or add IF NOT EXISTS."
                );
            }
            for (level, (key, value)) in partition_name::split(&partition).enumerate() {
                if let Some(problem) = self.layout.value_problem(level, &value) {
                    bail!(Invalid, "the value '{value}' of {key} {problem}, so readers could not use the partition");
                }
            }
            known.push(match location {
                Some(text) => locations.registration(partition, text, &known).await?,
                None => self.at_default_directory(partition)?,
            });
        }
        Ok(known.split_off(registered))
    }

    fn at_default_directory(&self, name: String) -> Result<Partition> {
        if self.layout.template.is_none() {
            return Ok(Partition::at(name, None));
        }
        let Some(path) = self.layout.template_path(&name) else {
            bail!(
                Invalid,
                "the values of {name} do not fit the table's path template. Write a time as 2026-01-02 03:00:00, or give a LOCATION."
            );
        };
        Ok(super::diff::partition_at(&self.table.info.location, name, &path))
    }

    /// Returns the partitions to unregister, sorted by name.
    pub async fn drops(&self, selectors: &[PartitionSelector], if_exists: bool, purge: bool) -> Result<Vec<Partition>> {
        let (mut partitions, mut unmatched) = (Vec::new(), Vec::new());
        for selector in selectors {
            let Some(spec) = selector.as_spec() else {
                let found = selector.matching(self.table, &self.layout).await?;
                if found.is_empty() && !if_exists {
                    bail!(
                        NotFound,
                        "no partition with {selector} is registered. SHOW PARTITIONS lists those that are."
                    );
                }
                partitions.extend(found);
                continue;
            };
            let found =
                if if_exists { matching(self.table, &self.layout, &spec).await? } else { self.existing(&spec).await? };
            unmatched.extend((purge && found.is_empty()).then_some(spec));
            partitions.extend(found);
        }
        sort_by_name(&mut partitions);
        for spec in &unmatched {
            let left = self.left_with_rows(spec, &partitions).await?;
            if !left.is_empty() {
                return Err(self.not_registered(spec, &left)?);
            }
        }
        Ok(partitions)
    }

    /// Deletes the partitions' directories, and returns the number of partitions that it unregistered.
    pub async fn purge(&self, partitions: &[Partition]) -> Result<usize> {
        self.deletion().purge_partitions(&self.layout, partitions).await
    }

    /// Returns the change that points a partition at the location `text`.
    pub async fn move_to(&self, spec: &PartitionSpec, text: &str) -> Result<Change> {
        let name = self.full_name(spec)?;
        let from = self.existing(spec).await?.swap_remove(0);
        if !self.layout.conventions.stores_locations && self.table.catalog.locations.is_none() {
            bail!(
                Unsupported,
                "this catalog has no call that changes a location. Drop the partition, and add it again."
            );
        }
        let mut to = self.locations().registration(name, text, &[]).await?;
        let (old, new) = (self.directory_of(&from), self.directory_of(&to));
        if is_same_place(&old, &new) {
            to.metadata.clone_from(&from.metadata);
        }
        Ok(Change::moved(from, to, format!("It was at {}.", printable(&old))))
    }

    fn directory_of(&self, partition: &Partition) -> String {
        partition.custom_location().map_or_else(|| self.table.info.location_of(partition), str::to_owned)
    }

    /// Counts the files, bytes and rows of the partitions, stores the result, and returns it.
    pub async fn analyze(&self, spec: &PartitionSpec, counting: statistics::RowCounting) -> Result<Vec<Partition>> {
        let storage = self.table.storage().await?;
        let measured =
            statistics::measure(self.table, &storage, &self.layout, self.existing(spec).await?, counting).await?;
        statistics::store(self.table, &measured).await.map(|()| measured)
    }

    async fn truncate(&self, spec: &PartitionSpec) -> Result<()> {
        let partitions = self.cancellation.or_cancelled(self.existing(spec)).await?;
        let left = self.cancellation.or_cancelled(self.left_with_rows(spec, &partitions)).await?;
        if !left.is_empty() {
            bail!(
                Refused,
                "rows with these values would stay in {}, which spells them otherwise. Drop that with PURGE first, or \
                 use INSERT OVERWRITE, which replaces every spelling.",
                first_ten(left.iter().map(|it| &it.name))
            );
        }
        self.deletion().truncate_partitions(&self.layout, &partitions).await
    }
}
