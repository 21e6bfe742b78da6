//! What all outgoing calls share: one HTTP client, one way to back off, and one way to follow pages.

use std::collections::HashSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use futures::stream::{self, BoxStream, StreamExt};

use crate::error::{Error, Result, bail, err, with_causes};

const RETRIES: usize = 7;
/// A rate limit lifts only when callers have held back for a while.
const RETRIES_WHEN_THROTTLED: usize = 16;
/// A request that timed out has already waited long, so it uses up this many retries.
const COST_OF_A_TIMEOUT: usize = 3;

pub fn http_client(timeout: Duration) -> Result<reqwest::Client> {
    let builder = || {
        reqwest::Client::builder()
            .user_agent(concat!("lakemend/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeout)
            .read_timeout(timeout)
            .redirect(reqwest::redirect::Policy::none())
    };
    // A machine with no certificate store can still reach plain HTTP servers.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    client.map_err(|error| err!(Internal, "cannot set up HTTP: {}", with_causes(&error)))
}

/// How one attempt at a request failed.
pub struct Failure {
    pub error: Error,
    /// Another attempt may succeed.
    pub passing: bool,
    pub may_have_applied: bool,
    pub timed_out: bool,
}

/// The waits between the attempts at one request.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        Self::with_retries(RETRIES)
    }

    pub fn for_throttling() -> Self {
        Self::with_retries(RETRIES_WHEN_THROTTLED)
    }

    fn with_retries(retries: usize) -> Self {
        let waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(2))
            .with_max_times(retries);
        Self(waits.with_jitter().build())
    }

    /// Waits for the next attempt. False when none is left.
    pub async fn wait(&mut self, timed_out: bool) -> bool {
        let Some(pause) = self.0.nth(if timed_out { COST_OF_A_TIMEOUT - 1 } else { 0 }) else { return false };
        tokio::time::sleep(pause).await;
        true
    }
}

/// The pages of a catalog's listing. `fetch` takes a page's token, and gives the page with the token of the next.
pub fn paged<'a, T, F>(fetch: impl Fn(Option<String>) -> F + Send + 'a) -> BoxStream<'a, Result<T>>
where
    F: Future<Output = Result<(T, Option<String>)>> + Send + 'a,
    T: Send + 'a,
{
    let follow = move |next: Option<(Option<String>, HashSet<String>)>| {
        let request = next.map(|(token, seen)| (fetch(token), seen));
        async move {
            let Some((request, mut seen)) = request else { return Ok(None) };
            let (page, token) = request.await?;
            let Some(token) = token.filter(|token| !token.is_empty()) else { return Ok(Some((page, None))) };
            if !seen.insert(token.clone()) {
                bail!(Unavailable, "the catalog repeats a page, so its listing never ends");
            }
            Ok(Some((page, Some((Some(token), seen)))))
        }
    };
    stream::try_unfold(Some((None, HashSet::new())), follow).boxed()
}
