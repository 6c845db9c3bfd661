//! Reading the reason out of an error's body, in each cloud's shape.

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::Refusal;

const MAX_CHARACTERS: usize = 400;

/// Where Google, Azure and Hetzner, DigitalOcean, and Azure's logins put their codes.
const CODES: [&str; 4] = ["/error/errors/0/reason", "/error/code", "/id", "/error"];

/// `secret` is cut out, in case the server quotes the request.
pub fn refusal(status: StatusCode, headers: &HeaderMap, body: &[u8], secret: &str) -> Refusal {
    let document: Value = serde_json::from_slice(body).unwrap_or_default();
    let in_body = CODES.iter().find_map(|at| document.pointer(at)?.as_str());
    // Azure's blobs explain themselves in XML, and repeat the code in a header.
    let in_header = || headers.get("x-ms-error-code")?.to_str().ok();
    Refusal {
        status,
        code: in_body.or_else(in_header).map(|it| for_log(it, secret)),
        message: message(&document)
            .or_else(|| xml_message(body))
            .map(|it| for_log(it, secret)),
        region: None,
    }
}

/// OpenStack's outer key varies with the error.
fn message(document: &Value) -> Option<&str> {
    let outer = document.as_object()?;
    let nested = outer.values().find_map(|inner| inner.get("message"));
    let found = nested.or(outer.get("message"));
    found.or(outer.get("error_description"))?.as_str()
}

fn xml_message(body: &[u8]) -> Option<&str> {
    let (_, rest) = str::from_utf8(body).ok()?.split_once("<Message>")?;
    Some(rest.split_once("</Message>")?.0)
}

/// Later lines hold request IDs and times.
fn for_log(text: &str, secret: &str) -> String {
    let mut line = text.lines().next().unwrap_or_default().to_owned();
    if !secret.is_empty() {
        line = line.replace(secret, "[token]");
    }
    let printable = line.chars().filter(|character| !character.is_control());
    printable.take(MAX_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_clouds_error_gives_its_code_and_message() {
        for (body, expected) in [
            (
                r#"{"error":{"code":403,"message":"No.","errors":[{"reason":"forbidden"}]}}"#,
                "forbidden: No.",
            ),
            (
                r#"{"error":{"code":"locked","message":"No."}}"#,
                "locked: No.",
            ),
            (
                r#"{"id":"forbidden","message":"No.\nID 7"}"#,
                "forbidden: No.",
            ),
            (
                r#"{"badRequest":{"code":400,"message":"Not s3cret."}}"#,
                "403 Forbidden: Not [token].",
            ),
            (
                r#"{"error":"invalid","error_description":"No."}"#,
                "invalid: No.",
            ),
            ("<html>", "the server answered 403 Forbidden"),
        ] {
            let headers = HeaderMap::new();
            let found = refusal(StatusCode::FORBIDDEN, &headers, body.as_bytes(), "s3cret");
            assert_eq!(found.to_string(), expected);
        }
    }
}
