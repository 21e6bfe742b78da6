//! The HTTP under a listing: a limit on requests in flight, a time-out, and one page at a time.
//!
//! OpenDAL's lister hides its pages, and the walk must see them to choose its next step. So each listing gets a
//! [`Gate`] that lets one request through and turns the next away; the lister keeps its place across that error.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, Uri};
use opendal::raw::Operation;
use opendal::{Buffer, Error, ErrorKind, HttpBody, HttpTransport};
use opendal_http_transport_reqwest::ReqwestTransport;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::skim::skim;
use super::{Scheme, Storage};
use crate::metrics::{Service, Traffic};

/// An empty page may lead back to its own token, but not for ever.
const MOST_REPEATS: usize = 32;

/// What the listings of one store share.
pub struct Line {
    pub http: ReqwestTransport,
    pub traffic: Arc<Traffic>,
    slots: Arc<Semaphore>,
    window: Window,
    timeout: Duration,
    /// Text near the start of every real listing.
    signature: &'static str,
}

impl Line {
    pub fn new(storage: &Storage, scheme: Scheme, traffic: Arc<Traffic>) -> Arc<Self> {
        Arc::new(Self {
            http: ReqwestTransport::new(storage.client.clone()),
            traffic,
            slots: Arc::clone(&storage.slots),
            window: Window::new(storage.concurrency),
            timeout: storage.timeout,
            signature: match scheme {
                Scheme::S3 | Scheme::Oss => "<ListBucketResult",
                Scheme::AzureBlob => "<EnumerationResults",
                Scheme::Gcs | Scheme::AzureDataLake | Scheme::File => "{",
            },
        })
    }

    /// `None` on a time-out.
    async fn exchange(&self, request: Request<Buffer>) -> Option<opendal::Result<Response<Buffer>>> {
        let place = self.window.enter().await;
        let _slot = self.slots.acquire().await;
        self.traffic.count_request(Service::Storage);
        let exchange = async {
            let (head, mut body) = self.http.fetch(request).await?.into_parts();
            Ok(Response::from_parts(head, body.to_buffer().await?))
        };
        let started = std::time::Instant::now();
        // The client's own time-out, of the same length, may come first.
        let outcome = tokio::time::timeout(self.timeout, exchange)
            .await
            .ok()
            .filter(|outcome| outcome.is_ok() || started.elapsed() < self.timeout)?;
        if let Ok(response) = &outcome {
            place.report(matches!(response.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS));
        }
        Some(outcome)
    }
}

#[derive(Default)]
pub struct GateState {
    pub open: bool,
    /// If set, the keys of each reply are put here, and the lister sees none.
    pub skimmed: Option<Vec<String>>,
    /// The lister asked for another page.
    pub turned_away: bool,
    pub timed_out: bool,
    pub last_request: Option<Uri>,
    /// How often each request has given a page.
    pub answered: HashMap<Uri, usize>,
}

#[derive(Clone)]
pub struct Gate {
    pub line: Arc<Line>,
    pub state: Arc<Mutex<GateState>>,
}

impl HttpTransport for Gate {
    async fn fetch(&self, request: Request<Buffer>) -> opendal::Result<Response<HttpBody>> {
        if request.extensions().get::<Operation>() != Some(&Operation::List) {
            return self.line.http.fetch(request).await;
        }
        {
            let mut state = self.state.lock();
            if !std::mem::take(&mut state.open) {
                state.turned_away = true;
                return Err(Error::new(ErrorKind::Unexpected, "the page has ended"));
            }
            if state.answered.get(request.uri()).is_some_and(|times| *times >= MOST_REPEATS) {
                return Err(Error::new(ErrorKind::Unexpected, "the store repeats a page, so its listing never ends"));
            }
            state.last_request = Some(request.uri().clone());
        }
        let Some(response) = self.line.exchange(request).await else {
            self.state.lock().timed_out = true;
            let message = format!("the store gave no answer in {:?} (limits.request_timeout)", self.line.timeout);
            return Err(Error::new(ErrorKind::Unexpected, message).set_temporary());
        };
        let (head, mut body) = response?.into_parts();
        // OpenDAL reads any well-formed reply as a listing with no entries, and that would mean "gone".
        let start = body.slice(..body.len().min(512)).to_bytes();
        if head.status == StatusCode::OK && !String::from_utf8_lossy(&start).contains(self.line.signature) {
            let message = "the reply is not a listing; check the endpoint, and any proxy before it";
            return Err(Error::new(ErrorKind::Unexpected, message).set_temporary());
        }
        if head.status == StatusCode::OK && self.state.lock().skimmed.is_some() {
            let mut keys = Vec::new();
            if let Some(skimmed) = skim(&body.to_bytes()) {
                (keys, body) = (skimmed.keys, skimmed.rest.into());
            }
            self.state.lock().skimmed = Some(keys);
        }
        Ok(Response::from_parts(head, HttpBody::new(futures::stream::iter([Ok(body)]), None)))
    }
}

/// How many requests a store takes at once: halved when it throttles, and raised as it answers.
struct Window {
    state: Mutex<WindowState>,
    vacancy: Notify,
    widest: usize,
}

struct WindowState {
    /// In quarters of a request, so that four answers widen the window by one.
    quarters: usize,
    in_flight: usize,
    cuts: u64,
}

struct Place<'a> {
    window: &'a Window,
    cuts_at_entry: u64,
}

impl Window {
    fn new(widest: usize) -> Self {
        Self {
            state: Mutex::new(WindowState { quarters: widest * 4, in_flight: 0, cuts: 0 }),
            vacancy: Notify::new(),
            widest,
        }
    }

    async fn enter(&self) -> Place<'_> {
        loop {
            let mut vacancy = std::pin::pin!(self.vacancy.notified());
            vacancy.as_mut().enable();
            if let Some(place) = self.try_enter() {
                return place;
            }
            vacancy.await;
        }
    }

    fn try_enter(&self) -> Option<Place<'_>> {
        let mut state = self.state.lock();
        (state.in_flight < state.quarters / 4).then(|| {
            state.in_flight += 1;
            Place { window: self, cuts_at_entry: state.cuts }
        })
    }
}

impl Place<'_> {
    fn report(&self, throttled: bool) {
        let mut state = self.window.state.lock();
        if !throttled {
            state.quarters = (state.quarters + 1).min(self.window.widest * 4);
        } else if state.cuts == self.cuts_at_entry {
            // Requests that were already on their way tell of the same overload.
            state.cuts += 1;
            state.quarters = (state.quarters / 2).max(4);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.window.state.lock().in_flight -= 1;
        self.window.vacancy.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn width(window: &Window) -> usize {
        std::iter::from_fn(|| window.try_enter()).collect::<Vec<_>>().len()
    }

    #[test]
    fn a_burst_of_refusals_halves_the_window_once_and_answers_restore_it() {
        let window = Window::new(64);
        let burst: Vec<_> = std::iter::from_fn(|| window.try_enter()).collect();
        burst.into_iter().for_each(|place| place.report(true));
        assert_eq!(width(&window), 32);
        (0..200).for_each(|_| window.try_enter().unwrap().report(false));
        assert_eq!(width(&window), 64);
    }
}
