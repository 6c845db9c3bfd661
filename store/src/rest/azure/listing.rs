//! The answer to List Blobs.

use serde::Deserialize;

use crate::rest::Page;

/// The variant's name is that of the root element.
#[derive(Deserialize)]
enum Document {
    #[serde(rename_all = "PascalCase")]
    EnumerationResults {
        blobs: Blobs,
        #[serde(default)]
        next_marker: String,
    },
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    all: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: Properties,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(default, rename = "Content-Length")]
    size: u64,
}

/// `None` if it is something else.
pub fn parse(start: String, body: &[u8]) -> Option<Page> {
    // Azure starts it with a byte order mark.
    let text = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}');
    let Document::EnumerationResults { blobs, next_marker } = quick_xml::de::from_str(text).ok()?;
    let line = |blob: Blob| (blob.name, blob.properties.size);
    Some(Page {
        start,
        objects: blobs.all.into_iter().map(line).collect(),
        cursor: Some(next_marker).filter(|marker| !marker.is_empty()),
    })
}
