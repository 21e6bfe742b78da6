//! Guesses where the rest of a wide directory could be split, from one page of its names.
//!
//! The page shows at which position names start to vary, with which characters, and how many names go to each.
//! The guesses count on from its last name like an odometer. Any point is correct; a poor one wastes a request.

use std::collections::BTreeSet;

/// A range costs about one request more than its pages, so each should hold several.
const PAGES_IN_A_RANGE: f64 = 2.5;

/// A position may stop short of the alphabet, as the tens of a month do, so the ones before it get guesses too.
const POINTS_AT_A_POSITION: usize = 2;

/// At most `most` rising points between the last of the sorted `names` and `until`.
#[expect(clippy::cast_precision_loss, reason = "estimates")]
pub fn guess(names: &[String], until: Option<&str>, most: usize) -> Vec<String> {
    let Some(last) = names.last().filter(|_| most > 0) else { return Vec::new() };
    let last: Vec<char> = last.chars().collect();
    let mut partings: Vec<usize> =
        names.windows(2).map(|pair| pair[0].chars().zip(pair[1].chars()).take_while(|(a, b)| a == b).count()).collect();
    partings.sort_unstable();
    // At the second parting, at least one group of names lies wholly within the page.
    let Some(&varying) = partings.get(1) else { return Vec::new() };
    let groups_in_a_page = partings.iter().take_while(|&&position| position <= varying).count();

    let seen_at = |position: usize| -> BTreeSet<char> {
        names.iter().filter_map(|name| name.chars().nth(position)).filter(|&c| c != '/').collect()
    };
    let mut alphabet = seen_at(varying);
    // The page may have shown only a few characters here, and the whole set at a later position.
    if let Some(fuller) = (varying + 1..=varying + 3)
        .map(seen_at)
        .find(|later| later.len() > alphabet.len() && later.is_superset(&alphabet))
    {
        alphabet = fuller;
    }

    let (mut points, mut pages, mut pages_in_a_step) = (Vec::new(), 0.0, 1.0 / groups_in_a_page as f64);
    // One character that is not in the alphabet is a separator. Two are the end of a fixed word, as is a key's `=`.
    let counts = |at: usize| last.get(at).is_some_and(|c| alphabet.contains(c));
    let is_fixed = |at: usize| last.get(at) == Some(&'=') || (!counts(at) && at > 0 && !counts(at - 1));
    let mut positions = (0..=varying).rev().take_while(|&at| !is_fixed(at)).filter(|&at| counts(at)).peekable();
    while let Some(position) = positions.next() {
        let enough = if positions.peek().is_some() { points.len() + POINTS_AT_A_POSITION } else { most + 1 };
        for &next in alphabet.iter().filter(|&&c| c > last[position]) {
            if pages >= PAGES_IN_A_RANGE && points.len() < enough {
                let point: String = last[..position].iter().chain([&next]).collect();
                if points.len() == most || until.is_some_and(|until| point.as_str() >= until) {
                    return points;
                }
                points.push(point);
                pages = 0.0;
            }
            pages += pages_in_a_step;
        }
        pages_in_a_step *= alphabet.len() as f64;
    }
    points
}
