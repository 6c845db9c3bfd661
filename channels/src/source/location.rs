//! The address of a channel or a manifest.

use std::fmt;
use std::path::Path;

use kubeboot_store::Scheme;
use percent_encoding::percent_decode_str;
use url::Url;

/// A URL with one of the schemes that can be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location(Url);

impl Location {
    /// Takes a URL, or a path from the root.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains("://") {
            return Self::checked(Url::parse(text));
        }
        if text.is_empty() {
            return Err("a channel's location is empty".into());
        }
        Url::from_file_path(Path::new("/").join(text))
            .map(Self)
            .map_err(|()| format!("{text:?} is not a path"))
    }

    /// A manifest's location, which may be relative to its channel's.
    pub fn join(&self, reference: &str) -> Result<Self, String> {
        Self::checked(self.0.join(reference))
    }

    fn checked(url: Result<Url, url::ParseError>) -> Result<Self, String> {
        let location = Self(url.map_err(|error| format!("not a valid URL: {error}"))?);
        match (location.0.scheme(), location.0.host_str()) {
            ("file", None) | ("http" | "https", Some(_)) => Ok(location),
            (scheme, Some(_)) if Scheme::named(scheme).is_some() => Ok(location),
            ("file", Some(_)) => Err(format!(
                "{location}: a file URL has three slashes, as in file:///srv/channel.yaml"
            )),
            _ => Err(format!(
                "{location}: expected a path, or a URL that starts with file://, http://, https://, {}",
                Scheme::choices()
            )),
        }
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Without percent-encoding.
    pub fn host(&self) -> String {
        let host = self.0.host_str().unwrap_or_default();
        percent_decode_str(host).decode_utf8_lossy().into_owned()
    }

    /// Without percent-encoding.
    pub fn path(&self) -> String {
        percent_decode_str(self.0.path())
            .decode_utf8_lossy()
            .into_owned()
    }

    /// For messages: a local file as a plain path.
    pub fn short(&self) -> String {
        if self.0.scheme() == "file" {
            self.path()
        } else {
            self.to_string()
        }
    }
}

/// Without credentials or query, since this is logged and recorded in the cluster.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use url::Position::{AfterPath, BeforeHost};
        write!(
            f,
            "{}://{}",
            self.0.scheme(),
            &self.0[BeforeHost..AfterPath]
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifests_resolve_against_their_channel() {
        let join = |channel, manifest| {
            Location::parse(channel)
                .unwrap()
                .join(manifest)
                .unwrap()
                .short()
        };
        assert_eq!(
            join("/srv/my addons#1/c.yaml", "dns/v1.yaml"),
            "/srv/my addons#1/dns/v1.yaml"
        );
        assert_eq!(
            join("s3://bucket/a/b/c.yaml", "../v1.yaml"),
            "s3://bucket/a/v1.yaml"
        );
        assert_eq!(
            join(" AzureBlob://account/c/c.yaml ", "a/v1.yaml"),
            "azureblob://account/c/a/v1.yaml"
        );
        assert_eq!(
            join("file:///srv/c.yaml", "https://example.com/v1.yaml"),
            "https://example.com/v1.yaml"
        );
    }

    #[test]
    fn credentials_are_never_shown() {
        let location =
            Location::parse("https://me:hunter2@example.com:8443/c.yaml?signature=abc").unwrap();
        assert_eq!(location.to_string(), "https://example.com:8443/c.yaml");
    }

    #[test]
    fn other_schemes_are_refused() {
        assert!(
            Location::parse("gcs://bucket/c.yaml")
                .unwrap_err()
                .contains("s3://")
        );
        assert!(
            Location::parse("file://srv/c.yaml")
                .unwrap_err()
                .contains("three slashes")
        );
    }
}
