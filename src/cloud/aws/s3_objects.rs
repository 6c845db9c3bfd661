//! Listing, streaming and deleting under an S3 prefix.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::{
    config::Builder,
    primitives::ByteStream,
    types::{CompletedMultipartUpload, CompletedPart, ServerSideEncryption},
};
use hyper::body::Bytes;

use super::{CONNECT_TIMEOUT, Store, StoreWriter, failure};
use crate::model::Encryption;

/// S3 takes at most 10,000 parts, so this allows 80 GB.
const PART_SIZE: usize = 8 << 20;
/// S3 may take minutes to join the parts. The caller sets a shorter limit on sending each.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);

impl Store {
    /// Calls `found` with the name and size of each object under `directory`, a page at a time.
    pub async fn list(&self, directory: &str, mut found: impl FnMut(&str, u64)) -> Result<()> {
        let prefix = self.key(&format!("{directory}/"));
        let mut pages = self
            .client()
            .await?
            .list_objects_v2()
            .bucket(self.bucket())
            .prefix(&prefix)
            .into_paginator()
            .send();
        while let Some(page) = pages.next().await {
            for object in page
                .map_err(|error| failure("s3:ListBucket", &error))?
                .contents()
            {
                if let Some(name) = object.key().and_then(|key| key.strip_prefix(&prefix)) {
                    found(name, object.size().unwrap_or(0).unsigned_abs());
                }
            }
        }
        Ok(())
    }

    pub async fn download(&self, name: &str) -> Result<Download> {
        let reply = self
            .client()
            .await?
            .get_object()
            .bucket(self.bucket())
            .key(self.key(name))
            .send()
            .await;
        Ok(Download(
            reply.map_err(|error| failure("s3:GetObject", &error))?.body,
        ))
    }
}

pub struct Download(ByteStream);

impl Download {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.0.try_next().await.context("the download broke off")
    }
}

fn header(encryption: Encryption) -> Option<ServerSideEncryption> {
    match encryption {
        Encryption::Aes256 => Some(ServerSideEncryption::Aes256),
        Encryption::Kms => Some(ServerSideEncryption::AwsKms),
        Encryption::Bucket => None,
    }
}

impl StoreWriter {
    pub async fn put(&self, name: &str, content: String, encryption: Encryption) -> Result<()> {
        let request = self
            .0
            .client()
            .await?
            .put_object()
            .bucket(self.0.bucket())
            .key(self.0.key(name));
        let reply = request
            .set_server_side_encryption(header(encryption))
            .body(content.into_bytes().into())
            .send()
            .await;
        reply
            .map(drop)
            .map_err(|error| failure("s3:PutObject", &error))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let reply = self
            .0
            .client()
            .await?
            .delete_object()
            .bucket(self.0.bucket())
            .key(self.0.key(name))
            .send()
            .await;
        reply
            .map(drop)
            .map_err(|error| failure("s3:DeleteObject", &error))
    }

    pub async fn upload(&self, name: &str, encryption: Encryption) -> Result<Upload> {
        let (store, key) = (self.0.clone(), self.0.key(name));
        let request = store
            .client()
            .await?
            .create_multipart_upload()
            .bucket(store.bucket())
            .key(&key);
        let reply = request
            .set_server_side_encryption(header(encryption))
            .send()
            .await;
        let id = reply
            .map_err(|error| failure("s3:PutObject", &error))?
            .upload_id
            .context("S3 gave the upload no ID")?;
        Ok(Upload {
            store,
            key,
            id,
            buffer: Vec::new(),
            parts: Vec::new(),
        })
    }
}

/// An object that appears only when it is finished.
pub struct Upload {
    store: Store,
    key: String,
    id: String,
    buffer: Vec<u8>,
    parts: Vec<CompletedPart>,
}

impl Upload {
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            // Some S3-compatible servers want every part but the last to be of one size.
            let room = PART_SIZE - self.buffer.len();
            let (now, later) = bytes.split_at(bytes.len().min(room));
            self.buffer.reserve_exact(room);
            self.buffer.extend_from_slice(now);
            bytes = later;
            if self.buffer.len() == PART_SIZE {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<()> {
        let number = i32::try_from(self.parts.len() + 1)?;
        let request = self
            .store
            .client()
            .await?
            .upload_part()
            .bucket(self.store.bucket())
            .key(&self.key)
            .upload_id(&self.id);
        let request = request
            .part_number(number)
            .body(std::mem::take(&mut self.buffer).into());
        let reply = request
            .customize()
            .config_override(patient())
            .send()
            .await
            .map_err(|error| failure("s3:PutObject", &error))?;
        self.parts.push(
            CompletedPart::builder()
                .part_number(number)
                .set_e_tag(reply.e_tag)
                .build(),
        );
        Ok(())
    }

    /// Sends the last part.
    pub async fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            Ok(())
        } else {
            self.send_part().await
        }
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.flush().await?;
        let parts = CompletedMultipartUpload::builder()
            .set_parts(Some(self.parts.clone()))
            .build();
        let request = self
            .store
            .client()
            .await?
            .complete_multipart_upload()
            .bucket(self.store.bucket())
            .key(&self.key);
        let reply = request
            .upload_id(&self.id)
            .multipart_upload(parts)
            .customize()
            .config_override(patient())
            .send()
            .await;
        reply
            .map(drop)
            .map_err(|error| failure("s3:PutObject", &error))
    }

    pub async fn abandon(self) -> Result<()> {
        let request = self
            .store
            .client()
            .await?
            .abort_multipart_upload()
            .bucket(self.store.bucket())
            .key(&self.key);
        request
            .upload_id(&self.id)
            .send()
            .await
            .map(drop)
            .map_err(|error| failure("s3:AbortMultipartUpload", &error))
    }
}

/// One failed part must not cost the whole upload, and sending it twice does no harm.
fn patient() -> Builder {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_timeout(UPLOAD_TIMEOUT)
        .build();
    Builder::new()
        .timeout_config(timeouts)
        .retry_config(aws_config::retry::RetryConfig::standard())
}
