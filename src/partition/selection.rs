//! The partitions that a caller is after. A catalog may use that to list fewer, and need not.

use std::sync::Arc;

use super::{Layout, Row, Scope, name};

const ROWS_AT_ONCE: usize = 8192;

/// The default is all of them.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Names of leading levels, one of which starts every wanted partition. Empty if there are none.
    pub prefixes: Vec<String>,
    predicate: Option<(Layout, Arc<Scope>)>,
}

impl Selection {
    pub fn starting_with(prefix: String) -> Self {
        Self { prefixes: Some(prefix).filter(|prefix| !prefix.is_empty()).into_iter().collect(), predicate: None }
    }

    pub fn of(layout: &Layout, scope: Option<&Arc<Scope>>) -> Self {
        scope.map_or_else(Self::default, |scope| Self {
            prefixes: scope.name_prefixes(layout),
            predicate: Some((layout.clone(), Arc::clone(scope))),
        })
    }

    pub fn is_everything(&self) -> bool {
        self.prefixes.is_empty() && self.predicate.is_none()
    }

    /// Leaves out the items whose names are surely not wanted.
    pub fn narrow<T>(&self, items: &mut Vec<T>, name_of: impl Fn(&T) -> &str) {
        if !self.prefixes.is_empty() {
            items.retain(|item| self.prefixes.iter().any(|prefix| name::is_within(name_of(item), prefix)));
        }
        self.narrow_by_values(items, name_of);
    }

    /// As [`Self::narrow`], for names in any spelling.
    pub fn narrow_by_values<T>(&self, items: &mut Vec<T>, name_of: impl Fn(&T) -> &str) {
        let Some((layout, scope)) = &self.predicate else { return };
        let mut wanted = Vec::with_capacity(items.len());
        for chunk in items.chunks(ROWS_AT_ONCE) {
            let rows: Vec<Row> = chunk.iter().map(|item| layout.row(name_of(item))).collect();
            // The caller applies its predicate again, and so decides what an error in it means.
            let admitted = scope.admits(&rows).unwrap_or_else(|_| vec![true; rows.len()]);
            wanted.extend(
                admitted.into_iter().zip(&rows).map(|(admitted, row)| admitted && !scope.wants_other_values(row)),
            );
        }
        let mut wanted = wanted.into_iter();
        items.retain(|_| wanted.next().unwrap_or(true));
    }
}
