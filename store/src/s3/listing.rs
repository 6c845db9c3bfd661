//! Listing a prefix, a page at a time.
//!
//! `object_store`'s own listing is not used. It fails as a whole if anyone has stored a key with
//! two slashes in a row, and it takes any XML, such as a proxy's page, for an empty bucket.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Bucket, endpoint::encode, transport::parse_xml};
use crate::{Cause, OnObject};

/// The answer to `ListObjectsV2`. The variant's name is that of the root element.
#[derive(Deserialize)]
enum Document {
    ListBucketResult(Page),
}

/// Up to a thousand objects.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    #[serde(default)]
    is_truncated: bool,
    #[serde(default)]
    next_continuation_token: String,
}

/// One line of a listing.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    #[serde(default)]
    size: u64,
}

pub async fn list(
    bucket: &Bucket,
    directory: &str,
    after: &str,
    found: &mut OnObject<'_>,
) -> Result<()> {
    let prefix = bucket.location.key(&format!("{directory}/"));
    let mut token = String::new();
    loop {
        let mut query = format!("?list-type=2&prefix={}", encode(&prefix));
        if !token.is_empty() {
            query += &format!("&continuation-token={}", encode(&token));
        } else if !after.is_empty() {
            query += &format!("&start-after={}", encode(&format!("{prefix}{after}")));
        }
        let page = bucket.query(&query, parse_page).await?;
        for object in &page.contents {
            if let Some(name) = object.key.strip_prefix(&prefix) {
                found(name, object.size);
            }
        }
        let next = page.next_continuation_token;
        if next.is_empty() || next == token {
            ensure!(
                !page.is_truncated,
                "s3:ListBucket: the listing is cut short, and names no next page"
            );
            return Ok(());
        }
        token = next;
    }
}

fn parse_page(body: &[u8]) -> Result<Page, Cause> {
    match parse_xml(body) {
        Some(Document::ListBucketResult(page)) => Ok(page),
        None => Err(Cause::Other("the answer is not a listing".to_owned())),
    }
}
