//! A version of Kubernetes.

use std::{fmt, str::FromStr};

use semver::Version;

use super::deserialize_from_str;

/// Such as `v1.34.3`. It is always whole, since kubeadm would look anything less up on the network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion(Version);

impl KubernetesVersion {
    pub fn minor(&self) -> u64 {
        self.0.minor
    }

    /// Its spelling in an image's tag, where `+` is not allowed.
    pub fn tag(&self) -> String {
        self.to_string().replace('+', "_")
    }
}

impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Version::parse(text.trim().trim_start_matches(['v', 'V'])) {
            Ok(version) if version.major == 1 && version.minor < 1000 => Ok(Self(version)),
            _ => Err(format!(
                "\"{text:.80}\" is not a whole version of Kubernetes, such as v1.34.3"
            )),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl serde::Serialize for KubernetesVersion {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

deserialize_from_str!(KubernetesVersion);
