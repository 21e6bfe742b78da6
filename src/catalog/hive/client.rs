//! Makes calls to a Hive Metastore, with pooled connections, retries, and fail-over among its addresses.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType, TOutputProtocol,
};
use tokio::sync::{Semaphore, oneshot};

use super::thrift::{Struct, Value};
use crate::error::{Error, Kind, Result, RetryStatus, bail, err};
use crate::metrics::{Backend, RequestCounters};
use crate::query_threads::is_query_thread;
use crate::retry::{Reply, RetryPolicy};

const DEFAULT_PORT: u16 = 9083;
/// A connection that has been idle this long is not reused, as load balancers silently drop one, some after a minute.
const IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 16;
const MAX_CALLS: usize = 96;
/// The metastore visits the store for each partition that it changes, so a write gets this many times
/// `limits.request_timeout`. By default that makes the 600 seconds of Hive's own client.
const WRITE_TIMEOUT_FACTOR: u32 = 20;
/// The field of a result that holds what the call returns. The others hold its exceptions.
pub const RETURNED: i16 = 0;
pub const UNSUPPORTED_TRANSPORTS: &str = "lakemend speaks plain Thrift only: a metastore that asks for \
                                          Kerberos or other SASL, TLS, HTTP or framing is not supported.";

/// A Thrift method of the metastore. It must be safe to call twice.
pub struct Method {
    pub name: &'static str,
    /// Whether the method's result must hold a value.
    pub returns: bool,
    /// The field of the result that holds a `NoSuchObjectException`, if the method declares one.
    pub not_found: Option<i16>,
    /// The field that holds an `AlreadyExistsException`, if that is an answer and not a lost race.
    pub exists: Option<i16>,
    pub writes: bool,
}

impl Method {
    pub const fn read(name: &'static str, not_found: Option<i16>) -> Self {
        Self { name, returns: true, not_found, exists: None, writes: false }
    }

    /// Makes a method that writes, and returns nothing.
    pub const fn write(name: &'static str, not_found: Option<i16>) -> Self {
        Self { name, returns: false, not_found, exists: None, writes: true }
    }
}

pub struct Client {
    servers: Vec<Arc<Server>>,
    /// The index of the server that gets calls until it fails.
    current: AtomicUsize,
    /// The permits for calls in progress. Queries use the second set, so that they hold up no repair.
    threads: [Arc<Semaphore>; 2],
}

struct Server {
    /// The address in the form `host:port`.
    address: String,
    timeout: Duration,
    idle: Mutex<Vec<(TcpStream, Instant)>>,
}

fn address_of(uri: &str) -> Option<String> {
    let url = url::Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift")?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let host = url.host_str().filter(|host| is_bare && !host.is_empty() && matches!(url.path(), "" | "/"))?;
    Some(format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)))
}

impl Client {
    pub fn new(uris: &str, timeout: Duration) -> Result<Self> {
        let server = |uri| Some(Arc::new(Server { address: address_of(uri)?, timeout, idle: Mutex::default() }));
        let servers: Option<Vec<_>> = uris.split(',').filter(|uri| !uri.trim().is_empty()).map(server).collect();
        let Some(servers) = servers.filter(|servers| !servers.is_empty()) else {
            bail!(Invalid, "the option uri must be thrift://HOST:PORT, or several such addresses between commas");
        };
        let threads = std::array::from_fn(|_| Arc::new(Semaphore::new(MAX_CALLS)));
        Ok(Self { servers, current: AtomicUsize::new(0), threads })
    }

    pub async fn call(
        &self,
        method: &'static Method,
        arguments: Struct,
        counters: &RequestCounters,
    ) -> Result<Reply<Struct>> {
        let request =
            Arc::new(request(method, &arguments).map_err(|error| err!(Internal, "cannot encode a call: {error}"))?);
        let first = self.current.load(Ordering::Relaxed);
        let attempt = |attempt: usize| {
            counters.count_attempt(Backend::Catalog, attempt);
            let at = (first + attempt) % self.servers.len();
            let (server, request) = (Arc::clone(&self.servers[at]), Arc::clone(&request));
            async move {
                let sent = self.on_own_thread(move || server.attempt(method, &request)).await;
                let sent = sent.map_err(|error| error.with_retry(RetryStatus::Permanent))?;
                let result = sent.map_err(|error| unless_still_running(method, error))?;
                self.current.store(at, Ordering::Relaxed);
                Ok(result)
            }
        };
        RetryPolicy { servers: self.servers.len(), ..RetryPolicy::default() }.run(attempt).await
    }

    /// A call blocks until the metastore answers, so it must not take a thread from a pool that other work needs.
    async fn on_own_thread<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let permit = Arc::clone(&self.threads[usize::from(is_query_thread())]).acquire_owned().await;
        let (sender, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name("hive".to_owned()).spawn(move || {
            let _permit = permit;
            drop(sender.send(call()));
        });
        thread.map_err(|error| Error::io("cannot start a thread for a call to the metastore", &error))?;
        outcome.await.map_err(|_| err!(Internal, "a call to the metastore ended without an outcome"))
    }
}

/// Stops a write that timed out from being retried, because a second copy would only queue behind the first on the
/// locks of the metastore's database.
fn unless_still_running(method: &Method, error: Error) -> Error {
    if !(method.writes && error.retry == RetryStatus::TimedOut && error.may_have_applied) {
        return error;
    }
    error.with_retry(RetryStatus::Permanent).then(format!(
        "A write gets {WRITE_TIMEOUT_FACTOR} times that limit. This one may still be running, so it was not sent again."
    ))
}

/// The metastore refused a call for asking about more partitions than `metastore.limit.partition.request` allows.
#[derive(Debug, thiserror::Error)]
#[error("the metastore allows {0} partitions in one request")]
pub struct RequestLimit(pub usize);

/// The metastore answered a call with an exception, so it is up.
#[derive(Debug, thiserror::Error)]
#[error("the metastore threw an exception")]
pub struct Exception;

impl RequestLimit {
    fn parse(refusal: &str) -> Option<Self> {
        refusal.rsplit_once("exceeds limit (=")?.1.split_once(')')?.0.parse().ok().map(Self)
    }
}

fn request(method: &Method, arguments: &Struct) -> thrift::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut output = TBinaryOutputProtocol::new(&mut bytes, true);
    // The sequence number is always 0, as a connection carries one call at a time and is closed after any failure.
    output.write_message_begin(&TMessageIdentifier::new(method.name, TMessageType::Call, 0))?;
    arguments.write(&mut output)?;
    output.write_message_end()?;
    Ok(bytes)
}

/// Returns whether a pooled connection is still open. A write on one that the server has closed would look like a write
/// whose reply was lost.
fn is_open(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).is_ok()
        && stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        && stream.set_nonblocking(false).is_ok()
}

impl Server {
    fn connect(&self) -> std::io::Result<TcpStream> {
        let mut idle = std::iter::from_fn(|| self.idle.lock().pop());
        if let Some((stream, _)) = idle.find(|(stream, since)| since.elapsed() < IDLE_TIME && is_open(stream)) {
            return Ok(stream);
        }
        let mut connected = Err(std::io::Error::other("its name has no address"));
        for address in self.address.to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let stream = connected?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(self.timeout))?;
        Ok(stream)
    }

    fn attempt(&self, method: &Method, request: &[u8]) -> Result<Struct> {
        let mut stream = self.connect().map_err(|error| self.connection_error(&error, false))?;
        let timeout = if method.writes { self.timeout * WRITE_TIMEOUT_FACTOR } else { self.timeout };
        stream.set_read_timeout(Some(timeout)).map_err(|error| self.connection_error(&error, false))?;
        stream.write_all(request).map_err(|error| self.connection_error(&error, true))?;
        let mut reader = BufReader::with_capacity(1 << 16, &stream);
        match reader.fill_buf().map_err(|error| self.connection_error(&error, true))?.first() {
            None => return Err(self.connection_error(&ErrorKind::UnexpectedEof.into(), true)),
            // A reply in the binary protocol starts with `0x80`, the high byte of the protocol's version.
            Some(0x80) => {}
            Some(_) => return Err(self.protocol_error()),
        }
        let mut input = TBinaryInputProtocol::new(reader, true);
        let read = input.read_message_begin().and_then(|message| Ok((message, Struct::read(&mut input)?)));
        let (message, result) = read.map_err(|error| match error {
            thrift::Error::Transport(cause) => self.connection_error(&std::io::Error::other(cause.message), true),
            _ => self.protocol_error(),
        })?;
        if message.message_type == TMessageType::Exception {
            let error = self.refusal(method, Kind::Unavailable, &result.text(1));
            return Err(error.then("Its log has more; lakemend needs Hive 2.3 or newer."));
        }
        let thrown = result.0.iter().find(|(field, _)| **field != RETURNED);
        if message.name != method.name || (method.returns && result.0.is_empty()) {
            return Err(self.protocol_error());
        }
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((stream, Instant::now()));
        }
        match thrown {
            None => Ok(result),
            Some((field, exception)) => {
                let said = if let Value::Struct(exception) = exception { exception.text(1) } else { String::new() };
                let kind = match Some(*field) {
                    field if field == method.not_found => Kind::NotFound,
                    field if field == method.exists => Kind::AlreadyExists,
                    _ => Kind::Refused,
                };
                Err(self.refusal(method, kind, &said))
            }
        }
    }

    fn connection_error(&self, cause: &std::io::Error, may_have_applied: bool) -> Error {
        let timed_out = matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock);
        let address = &self.address;
        let error = if timed_out {
            err!(
                Unavailable,
                "the metastore at {address} did not answer within limits.request_timeout. Check that it is up, or raise that limit."
            )
        } else if may_have_applied {
            err!(
                Unavailable,
                "the metastore at {address} closed the connection ({cause}). Check its log. {UNSUPPORTED_TRANSPORTS}"
            )
        } else {
            err!(
                Unavailable,
                "cannot reach the metastore at {address}: {cause}. Check that it is up, and the option uri."
            )
        };
        let retry = if timed_out { RetryStatus::TimedOut } else { RetryStatus::Transient };
        error.with_retry(retry).with_may_have_applied(may_have_applied)
    }

    fn protocol_error(&self) -> Error {
        let error = err!(
            Unavailable,
            "the answer of {} is not a plain Hive Metastore's. Check the option uri. {UNSUPPORTED_TRANSPORTS}",
            self.address
        );
        error.with_retry(RetryStatus::Permanent)
    }

    /// Converts an exception into an error. The metastore uses one exception type for nearly everything, so only the
    /// message tells the cause.
    fn refusal(&self, method: &Method, kind: Kind, said: &str) -> Error {
        let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
        // These words mean that the metastore's database aborted a transaction, after a deadlock, a lost connection or
        // a lost race to add a partition.
        let is_transient = !matches!(kind, Kind::NotFound | Kind::AlreadyExists)
            && says(&["javax.jdo", "datanucleus", "java.sql.", "Insert of object", "already exists"]);
        let kind = match kind {
            Kind::NotFound | Kind::AlreadyExists => kind,
            _ if says(&["AccessControlException", "Permission denied"]) => Kind::Denied,
            _ if is_transient => Kind::Unavailable,
            _ => kind,
        };
        // Only the first line is kept, because a stack trace may follow.
        let said: String = said.lines().next().unwrap_or_default().chars().take(400).collect();
        let error = Error::new(kind, format!("the metastore at {} refused {}: {said}", self.address, method.name));
        let retry = if is_transient { RetryStatus::Transient } else { RetryStatus::Permanent };
        let error = error.with_retry(retry).with_may_have_applied(false);
        match RequestLimit::parse(&said) {
            Some(limit) => error.with_source(limit),
            None => error.with_source(Exception),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_bare_thrift_uri() {
        let good = [" thrift://a:1/", "THRIFT://hive_meta", "thrift://[::1]:2"].map(|uri| address_of(uri).unwrap());
        assert_eq!(good, ["a:1", "hive_meta:9083", "[::1]:2"]);
        for uri in ["a:1", "http://a:1", "thrift://", "thrift://u:secret@a:1", "thrift://a:1/x", "thrift://a:99999"] {
            assert_eq!(address_of(uri), None, "{uri}");
        }
    }
}
