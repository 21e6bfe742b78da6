//! Classifies and collects the directories of a table that has a path template.

use super::collector::PartitionCollector;
use crate::error::Result;
use crate::model::{KeyValues, PartitionPredicate, PathKind, PathTemplate, PathValues};
use crate::storage::walk::level_of;

impl PartitionCollector<'_> {
    /// Returns whether the predicate's ranges leave out every time that can lie below a path, such as a whole year.
    fn is_out_of_range(&self, template: &PathTemplate, predicate: &PartitionPredicate, values: &PathValues) -> bool {
        (0..self.layout.keys.len()).any(|key| {
            let span = template.span(values, key).map(|ends| ends.map(|end| self.layout.typed(key, &end)));
            matches!(span, Some([Some(low), Some(high)]) if predicate.rules_out_span(key, &low, &high))
        })
    }

    /// Classifies directories, and says of each whether it is in scope and has not expired.
    pub(super) fn wanted_paths(
        &self,
        template: &PathTemplate,
        parent: &str,
        names: &[&str],
    ) -> Result<Vec<(PathKind, bool)>> {
        let kinds: Vec<PathKind> =
            names.iter().map(|name| self.layout.classify_path(template, &[parent, name].concat())).collect();
        let row_at = |at: usize| -> KeyValues {
            if let PathKind::Usable(values) = &kinds[at] {
                self.layout.row_of_path(template, values)
            } else {
                Vec::new()
            }
        };
        let is_candidate = |kind: &PathKind| match kind {
            PathKind::Usable(values) => self.predicate.is_none_or(|it| !self.is_out_of_range(template, it, values)),
            PathKind::Staging => false,
            // A directory with no value to test is in scope only if it lies under a directory that is.
            PathKind::Unusable(_) => self.predicate.is_none() || !parent.is_empty(),
        };
        let mut wanted: Vec<bool> = kinds.iter().map(is_candidate).collect();
        if let Some(predicate) = self.predicate {
            let usable: Vec<usize> =
                (0..kinds.len()).filter(|&at| wanted[at] && matches!(kinds[at], PathKind::Usable(_))).collect();
            let admitted = predicate.admits(&usable.iter().map(|&at| row_at(at)).collect::<Vec<_>>())?;
            usable.into_iter().zip(admitted).for_each(|(at, is_admitted)| wanted[at] = is_admitted);
        }
        self.leave_out_expired(&mut wanted, row_at)?;
        Ok(kinds.into_iter().zip(wanted).collect())
    }

    pub(super) fn templated_directories(
        &mut self,
        template: &PathTemplate,
        parent: &str,
        names: &[&str],
    ) -> Result<Vec<bool>> {
        let (is_last, mut descend) = (level_of(parent) + 1 == template.depth(), Vec::with_capacity(names.len()));
        for (name, (kind, is_wanted)) in names.iter().zip(self.wanted_paths(template, parent, names)?) {
            let path = [parent, name].concat();
            descend.push(is_wanted && matches!(kind, PathKind::Usable(_)));
            match kind {
                PathKind::Usable(_) if is_wanted && is_last => {
                    self.found.spellings.entry(self.layout.name_of_path(&path).into_owned()).or_default().push(path);
                }
                PathKind::Unusable(reason) if is_wanted => drop(self.found.skipped.insert(path, reason)),
                _ => {}
            }
        }
        Ok(descend)
    }
}
