//! Turns paths that probably exist, such as a catalog's partitions, into points at which to split a wide directory.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// A little less than a page, so that one request covers the range between two hints even if it has grown.
const ENTRIES_BETWEEN_HINTS: usize = 920;

pub struct HintSource {
    sender: UnboundedSender<String>,
    previous: String,
    /// For each level, how many siblings have gone by since the last hint.
    siblings: Vec<usize>,
}

impl HintSource {
    pub fn new(depth: usize) -> (Self, UnboundedReceiver<String>) {
        let (sender, receiver) = unbounded_channel();
        (Self { sender, previous: String::new(), siblings: vec![0; depth] }, receiver)
    }

    /// Paths work best in order, as catalogs give them. In any other order the hints are fewer or less even.
    pub fn see(&mut self, path: &str) {
        let level = path.split('/').zip(self.previous.split('/')).take_while(|(new, old)| new == old).count();
        if let Some((siblings, below)) = self.siblings.get_mut(level..).and_then(<[usize]>::split_first_mut) {
            below.fill(0);
            *siblings += 1;
            if *siblings >= ENTRIES_BETWEEN_HINTS {
                *siblings = 0;
                // The walk may be over.
                let _ = self.sender.send(path.split('/').take(level + 1).collect::<Vec<_>>().join("/"));
            }
        }
        path.clone_into(&mut self.previous);
    }
}
