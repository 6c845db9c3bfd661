//! An upload that holds one part at a time.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use crate::Upload;

/// A multiple of 256 KiB, as Google demands. Azure takes 50,000 parts, so this allows 400 GB.
pub const PART_SIZE: usize = 8 << 20;

/// Where the parts go, in order. Its steps are retried: one failure must not cost the whole upload,
/// and a repeat does no harm.
#[async_trait]
pub trait Sink: Send {
    /// Only the last part is short, and only that of an empty object is empty.
    async fn send(&mut self, part: Bytes, is_last: bool) -> Result<()>;

    async fn finish(&mut self) -> Result<()>;

    async fn abort(&mut self) -> Result<()>;
}

pub fn upload(sink: impl Sink + 'static) -> Box<dyn Upload> {
    Box::new(Parts {
        sink,
        buffer: Vec::new(),
        is_flushed: false,
    })
}

struct Parts<S> {
    sink: S,
    buffer: Vec<u8>,
    is_flushed: bool,
}

impl<S: Sink> Parts<S> {
    async fn send(&mut self, is_last: bool) -> Result<()> {
        let part = std::mem::take(&mut self.buffer);
        self.sink.send(part.into(), is_last).await
    }
}

#[async_trait]
impl<S: Sink> Upload for Parts<S> {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            // A full part waits until it is known not to be the last.
            if self.buffer.len() == PART_SIZE {
                self.send(false).await?;
            }
            let room = PART_SIZE - self.buffer.len();
            let (now, later) = rest.split_at(rest.len().min(room));
            self.buffer.reserve_exact(room);
            self.buffer.extend_from_slice(now);
            rest = later;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.is_flushed {
            self.send(true).await?;
            self.is_flushed = true;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.flush().await?;
        self.sink.finish().await
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        self.sink.abort().await
    }
}
