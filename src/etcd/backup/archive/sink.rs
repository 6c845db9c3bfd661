//! A snapshot's file in the store, while it is written.

use std::{io::Write, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::Instant;

#[cfg(feature = "aws")]
use super::deadline::within;
use super::{Stalled, deadline::PART_TIMEOUT, directory::StoreFile};
#[cfg(feature = "aws")]
use crate::cloud::aws::Upload;

/// A file is synced this often, so that no one call has more to wait for.
const PART_SIZE: usize = 8 << 20;

pub(super) enum Sink {
    File(FileSink),
    #[cfg(feature = "aws")]
    S3(Box<Upload>),
}

impl Sink {
    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::File(sink) => sink.write(bytes).await,
            #[cfg(feature = "aws")]
            Self::S3(upload) => within(PART_TIMEOUT, upload.write(&bytes)).await,
        }
    }

    pub async fn finish(&mut self) -> Result<()> {
        match self {
            Self::File(sink) => sink.file.run(|file| file.sync_all()).await,
            #[cfg(feature = "aws")]
            Self::S3(upload) => {
                within(PART_TIMEOUT, upload.flush()).await?;
                upload.finish().await
            }
        }
    }

    pub async fn abandon(self) -> Result<()> {
        match self {
            Self::File(_) => Ok(()),
            #[cfg(feature = "aws")]
            Self::S3(upload) => upload.abandon().await,
        }
    }
}

pub(super) struct FileSink {
    file: StoreFile,
    /// The bytes since the last sync, and how long the store took over them.
    unsynced: usize,
    waited: Duration,
}

impl FileSink {
    pub fn new(file: StoreFile) -> Self {
        Self {
            file,
            unsynced: 0,
            waited: Duration::ZERO,
        }
    }

    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let began = Instant::now();
        self.unsynced += bytes.len();
        self.file
            .run(move |mut file| file.write_all(&bytes))
            .await?;
        self.waited += began.elapsed();
        // A store that trickles would hold the snapshot open for hours.
        ensure!(self.waited <= PART_TIMEOUT, Stalled(PART_TIMEOUT));
        if self.unsynced >= PART_SIZE {
            self.file.run(|file| file.sync_data()).await?;
            self.unsynced = 0;
            self.waited = Duration::ZERO;
        }
        Ok(())
    }
}
