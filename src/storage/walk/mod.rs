//! Finds the directories of a tree down to a fixed depth, in as few rounds of requests as it allows.
//!
//! No one way of listing wins everywhere, so the [`plan`] mixes three, from what the pages so far have shown:
//! one listing for each directory; one flat listing across many directories that hold few files; and several key
//! ranges at once in a directory that is wide. They find the same directories.

mod hints;
mod plan;
mod shape;
mod split;

pub use hints::HintSource;
use plan::{Job, Plan, Step};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::{Listing, Page, Store};
use crate::error::Result;

/// Hears what a walk finds, and steers it. It may hear of an entry more than once.
pub trait Guide: Send {
    /// How many levels of directories matter.
    fn depth(&self) -> usize;

    /// What the names of the directories that matter start with, at a level counted from zero.
    fn name_start(&self, level: usize) -> &str;

    /// Directories in `parent`. The answer says, for each, whether to look inside it.
    fn directories(&mut self, parent: &str, names: &[&str]) -> Result<Vec<bool>>;

    fn file(&mut self, parent: &str, name: &str);

    fn dangling_link(&mut self, parent: &str, name: &str);
}

/// How many levels below the root a directory is.
pub fn level_of(directory: &str) -> usize {
    directory.matches('/').count()
}

/// Walks down from each of `starts`. `hints` brings paths at which a wide directory may be worth splitting.
pub async fn walk(
    store: &dyn Store,
    guide: &mut dyn Guide,
    starts: &[String],
    concurrency: usize,
    hints: &mut UnboundedReceiver<String>,
) -> Result<()> {
    if store.is_ordered() {
        let plan = Plan::new(guide, starts, concurrency, true);
        if follow(plan, store, guide, hints).await? {
            return Ok(());
        }
        tracing::warn!("the store does not list keys in order, so each directory is listed by itself");
    }
    follow(Plan::new(guide, starts, concurrency, false), store, guide, hints).await.map(drop)
}

/// False if the store broke the order on which the plan relies.
async fn follow(
    mut plan: Plan,
    store: &dyn Store,
    guide: &mut dyn Guide,
    hints: &mut UnboundedReceiver<String>,
) -> Result<bool> {
    let mut requests: JoinSet<(Job, Box<dyn Listing>, Result<Page>)> = JoinSet::new();
    let fetch = |job: Job, mut listing: Box<dyn Listing>| async move {
        let page = listing.next_page().await;
        (job, listing, page)
    };
    loop {
        while let Some((job, request)) = plan.next_job(guide) {
            requests.spawn(fetch(job, store.list(request)));
        }
        tokio::select! {
            biased;
            hint = hints.recv(), if plan.expects_hints() => plan.take_hint(hint),
            finished = requests.join_next() => {
                let Some(finished) = finished else { return Ok(true) };
                let (job, listing, page) = finished?;
                match plan.take_page(job, page, guide)? {
                    Step::Done => {}
                    Step::Continue(job) => drop(requests.spawn(fetch(job, listing))),
                    Step::Disordered => return Ok(false),
                }
            }
        }
    }
}
