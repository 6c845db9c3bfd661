//! Reading a small object whole.

use anyhow::{Context, Result, ensure};

use crate::Download;

const MAX_TEXT_BYTES: usize = 1 << 20;

pub async fn read(mut body: impl Download) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await? {
        ensure!(
            bytes.len() + chunk.len() <= MAX_TEXT_BYTES,
            "it is larger than {MAX_TEXT_BYTES} bytes"
        );
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8(bytes).context("it is not text")
}
