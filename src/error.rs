//! The one error type: callers branch on its kind, people read its message.

use std::fmt::Display;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use paimon::api::RestError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    NotFound,
    AlreadyExists,
    Unsupported,
    /// The request is well formed, but the state of the table or the server forbids it.
    Refused,
    Denied,
    Unauthenticated,
    Unavailable,
    Exhausted,
    Cancelled,
    TimedOut,
    Internal,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

/// An [`Error`] of the given kind, with a formatted message.
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::err!($($error)+))
    };
}

pub(crate) use {bail, err};

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Puts what was being done in front of the cause.
    pub fn context(self, doing: impl Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }

    /// Adds a sentence.
    pub fn then(self, sentence: impl Display) -> Self {
        Self::new(self.kind, format!("{}. {sentence}", self.message.trim_end_matches('.')))
    }

    pub fn io(doing: impl Display, error: &std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::PermissionDenied => Kind::Denied,
            std::io::ErrorKind::StorageFull => Kind::Exhausted,
            _ => Kind::Unavailable,
        };
        Self::new(kind, format!("{doing}: {error}"))
    }

    fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let cause = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        err!(Internal, "the statement hit a bug in lakemend and was stopped: {}", cause.unwrap_or("no message"))
    }
}

/// Turns a panic in `work` into its error.
pub async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(Box::pin(work))).await {
        Ok(outcome) => outcome,
        Err(payload) => Err(Error::from_panic(&*payload)),
    }
}

/// The message of an error followed by those of its sources, which is where HTTP clients put the cause.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let first: &(dyn std::error::Error + 'static) = &error;
        for cause in std::iter::successors(Some(first), |cause| cause.source()) {
            if let Some(ours) = cause.downcast_ref::<Self>() {
                return ours.clone();
            }
            if let Some(paimon) = cause.downcast_ref::<paimon::Error>() {
                return paimon.into();
            }
        }
        let root = error.find_root();
        let kind = match root {
            DataFusionError::NotImplemented(_) => Kind::Unsupported,
            DataFusionError::ResourcesExhausted(_) => {
                return err!(Exhausted, "the query needs more than limits.query_memory_bytes: {}", root.message());
            }
            DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => Kind::Internal,
            DataFusionError::IoError(_) => Kind::Unavailable,
            _ => Kind::Invalid,
        };
        Self::new(kind, root.message())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<&paimon::Error> for Error {
    fn from(error: &paimon::Error) -> Self {
        use paimon::Error as Paimon;
        let kind = match error {
            Paimon::DatabaseNotExist { .. } | Paimon::TableNotExist { .. } => Kind::NotFound,
            Paimon::DatabaseAlreadyExist { .. } | Paimon::TableAlreadyExist { .. } => Kind::AlreadyExists,
            Paimon::ConfigInvalid { message }
            | Paimon::IdentifierInvalid { message }
            | Paimon::DataTypeInvalid { message } => return Self::new(Kind::Invalid, message),
            Paimon::Unsupported { message } | Paimon::IoUnsupported { message } => {
                return Self::new(Kind::Unsupported, message);
            }
            Paimon::ResourceExhausted { .. } => Kind::Exhausted,
            Paimon::RestApi { source: RestError::Forbidden { .. } | RestError::NotAuthorized { .. } } => Kind::Denied,
            Paimon::IoUnexpected { message, source } => return Self::from(&**source).context(message),
            Paimon::RestApi { .. } => Kind::Unavailable,
            _ => Kind::Refused,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<paimon::Error> for Error {
    fn from(error: paimon::Error) -> Self {
        (&error).into()
    }
}

impl From<&opendal::Error> for Error {
    /// Leaves out OpenDAL's context: it holds whole URLs, which may carry a signature.
    fn from(error: &opendal::Error) -> Self {
        let kind = match error.kind() {
            opendal::ErrorKind::PermissionDenied => Kind::Denied,
            opendal::ErrorKind::ConfigInvalid | opendal::ErrorKind::NotFound => Kind::Refused,
            _ => Kind::Unavailable,
        };
        let first: &(dyn std::error::Error + 'static) = error;
        let deepest = std::iter::successors(first.source(), |cause| cause.source()).last();
        let cause = deepest.map(|cause| format!(" ({cause})")).unwrap_or_default();
        Self::new(kind, format!("{}: {}{cause}", error.kind(), error.message()))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        err!(Internal, "a database in the data directory failed: {error}")
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        match error.try_into_panic() {
            Ok(payload) => Self::from_panic(&*payload),
            Err(_) => err!(Unavailable, "the server is shutting down"),
        }
    }
}
