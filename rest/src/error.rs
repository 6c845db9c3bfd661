//! Failed requests. Their text holds no request ID and no timing, so that a failure which repeats
//! is not taken for a new one.

use std::{error::Error, fmt, iter, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use http::StatusCode;

/// The codes of transient failures that can come with a status which does not say so.
const TRANSIENT_CODES: [&str; 3] = ["InternalError", "RequestTimeout", "ServiceUnavailable"];
/// The same for throttling. Google sends its two with 403.
const THROTTLING_CODES: [&str; 4] = [
    "ServerBusy",
    "SlowDown",
    "rateLimitExceeded",
    "userRateLimitExceeded",
];

/// A request that failed.
#[derive(Clone, Debug)]
pub struct RequestError {
    /// The permission that it needs, such as `s3:GetObject`.
    pub action: &'static str,
    /// Why it failed.
    pub cause: Cause,
}

/// Why a request failed.
#[derive(Clone, Debug)]
pub enum Cause {
    /// The server answered with an error.
    Refused(Refusal),
    /// The server answered with this transient error when asked for the bucket's region.
    RegionUnknown(StatusCode),
    /// The connection failed.
    Connection(String),
    /// No answer came in this time.
    Timeout(Duration),
    /// The request could not be made, or the answer makes no sense.
    Other(String),
}

/// An error that a server answered with.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The HTTP status.
    pub status: StatusCode,
    /// Such as `NoSuchKey`. A proxy's error page has none.
    pub code: Option<String>,
    /// The server's own explanation.
    pub message: Option<String>,
    /// Where the bucket is, if the server says.
    pub region: Option<String>,
}

impl Refusal {
    /// The refusal that `error` reports, if it reports one.
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        match &error.downcast_ref::<RequestError>()?.cause {
            Cause::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// Whether the same request may succeed a moment later.
    pub fn is_transient(&self) -> bool {
        self.status.is_server_error()
            || self.is_throttling()
            || TRANSIENT_CODES.contains(&self.code())
    }

    /// Whether the server turned the request away as one too many.
    pub fn is_throttling(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS || THROTTLING_CODES.contains(&self.code())
    }

    /// Empty if there is none.
    pub fn code(&self) -> &str {
        self.code.as_deref().unwrap_or_default()
    }

    /// Whether the message holds `words`, which are in lower case.
    pub fn says(&self, words: &str) -> bool {
        let message = self.message.as_deref().unwrap_or_default();
        message.to_lowercase().contains(words)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.code, &self.message) {
            (Some(code), message) => {
                write!(f, "{code}: {}", message.as_deref().unwrap_or_default())
            }
            (None, Some(message)) => write!(f, "{}: {message}", self.status),
            (None, None) => write!(f, "the server answered {}", self.status),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::RegionUnknown(status) => write!(
                f,
                "S3 answers {} when asked for the bucket's region",
                status.as_u16()
            ),
            Self::Timeout(limit) => write!(f, "no answer within {} s", limit.as_secs()),
            Self::Connection(text) | Self::Other(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let action = self.action;
        match &self.cause {
            Cause::Refused(refusal) if refusal.code.as_deref() == Some("AccessDenied") => write!(
                f,
                "AccessDenied: the node's IAM role lacks the permission {action}, or another \
                 policy forbids it ({})",
                refusal.message.as_deref().unwrap_or("no reason is given")
            ),
            Cause::RegionUnknown(_) => self.cause.fmt(f),
            cause => write!(f, "{action}: {cause}"),
        }
    }
}

impl Error for Cause {}

impl Error for RequestError {}

/// Tries `request` up to three times while its failure is transient.
///
/// Stores retry only the steps of an upload by themselves, since their callers' loops back off.
pub async fn retry_transient<T, F>(request: impl FnMut() -> F) -> anyhow::Result<T>
where
    F: Future<Output = anyhow::Result<T>>,
{
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(300))
        .with_max_times(2)
        .with_jitter();
    request.retry(backoff).when(is_transient).await
}

fn is_transient(error: &anyhow::Error) -> bool {
    let Some(error) = error.downcast_ref::<RequestError>() else {
        return false;
    };
    match &error.cause {
        Cause::Refused(refusal) => refusal.is_transient(),
        Cause::RegionUnknown(_) | Cause::Connection(_) => true,
        Cause::Timeout(_) | Cause::Other(_) => false,
    }
}

/// The innermost error, since the outer ones quote URLs and timings.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
