//! Makes signed, retried calls to Glue's JSON API. lakemend needs only a few actions, which do not justify the build
//! time of the AWS SDK.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::error::{Error, Kind, Result, RetryStatus, bail, err};
use crate::metrics::{Backend, RequestCounters};
use crate::model::Options;
use crate::net::transport_error;
use crate::query_threads::on_server;
use crate::retry::{Reply, RetryPolicy};
use crate::storage::aws::{self, Credentials, Identity, Keys};

pub const GLUE_OPTIONS: [&str; 6] =
    ["glue.region", "glue.endpoint", "glue.catalog-id", "glue.access-key", "glue.secret-key", "glue.session.token"];
const SESSION_TOKEN_HEADER: &str = "x-amz-security-token";

pub struct Client {
    http: reqwest::Client,
    endpoint: url::Url,
    pub region: String,
    catalog_id: Option<String>,
    credentials: Credentials,
}

/// Converts one of Glue's error codes, which are the same for a whole call and for one item of a batch.
pub fn error_for_code(code: &str, message: String) -> Error {
    let is_denial = ["AccessDenied", "Signature", "Token", "UnrecognizedClient"].iter().any(|word| code.contains(word));
    match code {
        "Throttling" | "ThrottlingException" | "TooManyRequestsException" | "RequestLimitExceeded" => {
            throttled(message)
        }
        "ConcurrentModificationException" | "ResourceNotReadyException" => {
            Error::new(Kind::Unavailable, message).with_may_have_applied(false)
        }
        "InternalServiceException"
        | "InternalFailure"
        | "FederationSourceRetryableException"
        | "OperationTimeoutException"
        | "RequestTimeout"
        | "RequestTimeoutException"
        | "ServiceUnavailable"
        | "ServiceUnavailableException" => Error::new(Kind::Unavailable, message),
        "EntityNotFoundException" => Error::new(Kind::NotFound, message),
        "AlreadyExistsException" => Error::new(Kind::AlreadyExists, message),
        "InvalidInputException" | "InvalidStateException" | "ValidationException" => Error::new(Kind::Invalid, message),
        _ if is_denial => Error::new(Kind::Denied, message),
        _ => Error::new(Kind::Refused, message),
    }
}

/// Glue refused to update a table, because another client has changed it since it was read.
#[derive(Debug, thiserror::Error)]
#[error("the table has a newer version")]
pub struct VersionConflict;

fn throttled(message: String) -> Error {
    Error::new(Kind::Exhausted, message).with_retry(RetryStatus::Throttled)
}

impl Client {
    pub fn new(http: reqwest::Client, options: &Options) -> Result<Self> {
        let option =
            |key: &str| options.get(key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let region = option("glue.region").or_else(aws::default_region);
        let Some(region) = region.filter(|region| aws::is_region(region)).map(|region| region.to_ascii_lowercase())
        else {
            bail!(Invalid, "Glue needs a region, such as eu-west-1. Set the option glue.region, or AWS_REGION.");
        };
        let endpoint =
            option("glue.endpoint").or_else(|| aws::endpoint_variable(&["AWS_ENDPOINT_URL_GLUE", "AWS_ENDPOINT_URL"]));
        let host = aws::host("glue", &region, aws::uses_fips());
        let endpoint = url::Url::parse(&endpoint.unwrap_or_else(|| format!("https://{host}")));
        let is_plain = |url: &url::Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty();
        let Some(endpoint) = endpoint.ok().filter(is_plain) else {
            bail!(
                Invalid,
                "the option glue.endpoint must be an http:// or https:// address, with no credentials in it"
            );
        };

        let keys = Keys::of("glue", ["glue.access-key", "glue.secret-key", "glue.session.token"].map(option))?;
        let credentials = Credentials::new(Identity { keys, role: None, region: region.clone() });
        Ok(Self { http, endpoint, region, catalog_id: option("glue.catalog-id"), credentials })
    }

    fn shown(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    /// Sends an action, with retries. The action must be safe to send twice.
    pub async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        mut request: Value,
        counters: &RequestCounters,
    ) -> Result<Reply<T>> {
        if let Some(id) = &self.catalog_id {
            request["CatalogId"] = id.as_str().into();
        }
        let request = &Bytes::from(request.to_string());
        let attempt = |attempt| async move {
            let signed =
                self.sign(action, request.clone()).await.map_err(|it| it.with_retry(RetryStatus::Permanent))?;
            counters.count_attempt(Backend::Catalog, attempt);
            self.attempt(action, signed).await
        };
        // After a lost reply, a later refusal does not show that the call had no effect.
        let in_doubt = |error: Error| if error.may_have_applied { error.with_kind(Kind::Unavailable) } else { error };
        let Reply { body, follows_lost_reply } = RetryPolicy::default().run(attempt).await.map_err(in_doubt)?;
        // An action that returns nothing may have no body at all.
        let body = serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
            err!(
                Unavailable,
                "the reply of {} to {action} is not Glue's ({error}). Check the option glue.endpoint.",
                self.shown()
            )
        })?;
        Ok(Reply { body, follows_lost_reply })
    }

    async fn sign(&self, action: &str, body: Bytes) -> Result<reqwest::Request> {
        let unmade = |error: &dyn std::error::Error| err!(Internal, "cannot make a request to Glue: {error}");
        let request = http::Request::post(self.endpoint.as_str())
            .header(CONTENT_TYPE, "application/x-amz-json-1.1")
            .header("x-amz-target", format!("AWSGlue.{action}"))
            // Without this header the signer leaves the body unsigned, which only S3 accepts.
            .header("x-amz-content-sha256", hex::encode(Sha256::digest(&body)))
            .body(body);
        let (mut head, body) = request.map_err(|error| unmade(&error))?.into_parts();
        self.credentials.sign(&mut head, "glue", &self.region).await?;
        http::Request::from_parts(head, body).try_into().map_err(|error: reqwest::Error| unmade(&error))
    }

    async fn attempt(&self, action: &str, request: reqwest::Request) -> Result<Bytes> {
        let token =
            request.headers().get(SESSION_TOKEN_HEADER).and_then(|token| token.to_str().ok()).map(str::to_owned);
        let unreachable = |error| {
            transport_error(error, |limit, cause| {
                let address = self.shown();
                err!(
                    Unavailable,
                    "cannot reach Glue at {address}{limit}: {cause}. Check glue.region and glue.endpoint."
                )
            })
        };
        let response = on_server(self.http.execute(request)).await.map_err(unreachable)?;
        let status = response.status();
        let header = response.headers().get("x-amzn-errortype").and_then(|code| code.to_str().ok()).map(str::to_owned);
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        // The code may have a namespace and a suffix, as in `com.amazonaws.glue#Code:http://more`.
        let code =
            reply["__type"].as_str().or(header.as_deref()).and_then(|code| code.split(':').next()?.rsplit('#').next());
        let said = reply["Message"].as_str().or_else(|| reply["message"].as_str()).unwrap_or("no reason given");
        // The session token is masked, because Glue's answer to a wrong signature repeats the request's headers.
        let said: String =
            token.map_or_else(|| said.to_owned(), |token| said.replace(&token, "***")).chars().take(400).collect();
        let message =
            format!("Glue at {} answered {action} with {}: {said}", self.shown(), code.unwrap_or(status.as_str()));
        if (action, code) == ("UpdateTable", Some("ConcurrentModificationException")) {
            return Err(Error::new(Kind::Refused, message).with_source(VersionConflict));
        }
        let error = match (code.map(|code| error_for_code(code, message.clone())), status.as_u16()) {
            (_, 429) => throttled(message),
            (Some(known), _) if known.is_transient() => known,
            (_, 408 | 500..) => Error::new(Kind::Unavailable, message),
            (Some(known), _) => known,
            (None, 401 | 403) => Error::new(Kind::Denied, message),
            (None, _) => Error::new(Kind::Unavailable, message).with_retry(RetryStatus::Permanent),
        };
        Err(match error.kind {
            Kind::Denied => {
                error.then(format!("Check the gateway's AWS credentials, and their right to glue:{action}."))
            }
            Kind::Exhausted => error.then("Try again later, or lower limits.catalog_requests."),
            Kind::Unavailable => error.then("Check glue.endpoint, or try again when it has recovered."),
            _ => error,
        })
    }
}
