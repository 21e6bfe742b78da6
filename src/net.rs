//! What all outgoing HTTP shares: one client, and one way to back off.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::{Result, err, with_causes};

const RETRIES: usize = 7;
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

/// The waits between the attempts at one request.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        let waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(2))
            .with_max_times(RETRIES);
        Self(waits.with_jitter().build())
    }

    /// Waits for the next attempt. False when none is left.
    pub async fn wait(&mut self, timed_out: bool) -> bool {
        let Some(pause) = self.0.nth(if timed_out { COST_OF_A_TIMEOUT - 1 } else { 0 }) else { return false };
        tokio::time::sleep(pause).await;
        true
    }
}
