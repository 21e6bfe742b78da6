//! Holds state for clients between calls. Each entry has a random handle that works only for its owner.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

use super::proto::Handle;
use crate::auth::Caller;
use crate::error::{Error, Result, bail, err};
use crate::quota::{Allocation, Quota, Shortage};
use crate::table::Principal;

/// An entry counts as one more handle for each this many bytes that it holds.
const BYTES_PER_HANDLE: usize = 32 << 10;

struct Entry<T> {
    owner: String,
    used_at: Instant,
    was_used: bool,
    place: Allocation,
    value: T,
}

pub struct Handles<T> {
    what: &'static str,
    instance: String,
    quota: Quota,
    lifetime: Duration,
    entries: Mutex<HashMap<String, Entry<T>>>,
}

impl<T: Clone> Handles<T> {
    pub fn new(what: &'static str, instance: &str, capacity: usize, lifetime: Duration) -> Self {
        Self { what, instance: instance.to_owned(), quota: Quota::new(capacity), lifetime, entries: Mutex::default() }
    }

    fn refusal(&self, shortage: Shortage) -> Error {
        err!(Exhausted, "{shortage} of {}s (limits.handles = {}). Close some.", self.what, self.quota.capacity())
    }

    fn weight(&self, owner: &Caller, bytes: usize) -> usize {
        self.quota.weight(&owner.holder(), bytes, BYTES_PER_HANDLE)
    }

    /// Stores a value of about this size, and returns its handle. Fails if the owner's share is full.
    pub fn insert(&self, owner: &Caller, value: T, bytes: usize) -> Result<Bytes> {
        let take = || self.quota.take(&owner.holder(), self.weight(owner, bytes));
        let place = take().or_else(|_| {
            self.sweep();
            take()
        });
        Ok(self.put(&mut self.entries.lock(), owner, place.map_err(|shortage| self.refusal(shortage))?, value))
    }

    /// Stores a value that clients never close, and returns its handle. It never fails, because the value may be the
    /// rows of a statement that has had its effects.
    ///
    /// To make room it evicts entries that were already used, and then the owner's others, the oldest first.
    pub fn insert_evicting(&self, owner: &Caller, value: T, bytes: usize) -> Bytes {
        let (mut entries, weight) = (self.entries.lock(), self.weight(owner, bytes));
        let mut place = self.quota.open(&owner.holder());
        while place.try_grow(weight).is_err() {
            let evictable = entries.iter().filter(|(_, entry)| entry.owner == owner.id || entry.was_used);
            let least_needed = evictable.min_by_key(|(_, it)| (!it.was_used, it.owner != owner.id, it.used_at));
            let Some(id) = least_needed.map(|(id, _)| id.clone()) else {
                place.grow(weight);
                break;
            };
            entries.remove(&id);
        }
        self.put(&mut entries, owner, place, value)
    }

    fn put(&self, entries: &mut HashMap<String, Entry<T>>, owner: &Caller, place: Allocation, value: T) -> Bytes {
        let (id, owner) = (crate::secrets::random_id(), owner.id.clone());
        entries.insert(id.clone(), Entry { owner, used_at: Instant::now(), was_used: false, place, value });
        Handle { instance: self.instance.clone(), id }.encode_to_vec().into()
    }

    /// Records that the value of a handle is about to have this size. Fails if the owner's share has no room for that.
    pub fn resize(&self, owner: &Caller, handle: &[u8], bytes: usize) -> Result<()> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(&Handle::decode(handle).unwrap_or_default().id);
        let Some(entry) = entry.filter(|entry| entry.owner == owner.id) else { return Ok(()) };
        entry.place.try_resize(self.weight(owner, bytes)).map_err(|shortage| self.refusal(shortage))
    }

    /// Returns a handle's value. Another user's handle gets the same error as one that never existed.
    pub fn get(&self, caller: &Caller, handle: &[u8]) -> Result<T> {
        let Handle { instance, id } = Handle::decode(handle).unwrap_or_default();
        let what = self.what;
        if instance != self.instance && !instance.is_empty() {
            bail!(
                NotFound,
                "this {what} belongs to another server, or to this one before a restart. Run the statement again; \
                 with several replicas, keep each client on one (connection affinity)."
            );
        }
        match self.entries.lock().get_mut(&id) {
            Some(entry) if entry.owner == caller.id && entry.used_at.elapsed() < self.lifetime => {
                (entry.used_at, entry.was_used) = (Instant::now(), true);
                Ok(entry.value.clone())
            }
            _ => bail!(
                NotFound,
                "this {what} is unknown or has expired. Run the statement again; system.repair.changes has what a repair changed."
            ),
        }
    }

    pub fn remove(&self, caller: &Caller, handle: &[u8]) -> Result<()> {
        self.get(caller, handle)?;
        self.entries.lock().remove(&Handle::decode(handle).unwrap_or_default().id);
        Ok(())
    }

    pub fn sweep(&self) {
        self.entries.lock().retain(|_, entry| entry.used_at.elapsed() < self.lifetime);
    }

    /// Evicts the entries that were already used and that `is_large` selects. Their clients cannot fetch them again.
    pub fn forget_used(&self, is_large: impl Fn(&T) -> bool) {
        self.entries.lock().retain(|_, entry| !(entry.was_used && is_large(&entry.value)));
    }
}
