//! The error of the library's interface.

use std::fmt;

use crate::api::ApiError;

/// A failure, in words that hold no secret.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    unavailable: bool,
}

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self {
            message,
            unavailable: false,
        }
    }

    pub(crate) fn of(error: ApiError) -> Self {
        Self {
            message: error.to_string(),
            unavailable: matches!(error.code(), 0 | 500..),
        }
    }

    /// Whether the API server is away or still starting, rather than refusing.
    pub fn is_unavailable(&self) -> bool {
        self.unavailable
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
