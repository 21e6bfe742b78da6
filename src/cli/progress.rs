//! Shows how far a statement has got, and what it did.

use indicatif::{ProgressBar, ProgressStyle};

use crate::progress::{Phase, Preview, ProgressReport};
use crate::text::{counted, tally};

pub fn show_progress(bar: &ProgressBar, progress: &ProgressReport) {
    let template = if progress.planned == 0 { "{spinner} {msg}" } else { "{spinner} {bar:20} {msg}" };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.set_length(progress.planned as u64);
    bar.set_position(progress.done() as u64);
    let ProgressReport { phase, directories, added, dropped, .. } = progress;
    let phase = format!("{phase:?}").to_lowercase();
    bar.set_message(if progress.run_id.is_none() {
        phase
    } else if progress.phase == Phase::Rewriting {
        format!("{phase}: {added} of {} files written", progress.planned)
    } else if progress.preview.is_some() {
        format!("dry run: {directories} directories seen")
    } else {
        format!("{phase}: {directories} directories seen, {added} added, {dropped} dropped")
    });
    bar.tick();
}

/// Summarizes what a run did, or what a dry run would do.
pub fn summary(progress: &ProgressReport) -> String {
    let ProgressReport { directories, added, dropped, moved, skipped, .. } = *progress;
    let counts_files = progress.counts_files || progress.phase == Phase::Rewriting;
    let changes = match progress.preview {
        None if counts_files => format!("{} added, {dropped} removed", counted(added, "file", "files")),
        None => tally(added, dropped, moved),
        Some(Preview { would_add, would_drop, would_move, would_fail }) => {
            let header = if would_fail { "dry run (a real run would fail)" } else { "dry run" };
            let moves = if would_move == 0 { String::new() } else { format!(", {would_move} to move") };
            if counts_files {
                format!("{header}: {} to add, {would_drop} to remove", counted(would_add, "file", "files"))
            } else {
                format!("{header}: {would_add} to add, {would_drop} to drop{moves}")
            }
        }
    };
    if counts_files {
        return changes;
    }
    format!("{changes}, {skipped} skipped; {}", counted(directories, "directory seen", "directories seen"))
}
