//! Where a store is.

use std::fmt;

use anyhow::{Error, Result, anyhow};

/// The service that holds a bucket, as kops names it in a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// `s3://`: AWS, or a server that speaks its protocol.
    S3,
    /// `gs://`: Google Cloud Storage.
    Google,
    /// `azureblob://`: Azure Blob Storage.
    Azure,
    /// `swift://`: OpenStack's object store.
    Swift,
    /// `do://`: S3's protocol, at `S3_ENDPOINT`.
    DigitalOcean,
    /// `hos://`: likewise.
    Hetzner,
    /// `scw://`: likewise.
    Scaleway,
    /// `linode://`: likewise.
    Linode,
}

impl Scheme {
    const ALL: [Self; 8] = [
        Self::S3,
        Self::Google,
        Self::Azure,
        Self::Swift,
        Self::DigitalOcean,
        Self::Hetzner,
        Self::Scaleway,
        Self::Linode,
    ];

    /// From what stands before `://`, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let is_named = |scheme: &Self| scheme.name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_named)
    }

    /// All of them, for a message: `s3://, gs://, … or linode://`.
    pub fn choices() -> String {
        let [others @ .., last] = Self::ALL.map(|scheme| format!("{scheme}://"));
        format!("{} or {last}", others.join(", "))
    }

    /// Whether it is S3's protocol on a server that is not AWS's.
    pub fn is_s3_look_alike(self) -> bool {
        matches!(
            self,
            Self::DigitalOcean | Self::Hetzner | Self::Scaleway | Self::Linode
        )
    }

    fn name(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "azureblob",
            Self::Swift => "swift",
            Self::DigitalOcean => "do",
            Self::Hetzner => "hos",
            Self::Scaleway => "scw",
            Self::Linode => "linode",
        }
    }

    /// The cargo feature that it needs, and whether this build has that.
    fn feature(self) -> (&'static str, bool) {
        match self {
            Self::Google => ("gce", cfg!(feature = "gce")),
            Self::Azure => ("azure", cfg!(feature = "azure")),
            Self::Swift => ("openstack", cfg!(feature = "openstack")),
            Self::S3 | Self::DigitalOcean | Self::Hetzner | Self::Scaleway | Self::Linode => {
                ("aws", cfg!(feature = "aws"))
            }
        }
    }

    pub(crate) fn left_out(self) -> Error {
        let (feature, _) = self.feature();
        anyhow!("{self}:// needs the `{feature}` cargo feature, which this build lacks")
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The objects of one bucket whose keys start with one prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The service.
    pub scheme: Scheme,
    /// The URL's host. On Azure that may be the account, and the prefix then starts with the
    /// container.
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

    /// The URL of the object `name`, for messages.
    pub fn url(&self, name: &str) -> String {
        format!("{}://{}/{}", self.scheme, self.bucket, self.key(name))
    }

    /// Fails if this build leaves out the service, and names the cargo feature.
    pub fn check_build(&self) -> Result<()> {
        match self.scheme.feature() {
            (_, true) => Ok(()),
            (_, false) => Err(self.scheme.left_out()),
        }
    }
}
