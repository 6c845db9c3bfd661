//! An object that is sent in one request, as it comes. Swift keeps nothing of one that breaks off.

use std::{io, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{future::BoxFuture, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use kubeboot_rest::{Answer, Request};
use reqwest::Body;
use tokio::{sync::mpsc, time::timeout};

use super::WRITE;
use crate::{Upload, rest::LONG_TIMEOUT};

/// Swift's usual limit. Anything larger would have to be in segments.
const MAX_OBJECT_BYTES: u64 = 5 << 30;
/// The caller limits how long each write may take.
const WHOLE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub struct Chunked {
    /// `None` is the end. A channel that closes without it breaks the request off.
    chunks: mpsc::Sender<Option<Bytes>>,
    /// It starts with the first write, since Swift does not wait long for a body. `None` once it has
    /// ended.
    exchange: Option<BoxFuture<'static, Result<Answer>>>,
    length: u64,
}

impl Chunked {
    pub fn new(request: Request) -> Self {
        let (chunks, receiver) = mpsc::channel(1);
        let frames = stream::unfold(receiver, |mut receiver| async {
            let frame = match receiver.recv().await {
                Some(chunk) => Ok(Frame::data(chunk?)),
                None => Err(io::Error::other("the upload was given up")),
            };
            Some((frame, receiver))
        });
        let request = request.streamed_body(Body::wrap(StreamBody::new(frames)));
        Self {
            chunks,
            exchange: Some(Box::pin(request.timeout(WHOLE_TIMEOUT).send())),
            length: 0,
        }
    }

    async fn send(&mut self, chunk: Option<Bytes>) -> Result<()> {
        let exchange = self.exchange.as_mut().context("the upload has ended")?;
        // If the body is no longer taken, the answer says why.
        let answer = tokio::select! {
            biased;
            answer = exchange => answer,
            Ok(()) = self.chunks.send(chunk) => return Ok(()),
        };
        self.exchange = None;
        answer?;
        bail!("{WRITE}: the server answered before the end of the upload")
    }
}

#[async_trait]
impl Upload for Chunked {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.length += bytes.len() as u64;
        ensure!(
            self.length <= MAX_OBJECT_BYTES,
            "it is larger than {} GiB, which is all that Swift takes in one object; use a store of \
             another kind",
            MAX_OBJECT_BYTES >> 30
        );
        self.send(Some(bytes.into())).await
    }

    /// Nothing is held back.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let finished = timeout(LONG_TIMEOUT, async {
            self.send(None).await?;
            let exchange = self.exchange.take().context("the upload has ended")?;
            exchange.await.map(drop)
        });
        let seconds = LONG_TIMEOUT.as_secs();
        let finished = finished.await.ok();
        finished.with_context(|| format!("{WRITE}: no answer within {seconds} s"))?
    }

    /// Dropping it breaks the request off.
    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_object_past_the_limit_is_refused() {
        let (chunks, _receiver) = mpsc::channel(2);
        let mut upload = Chunked {
            chunks,
            exchange: Some(Box::pin(std::future::pending())),
            length: MAX_OBJECT_BYTES - 1,
        };
        upload.write(vec![0]).await.unwrap();
        let error = upload.write(vec![0]).await.unwrap_err();
        assert!(error.to_string().contains("larger than 5 GiB"), "{error}");
    }
}
