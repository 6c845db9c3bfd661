//! What holds of the parsers here for any text at all.
//!
//! The property tests and the fuzzer both check it.

use std::{collections::BTreeMap, fmt, path::Path, str::FromStr};

use super::*;

/// What was accepted is written in a form that reads back the same.
fn reads_back<T: FromStr + fmt::Display + fmt::Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().ok().as_ref(), Some(&value));
    Some(value)
}

/// As one part of a path, an argument or a line of YAML, it can be nothing but itself.
fn is_inert(name: impl fmt::Display) -> bool {
    let name = name.to_string();
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whatever is accepted as a name, a label or a taint reads back, and a name is inert.
pub fn names(text: &str) -> bool {
    assert!(reads_back::<VolumeId>(text).is_none_or(is_inert));
    assert!(reads_back::<ClusterKey>(text).is_none_or(is_inert));
    assert!(reads_back::<MemberName>(text).is_none_or(is_inert));
    assert!(reads_back::<DnsName>(text).is_none_or(is_inert));
    assert!(
        reads_back::<Image>(text)
            .is_none_or(|image| !image.to_string().contains(char::is_whitespace))
    );
    reads_back::<Label>(text);
    reads_back::<Taint>(text).is_some()
}

/// Each line of `text` is a tag, as `KEY=VALUE`.
pub fn tags(text: &str) -> bool {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let tags: BTreeMap<_, _> = pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect();
    let Ok(claims) = claims_from_tags(&tags) else {
        return false;
    };
    let is_claim = |key: &&String| key.trim().starts_with("k8s.io/etcd/");
    assert_eq!(claims.len(), tags.keys().filter(is_claim).count());
    for (key, spec) in &claims {
        assert!(spec.members.contains(&spec.member) && spec.members.len() <= 9);
        assert_eq!(reads_back(&spec.to_string()).as_ref(), Some(spec));
        for member in &spec.members {
            let name = key.etcd_name(member);
            assert!(is_inert(member) && name.parse::<DnsName>().is_ok());
            assert_eq!(key.member_named(&name).as_ref(), Some(member));
        }
    }
    !claims.is_empty()
}

/// An accepted path is absolute, keeps its parts, and splits and joins without loss.
pub fn host_path(text: &str) -> bool {
    let Some(path) = reads_back::<HostPath>(text) else {
        return false;
    };
    assert!(Path::new(path.as_str()).iter().eq(Path::new(text)));
    assert!(path.as_str().starts_with('/') && !path.as_str().contains(['\0', '\n']));
    match path.split() {
        Some((parent, name)) => assert!(!name.contains('/') && parent.join(name) == path),
        None => assert_eq!(path.as_str(), "/"),
    }
    // Unlike `Path::join`, which would start again at the root.
    assert!(Path::new(HostPath::new("/mnt").join(text).as_str()).starts_with("/mnt"));
    true
}

/// An accepted URL holds no password, and is printed in a form that names the same place.
pub fn store_url(text: &str) -> bool {
    let Ok(url) = text.parse::<StoreUrl>() else {
        assert!(text.parse::<BucketUrl>().is_err());
        return false;
    };
    let printed = match url.clone() {
        StoreUrl::Directory(path) => format!("file://{path}/"),
        StoreUrl::Bucket(bucket) => {
            let location = kubeboot_store::Location::from(bucket);
            assert!(!location.bucket.contains(['@', ':', '/']) && location.bucket != "..");
            assert!(!location.bucket.contains(char::is_control));
            assert!(!location.key("a").starts_with('/') && !location.key("a").ends_with("//a"));
            location.url("")
        }
    };
    assert_eq!(printed.parse(), Ok(url));
    true
}
