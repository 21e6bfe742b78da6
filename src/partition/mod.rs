//! Partition names, typed values, directory layouts and predicates. Nothing here does I/O.
//!
//! A partition is known everywhere by its escaped `key=value/...` name: one short string, from which both its
//! values and its directory follow.

mod key;
mod layout;
pub mod name;
mod scope;

pub use key::Key;
pub use layout::{HIVE_NULL_NAME, Layout, NULL_NAME_OPTION, Reason, VALUE_ONLY_OPTION, Verdict};
pub use scope::{Row, Scope};
