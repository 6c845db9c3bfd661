//! The SDK's errors as messages for an operator.

use std::{error::Error, fmt::Debug};

use anyhow::anyhow;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

/// Names the IAM action and the cause, without the request ID that would make each failure look
/// new.
pub fn failure<E, R>(action: &str, error: &SdkError<E, R>) -> anyhow::Error
where
    E: ProvideErrorMetadata + Error + 'static,
    R: Debug,
{
    match error.code() {
        // EC2's message is an encoded blob that differs each time.
        Some(code @ "UnauthorizedOperation") => {
            anyhow!("{code}: the node's IAM role lacks the permission {action}")
        }
        Some(code @ "AccessDenied") => anyhow!(
            "{code}: the node's IAM role lacks the permission {action}, \
             or another policy forbids it ({})",
            error.message().unwrap_or("no reason is given")
        ),
        Some(code) => anyhow!("{action}: {code}: {}", error.message().unwrap_or_default()),
        None => anyhow!("{action}: {}", root_cause(error)),
    }
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
