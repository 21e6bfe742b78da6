//! Tests that every listing strategy finds what the plain walk finds, on an in-memory store that pages as S3 does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sha2::{Digest, Sha256};

use super::collector::{FoundDirectories, PartitionCollector};
use crate::error::Result;
use crate::model::{ColumnType, Conventions, Layout, PartitionKey};
use crate::progress::Progress;
use crate::storage::walk::walk;
use crate::storage::{ListRequest, Listing, Page, Presence, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    NotPromised,
    Kept,
    IgnoresStartAfter,
    Reversed,
}

#[derive(Clone)]
struct Memory {
    keys: Arc<Vec<String>>,
    page: usize,
    order: Order,
    requests: Arc<AtomicUsize>,
    /// The number of sequential round trips. A request belongs to the round after that of the last answer that the walk
    /// had seen when it was sent.
    rounds: Arc<AtomicUsize>,
}

struct MemoryListing {
    store: Memory,
    request: ListRequest,
    at: usize,
}

impl Memory {
    fn new(mut keys: Vec<String>, page: usize, order: Order) -> Self {
        keys.sort();
        keys.dedup();
        Self { keys: Arc::new(keys), page, order, requests: Arc::default(), rounds: Arc::default() }
    }
}

#[async_trait]
impl Store for Memory {
    fn is_ordered(&self) -> bool {
        self.order != Order::NotPromised
    }

    fn list(&self, mut request: ListRequest) -> Box<dyn Listing> {
        request.after.take_if(|_| self.order == Order::IgnoresStartAfter);
        let start = format!("{}{}", request.directory, request.after.as_deref().unwrap_or_default());
        let at = self.keys.partition_point(|key| if request.after.is_some() { *key <= start } else { *key < start });
        Box::new(MemoryListing { store: self.clone(), request, at })
    }

    async fn probe(&self, _: &str) -> Result<Presence> {
        unreachable!("a walk makes no probe")
    }
}

#[async_trait]
impl Listing for MemoryListing {
    async fn next_page(&mut self) -> Result<Page> {
        self.store.requests.fetch_add(1, Ordering::Relaxed);
        let round = self.store.rounds.load(Ordering::Relaxed) + 1;
        // Yielding lets the walk send all of this round's requests before any of them is answered.
        for _ in 0..8 {
            tokio::task::yield_now().await;
        }
        self.store.rounds.fetch_max(round, Ordering::Relaxed);
        let (keys, ListRequest { directory, recursive, after, limit }) = (&self.store.keys, &self.request);
        let mut page = Page::default();
        while let Some(rest) = keys.get(self.at).and_then(|key| key.strip_prefix(directory)) {
            if page.paths.len() == limit.unwrap_or(usize::MAX).min(self.store.page) {
                page.more = true;
                break;
            }
            let entry = rest.find('/').filter(|_| !recursive).map(|slash| &rest[..=slash]);
            let prefix = entry.map(|entry| format!("{directory}{entry}"));
            self.at += prefix.map_or(1, |prefix| keys[self.at..].partition_point(|key| key.starts_with(&prefix)));
            let path = entry.unwrap_or(rest).to_owned();
            page.paths.extend(after.as_ref().is_none_or(|after| path > *after).then_some(path));
        }
        if self.store.order == Order::Reversed {
            page.paths.reverse();
        }
        Ok(page)
    }
}

struct Walked {
    found: FoundDirectories,
    requests: usize,
    rounds: usize,
}

fn walked(store: &Memory, depth: usize, value_only: bool, slots: usize, hints: &[String]) -> Walked {
    let key = |level: usize| PartitionKey::new(["a", "b", "c", "d"][level], ColumnType::STRING, Conventions::PAIMON);
    let layout = Layout {
        template: None,
        keys: (0..depth).map(key).collect(),
        value_only,
        null_name: "__NULL__".to_owned(),
        conventions: Conventions::PAIMON,
    };
    let progress = Progress::default();
    let mut collector = PartitionCollector::new(&layout, None, &progress);
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let hints = hints.to_vec();
    runtime.block_on(async {
        // Hints come while the walk goes on, as a catalog's pages do.
        tokio::spawn(async move {
            for hint in hints {
                sender.send(hint).ok();
                tokio::task::yield_now().await;
            }
        });
        walk(store, &mut collector, &[String::new()], slots, &mut receiver).await.unwrap();
    });
    let mut found = collector.found;
    found.sort();
    Walked {
        found,
        requests: store.requests.swap(0, Ordering::Relaxed),
        rounds: store.rounds.swap(0, Ordering::Relaxed),
    }
}

/// Generates directory names with characters on both sides of `/` in byte order, and names of every kind that is
/// skipped.
fn directory(level: usize, value_only: bool) -> impl Strategy<Value = String> {
    let key = if value_only { "" } else { ["a=", "b=", "c=", "d="][level] };
    let stray =
        prop::sample::select(vec!["_temporary", ".x", "junk", "A=1", "", "a=%zz", "b= ", "__NULL__", "\u{10FFFF}"]);
    prop_oneof![12 => "[01][-.0 é]?".prop_map(move |value| format!("{key}{value}")), 1 => stray.prop_map(str::to_owned)]
}

fn tree(depth: usize, value_only: bool) -> impl Strategy<Value = Vec<String>> {
    let levels: Vec<_> = (0..depth).map(|level| directory(level, value_only)).collect();
    let kept = prop_oneof![9 => Just(depth), 1 => 0..=depth];
    let files = prop_oneof![8 => 1..3_usize, 1 => 10..40_usize];
    let name = prop::sample::select(vec!["f", "_SUCCESS", "sub/f", "a=1", "b=1-", ""]);
    let entry = (levels, kept, files, name).prop_map(|(levels, kept, files, name)| {
        let directory: String = levels[..kept].iter().flat_map(|level| [level, "/"]).collect();
        (0..files).map(|copy| format!("{directory}{name}{}", "0".repeat(copy))).collect::<Vec<_>>()
    });
    prop::collection::vec(entry, 0..150).prop_map(|entries| entries.concat())
}

fn scenario() -> impl Strategy<Value = (usize, bool, Vec<String>, Vec<String>)> {
    (1..=4_usize, any::<bool>()).prop_flat_map(|(depth, value_only)| {
        let hint = (1..=depth)
            .prop_flat_map(move |levels| (0..levels).map(|level| directory(level, value_only)).collect::<Vec<_>>());
        (
            Just(depth),
            Just(value_only),
            tree(depth, value_only),
            prop::collection::vec(hint.prop_map(|path| path.join("/")), 0..20),
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 600, ..Default::default() })]

    #[test]
    fn any_page_size_and_split_points_find_what_the_plain_walk_finds(
        (depth, value_only, keys, hints) in scenario(),
        page in prop_oneof![1..8_usize, 8..120_usize, Just(1000)],
        slots in prop_oneof![1..6_usize, Just(64)],
        order in prop_oneof![4 => Just(Order::Kept), 1 => Just(Order::IgnoresStartAfter)],
    ) {
        let plain = walked(&Memory::new(keys.clone(), usize::MAX, Order::NotPromised), depth, value_only, 1, &[]);
        let mixed = walked(&Memory::new(keys, page, order), depth, value_only, slots, &hints);
        prop_assert_eq!(mixed.found, plain.found);
    }
}

fn grid(levels: &[usize], files: impl Fn(usize) -> usize) -> Vec<String> {
    let mut directories = vec![String::new()];
    for (key, &count) in ["a", "b", "c", "d"].iter().zip(levels) {
        directories =
            directories.iter().flat_map(|above| (0..count).map(move |n| format!("{above}{key}={n:03}/"))).collect();
    }
    directories
        .iter()
        .enumerate()
        .flat_map(|(at, directory)| (0..files(at)).map(move |n| format!("{directory}f{n}")))
        .collect()
}

fn compared(keys: Vec<String>, depth: usize) -> (Walked, Walked) {
    let store = Memory::new(keys, 1000, Order::Kept);
    let plain = walked(&Memory { order: Order::NotPromised, ..store.clone() }, depth, false, 64, &[]);
    let mixed = walked(&store, depth, false, 64, &[]);
    assert_eq!(mixed.found, plain.found);
    (plain, mixed)
}

#[test]
fn a_store_that_breaks_its_order_is_walked_plainly() {
    let keys = grid(&[30, 30], |_| 1);
    assert_eq!(walked(&Memory::new(keys, 7, Order::Reversed), 2, false, 64, &[]).found.names.len(), 900);
}

#[test]
fn a_deep_thin_tree_is_listed_flat() {
    let (plain, mixed) = compared(grid(&[3, 28, 24, 2], |_| 1), 4);
    assert!(mixed.requests * 10 <= plain.requests, "{} against {}", mixed.requests, plain.requests);
}

#[test]
fn large_partitions_cost_little_more_than_the_plain_walk() {
    let sizes: [fn(usize) -> usize; 3] =
        [|_| 60, |at| if at < 60 { 1 } else { 60 }, |at| if at % 97 == 5 { 1500 } else { 1 }];
    for files in sizes {
        let (plain, mixed) = compared(grid(&[20, 12, 6], files), 3);
        assert!(mixed.requests * 4 <= plain.requests * 5, "{} against {}", mixed.requests, plain.requests);
    }
}

#[test]
fn a_wide_level_is_split_without_hints_whatever_its_names() {
    let hash = |n: usize| hex::encode(&Sha256::digest(n.to_le_bytes())[..8]);
    let start = chrono::NaiveDate::from_ymd_opt(2019, 1, 1).unwrap().and_time(chrono::NaiveTime::MIN);
    let hour = |n: usize| start + chrono::Duration::hours(n.try_into().unwrap());
    let families: [(&str, &dyn Fn(usize) -> String); 9] = [
        ("hashes", &hash),
        ("padded counters", &|n| format!("{n:09}")),
        ("plain counters", &|n| n.to_string()),
        ("sparse counters", &|n| (1_700_000_000 + n * 300).to_string()),
        ("hours", &|n| hour(n).format("%Y-%m-%d-%H").to_string()),
        ("days", &|n| hour(n * 24).format("%Y-%m-%d").to_string()),
        ("long prefixes", &|n| format!("organisation-eu-west-1-production-tenant-{}", hash(n))),
        ("other scripts", &|n| hash(n).chars().filter_map(|c| char::from_u32(0x4E00 + u32::from(c) * 7)).collect()),
        ("a skewed mix", &|n| match n % 10 {
            0 => hash(n),
            1 | 2 => hour(n).format("%Y%m%d%H").to_string(),
            _ => format!("tenant_big_{n:07}"),
        }),
    ];
    let mut poor = Vec::new();
    for (family, value) in families {
        let (plain, mixed) = compared((0..50_000).map(|n| format!("a={}/f", value(n))).collect(), 1);
        println!("{family}: {} requests in {} rounds, against {}", mixed.requests, mixed.rounds, plain.requests);
        poor.extend((mixed.requests * 2 > plain.requests * 5 || mixed.rounds * 4 > plain.rounds).then_some(family));
    }
    assert_eq!(poor, [""; 0]);
}
