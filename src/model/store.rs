//! Where a store is, and how it encrypts.

use kubeboot_store::{Location, Scheme};

/// An S3 bucket and key prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketUrl {
    pub bucket: String,
    /// Has no slash at either end.
    pub prefix: String,
}

impl From<BucketUrl> for Location {
    fn from(url: BucketUrl) -> Self {
        Self {
            scheme: Scheme::S3,
            bucket: url.bucket,
            prefix: url.prefix,
        }
    }
}

impl std::str::FromStr for BucketUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = text.strip_prefix("s3://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if super::names::is_word(bucket, 255, "-._") {
            Ok(Self {
                bucket: bucket.to_owned(),
                prefix: prefix.trim_matches('/').to_owned(),
            })
        } else {
            Err(format!("{text:?} is not of the form s3://BUCKET/PREFIX"))
        }
    }
}

super::deserialize_from_str!(BucketUrl);

/// Where backups go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreUrl {
    Bucket(BucketUrl),
    Directory(super::HostPath),
}

impl std::str::FromStr for StoreUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("s3://") {
            return text.parse().map(Self::Bucket);
        }
        let path = text.strip_prefix("file://").unwrap_or(text).parse();
        path.map(Self::Directory)
            .map_err(|_| format!("{text:?} is neither s3://BUCKET/PREFIX nor file:///PATH"))
    }
}

super::deserialize_from_str!(StoreUrl);

/// How S3 is asked to encrypt an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Aes256,
    Kms,
    /// It is not asked, so the bucket's default applies.
    Bucket,
}

impl From<Encryption> for kubeboot_store::Encryption {
    fn from(setting: Encryption) -> Self {
        match setting {
            Encryption::Aes256 => Self::Aes256,
            Encryption::Kms => Self::Kms,
            Encryption::Bucket => Self::BucketDefault,
        }
    }
}

impl std::str::FromStr for Encryption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "aes256" => Ok(Self::Aes256),
            "kms" => Ok(Self::Kms),
            "bucket" => Ok(Self::Bucket),
            _ => Err(format!(
                "{text:?} is not a kind of encryption: use aes256, kms or bucket"
            )),
        }
    }
}

super::deserialize_from_str!(Encryption);
