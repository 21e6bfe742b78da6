//! Makes a catalog's partitions match a table's directories, in four steps.
//!
//! 1. [`source`] lists the directories and the registered partitions.
//! 2. [`diff`] compares the two lists.
//! 3. [`plan`] decides what to add, move and drop. Where the lists do not settle that, it uses what [`probe`] saw.
//! 4. [`apply`] changes the catalog.
//!
//! `diff` and `plan` do no I/O. A drop is safe for three reasons: both lists are complete before the first change, the
//! number of drops is limited, and each partition's directory is looked at again just before its batch is sent.

pub mod apply;
pub mod diff;
pub mod manual;
pub mod new_columns;
mod options;
pub mod plan;
mod predicate;
pub mod probe;
pub mod report;
mod retention;
pub mod selector;
pub mod source;
pub mod undo;

pub use options::{Mode, OnNewColumns, RepairOptions, ResolvedOptions};
pub use predicate::{UnboundPredicate, predicate_for_names};
pub use retention::{RETAIN_OPTION, Retention};
