//! Classifies and collects the directories that a walk finds.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use datafusion::common::ScalarValue;

use crate::error::Result;
use crate::model::{DirectoryKind, KeyValues, Layout, PartitionPredicate, SkipReason, partition_name};
use crate::partitions::Retention;
use crate::progress::Progress;
use crate::storage::is_data_file;
use crate::storage::walk::{WalkVisitor, level_of};

/// The directories of each partition that has one spelled differently from its name, keyed by that name.
pub type Spellings = HashMap<String, Vec<String>>;

/// The result of a walk. Paths are relative to the table's root, and have no trailing slash.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FoundDirectories {
    /// The names of the partitions in scope that have a directory.
    pub names: Vec<String>,
    pub spellings: Spellings,
    pub skipped: BTreeMap<String, SkipReason>,
    /// Directories that exist and were not looked into, though a registration could lead there.
    pub unlisted: BTreeSet<String>,
    /// Data files that lie beside a level's directories, and so inside no partition directory.
    pub files: BTreeSet<String>,
    /// Symbolic links in scope that cannot be followed.
    pub broken_links: BTreeSet<String>,
}

impl FoundDirectories {
    /// Sorts the results and removes duplicates, because a walk may find a directory twice. A partition's directories
    /// end up in order of preference: the canonical one, then the others in byte order.
    pub fn sort(&mut self) {
        self.names.sort_unstable();
        self.names.dedup();
        let canonical = self.names.len();
        for (name, paths) in &mut self.spellings {
            paths.sort();
            paths.dedup();
            if self.names[..canonical].binary_search(name).is_ok() {
                paths.insert(0, name.clone());
            } else {
                self.names.push(name.clone());
            }
        }
        if self.names.len() > canonical {
            self.names.sort_unstable();
        }
    }
}

pub struct PartitionCollector<'a> {
    pub layout: &'a Layout,
    pub predicate: Option<&'a PartitionPredicate>,
    pub retention: Option<&'a Retention>,
    pub progress: &'a Progress,
    pub found: FoundDirectories,
    /// Directories that an earlier walk has covered, and the next need not enter.
    pub walked: HashSet<String>,
}

impl<'a> PartitionCollector<'a> {
    pub fn new(layout: &'a Layout, predicate: Option<&'a PartitionPredicate>, progress: &'a Progress) -> Self {
        Self {
            layout,
            predicate,
            retention: None,
            progress,
            found: FoundDirectories::default(),
            walked: HashSet::new(),
        }
    }

    /// Returns for each directory whether it is in scope and has not expired.
    fn wanted(&self, parent: &str, names: &[&str], kinds: &[DirectoryKind]) -> Result<Vec<bool>> {
        let mut wanted = self.in_scope(parent, names, kinds)?;
        self.leave_out_expired(&mut wanted, |at| {
            let mut row = self.layout.row(&self.layout.name_of_path(parent.trim_end_matches('/')));
            if let DirectoryKind::Usable(value) | DirectoryKind::Unusable(_, Some(value)) = &kinds[at] {
                row.push(self.layout.typed(level_of(parent), value));
            }
            row
        })?;
        Ok(wanted)
    }

    pub(super) fn leave_out_expired(&self, wanted: &mut [bool], row_at: impl Fn(usize) -> KeyValues) -> Result<()> {
        let Some(retention) = self.retention else { return Ok(()) };
        let positions: Vec<usize> = (0..wanted.len()).filter(|&at| wanted[at]).collect();
        let expired = retention.has_expired(&positions.iter().map(|&at| row_at(at)).collect::<Vec<_>>())?;
        positions.into_iter().zip(expired).for_each(|(at, has_expired)| wanted[at] = !has_expired);
        Ok(())
    }

    fn in_scope(&self, parent: &str, names: &[&str], kinds: &[DirectoryKind]) -> Result<Vec<bool>> {
        let Some(predicate) = self.predicate else { return Ok(vec![true; kinds.len()]) };
        let level = level_of(parent);
        let above = self.layout.row(&self.layout.name_of_path(parent.trim_end_matches('/')));
        let value = |kind: &DirectoryKind| match kind {
            DirectoryKind::Usable(value) | DirectoryKind::Unusable(_, Some(value)) => self.layout.typed(level, value),
            DirectoryKind::Unusable(_, None) | DirectoryKind::Staging => None,
        };
        let row = |value: Option<ScalarValue>| above.iter().cloned().chain([value]).collect::<KeyValues>();
        // A wide directory has mostly values outside the ranges, and those need no evaluation.
        let (mut usable, mut is_candidate) = (Vec::new(), Vec::with_capacity(kinds.len()));
        for kind in kinds {
            let value = matches!(kind, DirectoryKind::Usable(_)).then(|| value(kind));
            let value = value.filter(|value| !value.as_ref().is_some_and(|value| predicate.rules_out(level, value)));
            is_candidate.push(value.is_some());
            usable.extend(value.map(row));
        }
        let mut admitted = predicate.admits(&usable)?.into_iter();
        let has_listed_value = |directory: &str| {
            let value =
                directory.split_once('=').and_then(|(_, it)| self.layout.typed(level, &partition_name::unescape(it)));
            value.is_some_and(|value| predicate.lists(level, &value))
        };
        let decide = |((is_candidate, kind), directory): ((bool, &DirectoryKind), &&str)| match kind {
            DirectoryKind::Usable(_) => is_candidate && admitted.next().unwrap_or(true),
            DirectoryKind::Staging => true,
            // If the predicate fails on the value that the writer meant, it is safer to report the directory.
            DirectoryKind::Unusable(_, Some(_)) if !predicate.is_undecidable(&row(value(kind))) => {
                predicate.admits(&[row(value(kind))]).map_or(true, |answers| answers.contains(&true))
            }
            // `day=b` under `WHERE dt = 'b'` is likely the wanted directory, with its key misspelled.
            DirectoryKind::Unusable(_, None) if has_listed_value(directory) => true,
            // A directory with no value to test is in scope only if it lies under a directory that is.
            DirectoryKind::Unusable(..) => level > 0,
        };
        Ok(is_candidate.into_iter().zip(kinds).zip(names).map(decide).collect())
    }
}

impl WalkVisitor for PartitionCollector<'_> {
    fn depth(&self) -> usize {
        self.layout.depth()
    }

    fn name_start(&self, level: usize) -> &str {
        match &self.layout.template {
            Some(template) => template.name_start(level),
            None if self.layout.value_only => "",
            None => &self.layout.keys[level].prefix,
        }
    }

    fn directories(&mut self, parent: &str, names: &[&str]) -> Result<Vec<bool>> {
        self.progress.count_directories(names.len());
        if let Some(template) = &self.layout.template {
            return self.templated_directories(template, parent, names);
        }
        let level = level_of(parent);
        let kinds: Vec<DirectoryKind> = names.iter().map(|name| self.layout.classify(level, name)).collect();
        let mut wanted = self.wanted(parent, names, &kinds)?;
        for ((name, kind), wanted) in names.iter().zip(kinds).zip(&mut wanted) {
            let path = || [parent, name].concat();
            match kind {
                DirectoryKind::Usable(_) if *wanted && level + 1 == self.layout.keys.len() => {
                    let path = path();
                    match self.layout.name_of_path(&path) {
                        Cow::Borrowed(_) => self.found.names.push(path),
                        Cow::Owned(name) if self.layout.value_only => self.found.names.push(name),
                        Cow::Owned(name) => self.found.spellings.entry(name).or_default().push(path),
                    }
                }
                DirectoryKind::Usable(_) => *wanted &= self.walked.is_empty() || !self.walked.contains(&path()),
                DirectoryKind::Staging => {
                    *wanted = false;
                    self.found.unlisted.insert(path());
                }
                DirectoryKind::Unusable(reason, _) => {
                    if std::mem::take(wanted) {
                        self.found.skipped.insert(path(), reason);
                    }
                    if reason == SkipReason::BadValue {
                        self.found.unlisted.insert(path());
                    }
                }
            }
        }
        Ok(wanted)
    }

    fn file(&mut self, parent: &str, name: &str) {
        if is_data_file(name) {
            self.found.files.insert([parent, name].concat());
        }
    }

    fn dangling_link(&mut self, parent: &str, name: &str) {
        let wanted = match &self.layout.template {
            Some(template) => self.wanted_paths(template, parent, &[name]).map(|it| it[0].1),
            None => match self.layout.classify(level_of(parent), name) {
                DirectoryKind::Staging => Ok(false),
                kind => self.wanted(parent, &[name], &[kind]).map(|it| it[0]),
            },
        };
        // If the predicate fails on the link's value, it is safer to report the link.
        if wanted.unwrap_or(true) {
            self.found.broken_links.insert([parent, name].concat());
        }
        self.found.unlisted.insert([parent, name].concat());
    }
}
