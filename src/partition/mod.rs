//! Partition names, typed values, directory layouts and predicates. Nothing here does I/O.
//!
//! A partition is known everywhere by its escaped `key=value/...` name: one short string, from which both its
//! values and its default directory follow.

mod conventions;
mod key;
mod layout;
pub mod name;
mod scope;
mod selection;

pub use conventions::{Conventions, HIVE_NULL_NAME};
pub use key::Key;
pub use layout::{Layout, NULL_NAME_OPTION, Reason, VALUE_ONLY_OPTION, Verdict};
pub use scope::{Row, Scope};
pub use selection::Selection;
