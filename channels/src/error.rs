//! The error of the library's interface.

use std::fmt;

use crate::api::ApiError;

/// Of many problems, this many are spelt out.
const PROBLEMS_SHOWN: usize = 3;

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

/// Joins the first few problems into one message, and counts the rest.
pub(crate) fn join_briefly(mut problems: Vec<String>) -> String {
    if problems.len() > PROBLEMS_SHOWN {
        let more = problems.len() - PROBLEMS_SHOWN;
        problems.truncate(PROBLEMS_SHOWN);
        problems.push(format!("and {more} more"));
    }
    problems.join("; ")
}
