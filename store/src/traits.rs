//! What every store can do. Names are relative to the store's location, and are not encoded.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

/// A location with the credentials to reach it. Code that only reads is given just the reader.
pub trait Backend: Send + Sync {
    /// The reading side.
    fn reader(&self) -> Arc<dyn Store>;

    /// The writing side, which asks for `encryption` of what it puts and uploads.
    fn writer(&self, encryption: Encryption) -> Arc<dyn StoreWriter>;
}

/// Takes the name and the size of each object of a listing.
pub type OnObject<'a> = dyn FnMut(&str, u64) + Send + 'a;

/// The reading side of a store.
#[async_trait]
pub trait Store: Send + Sync {
    /// The URL of `name`, for messages.
    fn url(&self, name: &str) -> String;

    /// Reports the objects under `directory`, by their names below it. `Ok` means that the listing
    /// was whole.
    async fn list(&self, directory: &str, found: &mut OnObject<'_>) -> Result<()> {
        self.list_after(directory, "", found).await
    }

    /// Like `list`, and may leave out the names that do not sort after `after`.
    async fn list_after(
        &self,
        directory: &str,
        after: &str,
        found: &mut OnObject<'_>,
    ) -> Result<()>;

    /// A text of at most 1 MiB. `None` only if the store says that there is no such object.
    /// An error names the object.
    async fn read(&self, name: &str) -> Result<Option<String>>;

    /// Starts to download an object of any size.
    async fn open(&self, name: &str) -> Result<Box<dyn Download>>;

    /// The lock that was put on an object, which may have run out. A missing object has none.
    async fn lock(&self, name: &str) -> Result<Option<Lock>>;
}

/// Why a store keeps an object, whatever it is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// It is retained until this time.
    Until(Timestamp),
    /// It is retained until someone lifts the hold.
    LegalHold,
}

/// An object that is being read.
#[async_trait]
pub trait Download: Send {
    /// The next piece, or `None` at the end. The caller limits how long it waits.
    async fn next(&mut self) -> Result<Option<Bytes>>;
}

/// The writing side of a store.
#[async_trait]
pub trait StoreWriter: Send + Sync {
    /// Asks the store to create an object only if it does not exist. Not every store obeys, so
    /// what must never be replaced goes through [`create_once`](crate::create_once).
    async fn create(&self, name: &str, content: String) -> Result<Creation>;

    /// Creates or replaces a small object.
    async fn put(&self, name: &str, content: Vec<u8>) -> Result<()>;

    /// Starts an object of any size.
    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>>;

    /// Deletes an object. One that does not exist is no error.
    async fn delete(&self, name: &str) -> Result<()>;

    /// Deletes `files` from `directory`, the first of them before any other. A store that has real
    /// directories then removes this one, with all that it holds.
    async fn delete_directory(&self, directory: &str, files: &[&str]) -> Result<()> {
        for file in files {
            self.delete(&format!("{directory}/{file}")).await?;
        }
        Ok(())
    }
}

/// How a store answered a conditional create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// It took the object.
    Made,
    /// It has one of that name, or another client is creating it.
    Existed,
}

/// An object that is being written, in constant memory.
#[async_trait]
pub trait Upload: Send {
    /// Appends `bytes`, which may wait in a buffer.
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()>;

    /// Sends what is left in the buffer. Nothing may be written afterwards.
    async fn flush(&mut self) -> Result<()>;

    /// Makes the object whole and durable, which may take minutes.
    async fn finish(&mut self) -> Result<()>;

    /// Frees what an unfinished upload holds and [`StoreWriter::delete`] would not reach.
    async fn abort(self: Box<Self>) -> Result<()>;
}

/// How an `s3://` store is asked to encrypt an object. No other is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    /// It is not asked, so the bucket's default applies.
    BucketDefault,
    /// With a key that S3 manages.
    Aes256,
    /// With the account's `aws/s3` key in KMS.
    Kms,
}
