//! Stores in S3, or in a server that speaks its protocol.

mod bucket;
mod credentials;
mod endpoint;
mod listing;
mod reader;
mod service;
#[cfg(test)]
mod tests;
mod transport;
mod writer;

use std::sync::Arc;

use bucket::Bucket;
pub use service::{KOPS_ENDPOINT, Service};

use crate::{Backend, CallTally, Encryption, Location, Store, StoreWriter, aws::Aws};

pub fn open(aws: &Arc<Aws>, calls: &CallTally, location: Location) -> Arc<dyn Backend> {
    Arc::new(Bucket {
        aws: aws.clone(),
        calls: calls.clone(),
        location,
    })
}

impl Backend for Bucket {
    fn reader(&self) -> Arc<dyn Store> {
        Arc::new(reader::Reader(self.clone()))
    }

    fn writer(&self, encryption: Encryption) -> Arc<dyn StoreWriter> {
        let bucket = self.clone();
        // Those servers have no keys of AWS's, and some refuse the header.
        let encryption = match self.location.scheme.is_s3_look_alike() {
            true => Encryption::BucketDefault,
            false => encryption,
        };
        Arc::new(writer::Writer { bucket, encryption })
    }
}
