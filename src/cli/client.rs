//! Implements the Flight SQL client that `lakemend sql`, `lakemend run` and the demo use.

use std::path::PathBuf;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, CancelFlightInfoRequest, FlightDescriptor, FlightInfo, HandshakeRequest};
use base64::Engine;
use futures::{FutureExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::DuplexStream;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Response, Status};

use super::{Exit, Failure};
use crate::error::with_causes;
use crate::progress::ProgressReport;
use crate::server::read_pem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default, clap::Args)]
pub struct Target {
    /// The gateway, as grpc://HOST:PORT or grpc+tls://HOST:PORT
    #[arg(long, env = "LAKEMEND_URL", default_value = "grpc://127.0.0.1:50051")]
    pub url: String,
    /// Log in with the password in `LAKEMEND_PASSWORD`. Without it, `LAKEMEND_TOKEN` is sent if it is set
    #[arg(long, env = "LAKEMEND_USER")]
    pub user: Option<String>,
    /// Trust this CA, and not the system's
    #[arg(long, env = "LAKEMEND_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// A client certificate, for mutual TLS
    #[arg(long, env = "LAKEMEND_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, env = "LAKEMEND_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Client {
    flight: FlightServiceClient<Channel>,
    url: String,
    headers: MetadataMap,
}

impl Target {
    fn endpoint(&self) -> Result<Endpoint, Failure> {
        let (scheme, address) = self.url.split_once("://").unwrap_or(("grpc", &self.url));
        let bad_url = || Failure::usage("--url must be grpc://HOST:PORT or grpc+tls://HOST:PORT");
        let secure = match scheme.to_ascii_lowercase().as_str() {
            "grpc+tls" | "https" => true,
            "grpc" | "grpc+tcp" | "http" if self.tls_ca.is_some() => {
                return Err(Failure::usage("--tls-ca needs a grpc+tls:// --url"));
            }
            "grpc" | "grpc+tcp" | "http" => false,
            _ => return Err(bad_url()),
        };
        let endpoint = Endpoint::from_shared(format!("{}://{address}", if secure { "https" } else { "http" }))
            .map_err(|_| bad_url())?;
        if address.contains('@') {
            return Err(Failure::usage("--url takes no credentials. Use --user with LAKEMEND_PASSWORD."));
        }
        if !secure {
            return Ok(endpoint);
        }
        let read = |path: &PathBuf| read_pem(path).map_err(Failure::usage);
        let mut tls = match &self.tls_ca {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        endpoint
            .tls_config(tls)
            .map_err(|error| Failure::usage(format!("the TLS files cannot be used: {}", with_causes(&error))))
    }
}

fn unreachable(url: &str, cause: &str) -> Failure {
    let message = format!(
        "cannot reach {url}: {cause}. Check that `lakemend serve` is running there, and --url and the TLS flags."
    );
    Failure { exit: Exit::Unreachable, ..Failure::failed(message) }
}

impl Client {
    pub async fn connect(
        target: &Target,
        timeout: Option<Duration>,
        password: Option<&str>,
        token: Option<&str>,
    ) -> Result<Self, Failure> {
        let endpoint = target.endpoint()?.http2_keep_alive_interval(Duration::from_secs(30));
        let connect_timeout = timeout.map_or(CONNECT_TIMEOUT, |timeout| timeout.min(CONNECT_TIMEOUT));
        let credentials = match (&target.user, password, token) {
            (Some(user), Some(password), _) => {
                Some(format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            (_, _, Some(token)) => Some(format!("Bearer {}", token.trim())),
            (Some(_), None, None) => return Err(Failure::usage("--user needs a password in LAKEMEND_PASSWORD")),
            (None, ..) => None,
        };
        let connect = async {
            let channel = endpoint.connect().await.map_err(|error| unreachable(&target.url, &with_causes(&error)))?;
            Self::greet(channel, &target.url, credentials).await
        };
        tokio::time::timeout(connect_timeout, connect)
            .await
            .map_err(|_| unreachable(&target.url, "it gave no answer in time"))?
    }

    /// Connects to the server in this process.
    pub async fn over(connection: DuplexStream, url: &str) -> Result<Self, Failure> {
        let mut unused = Some(TokioIo::new(connection));
        let connect = move |_| {
            std::future::ready(unused.take().ok_or_else(|| std::io::Error::other("the connection has closed")))
        };
        let channel = Endpoint::from_static("http://lakemend").connect_with_connector(tower::service_fn(connect)).await;
        Self::greet(channel.map_err(|error| unreachable(url, &with_causes(&error)))?, url, None).await
    }

    async fn greet(channel: Channel, url: &str, credentials: Option<String>) -> Result<Self, Failure> {
        let flight = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let mut client = Self { flight, url: url.to_owned(), headers: MetadataMap::new() };
        if let Some(credentials) = credentials {
            let header = credentials.parse().map_err(|_| Failure::usage("LAKEMEND_TOKEN is not a token"))?;
            client.headers.insert("authorization", header);
        }
        let request = client.request(stream::iter([HandshakeRequest::default()]));
        let reply = client.flight.handshake(request).await;
        client.accept(reply)?;
        // `USE` and `SET` need a session cookie, and the reply to any call after the handshake carries one.
        let request = client.request(arrow_flight::Empty {});
        let reply = client.flight.list_actions(request).await;
        client.accept(reply)?;
        Ok(client)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), tonic::Extensions::new(), message)
    }

    /// Unwraps a reply, and keeps its token and its cookie for later calls.
    fn accept<T>(&mut self, reply: Result<Response<T>, Status>) -> Result<T, Failure> {
        let (headers, message, _) = reply.map_err(|status| self.failure(&status))?.into_parts();
        if let Some(token) = headers.get("authorization") {
            self.headers.insert("authorization", token.clone());
        }
        let cookie = headers
            .get("set-cookie")
            .and_then(|cookie| MetadataValue::try_from(cookie.to_str().ok()?.split(';').next()?).ok());
        if let Some(cookie) = cookie {
            self.headers.insert("cookie", cookie);
        }
        Ok(message)
    }

    /// Tells a transport failure, which has a source error, from a status that the server sent, which has none.
    fn failure(&self, status: &Status) -> Failure {
        match std::error::Error::source(status) {
            Some(cause) => unreachable(&self.url, &with_causes(cause)),
            None => Failure::failed(status.message()),
        }
    }

    pub fn stream_failure(&self, error: FlightError) -> Failure {
        match error {
            FlightError::Tonic(status) => self.failure(&status),
            other => Failure::failed(other),
        }
    }

    /// Runs a statement to its end. If `cancel` completes first, the server is asked to stop the statement, and its
    /// error then says how far the statement got.
    pub async fn run(
        &mut self,
        statement: &str,
        cancel: impl Future<Output = ()>,
        mut show: impl FnMut(&ProgressReport),
    ) -> Result<FlightInfo, Failure> {
        let command = CommandStatementQuery { query: statement.to_owned(), transaction_id: None };
        let mut descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
        let mut cancel = std::pin::pin!(cancel.fuse());
        // Poll `cancel` once now, so that it catches a signal that arrives during the first call.
        let mut wanted = (&mut cancel).now_or_never().is_some();
        loop {
            let request = self.request(descriptor);
            let reply = self.flight.poll_flight_info(request).await;
            let poll = self.accept(reply)?;
            let info = poll.info.unwrap_or_default();
            show(&serde_json::from_slice(&info.app_metadata).unwrap_or_default());
            let Some(next) = poll.flight_descriptor else { return Ok(info) };
            descriptor = next;
            if std::mem::take(&mut wanted) || (&mut cancel).now_or_never().is_some() {
                let request =
                    self.request(Action::new("CancelFlightInfo", CancelFlightInfoRequest::new(info).encode_to_vec()));
                let reply = self.flight.do_action(request).await;
                self.accept(reply)?;
            }
        }
    }

    pub async fn fetch(&mut self, info: &FlightInfo) -> Result<FlightRecordBatchStream, Failure> {
        let request =
            self.request(info.endpoint.first().and_then(|endpoint| endpoint.ticket.clone()).unwrap_or_default());
        let reply = self.flight.do_get(request).await;
        Ok(FlightRecordBatchStream::new_from_flight_data(self.accept(reply)?.map_err(FlightError::from)))
    }

    pub async fn close(mut self) {
        let request = self.request(Action::new("CloseSession", ""));
        let _ = tokio::time::timeout(Duration::from_secs(1), self.flight.do_action(request)).await;
    }
}
