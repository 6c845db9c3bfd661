//! The writing side of a store in S3.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use object_store::{
    MultipartId, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
    aws::AmazonS3,
    multipart::{MultipartStore, PartId},
};

use super::{Bucket, bucket::Call};
use crate::{Creation, Encryption, Refusal, StoreWriter, Upload, retry_transient};

/// S3 takes at most 10,000 parts, so this allows 80 GB.
pub const PART_SIZE: usize = 8 << 20;

const PUT: Call = Call::needing("s3:PutObject");
/// S3 may take minutes to join the parts. The caller sets a shorter limit on sending each.
const LONG_PUT: Call = Call {
    timeout: Duration::from_secs(300),
    ..PUT
};
const DELETE: Call = Call::needing("s3:DeleteObject");
const ABORT: Call = Call::needing("s3:AbortMultipartUpload");

/// Writes and deletes in a location.
pub struct Writer {
    pub bucket: Bucket,
    pub encryption: Encryption,
}

impl Writer {
    fn encrypted_put(&self) -> Call {
        Call {
            encryption: self.encryption,
            ..PUT
        }
    }

    async fn create_with(&self, call: Call, name: &str, content: &str) -> Result<Creation> {
        let create = |client: AmazonS3, path| async move {
            let options = PutMode::Create.into();
            client
                .put_opts(&path, content.to_owned().into(), options)
                .await
        };
        match self
            .bucket
            .call(call.sending(content.as_bytes()), name, create)
            .await
        {
            Ok(_) => Ok(Creation::Made),
            Err(error) if is_lost_race(&error) => Ok(Creation::Existed),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl StoreWriter for Writer {
    /// The header would override the bucket's own key, which may be what guards the secret. So it is
    /// sent only if the request is denied without, as by a policy that demands it.
    async fn create(&self, name: &str, content: String) -> Result<Creation> {
        match self.create_with(PUT, name, &content).await {
            Err(error) if self.encryption != Encryption::BucketDefault && is_denied(&error) => {
                self.create_with(self.encrypted_put(), name, &content).await
            }
            result => result,
        }
    }

    async fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        let call = self.encrypted_put().sending(&content);
        let put = |client: AmazonS3, path| async move { client.put(&path, content.into()).await };
        self.bucket.call(call, name, put).await?;
        Ok(())
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let start = |client: AmazonS3, path| async move { client.create_multipart(&path).await };
        Ok(Box::new(MultipartUpload {
            id: self.bucket.call(self.encrypted_put(), name, start).await?,
            bucket: self.bucket.clone(),
            name: name.to_owned(),
            buffer: Vec::new(),
            parts: Vec::new(),
        }))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let delete = |client: AmazonS3, path| async move { client.delete(&path).await };
        self.bucket.call(DELETE, name, delete).await
    }
}

fn is_denied(error: &anyhow::Error) -> bool {
    Refusal::of(error).is_some_and(|refusal| refusal.code() == "AccessDenied")
}

/// Whether the object exists already, or another client is creating it.
fn is_lost_race(error: &anyhow::Error) -> bool {
    let code = Refusal::of(error).and_then(|refusal| refusal.code.as_deref());
    matches!(
        code,
        Some("PreconditionFailed" | "ConditionalRequestConflict")
    )
}

/// An object that appears only when it is finished. It holds one part at a time.
///
/// Its steps are retried: one failure must not cost the whole upload, and a repeat does no harm.
struct MultipartUpload {
    bucket: Bucket,
    name: String,
    id: MultipartId,
    buffer: Vec<u8>,
    parts: Vec<PartId>,
}

impl MultipartUpload {
    async fn send_part(&mut self) -> Result<()> {
        let call = LONG_PUT.sending(&self.buffer);
        let payload = &PutPayload::from(std::mem::take(&mut self.buffer));
        let id = &self.id;
        let index = self.parts.len();
        let put = |client: AmazonS3, path| async move {
            client.put_part(&path, id, index, payload.clone()).await
        };
        let part = retry_transient(|| self.bucket.call(call, &self.name, put)).await?;
        self.parts.push(part);
        Ok(())
    }
}

#[async_trait]
impl Upload for MultipartUpload {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            // Some S3-compatible servers want every part but the last to be of one size.
            let room = PART_SIZE - self.buffer.len();
            let (now, later) = rest.split_at(rest.len().min(room));
            self.buffer.reserve_exact(room);
            self.buffer.extend_from_slice(now);
            rest = later;
            if self.buffer.len() == PART_SIZE {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.send_part().await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.flush().await?;
        let id = &self.id;
        let parts = &self.parts;
        let complete = |client: AmazonS3, path| async move {
            client.complete_multipart(&path, id, parts.clone()).await
        };
        retry_transient(|| self.bucket.call(LONG_PUT, &self.name, complete)).await?;
        Ok(())
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        let id = &self.id;
        let abort = |client: AmazonS3, path| async move { client.abort_multipart(&path, id).await };
        self.bucket.call(ABORT, &self.name, abort).await
    }
}
