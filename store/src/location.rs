//! Where a store is.

/// The service that holds a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// `s3://`: AWS, or a server that speaks its protocol.
    S3,
}

/// The objects of one bucket whose keys start with one prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The service.
    pub scheme: Scheme,
    /// The bucket's name.
    pub bucket: String,
    /// Has no slash at either end. It is empty for the whole bucket.
    pub prefix: String,
}

impl Location {
    /// The whole key of the object `name`.
    pub fn key(&self, name: &str) -> String {
        let key = format!("{}/{name}", self.prefix);
        key.trim_start_matches('/').to_owned()
    }
}
