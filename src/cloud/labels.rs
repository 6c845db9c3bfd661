//! What the labels of several clouds have in common. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};

use crate::{
    model::{ClusterKey, DnsName, Marker, MemberClaim, MemberName, MemberSpec, VolumeId},
    x509::sha256,
};

/// A resource's labels, by key.
pub type Labels = BTreeMap<String, String>;
/// An error names the label that cannot be decoded.
pub type Claims = Result<BTreeMap<ClusterKey, MemberClaim>, String>;

/// AWS's markers have slashes, which most other clouds forbid.
const FORMATTED: &str = "kubeboot-formatted";
const FOUNDED_PREFIX: &str = "kubeboot-founded-";
/// The version of the markers' format. Only a marker's presence counts when it is read.
pub const MARKER_VALUE: &str = "v1";

/// The key of the label that stands for `marker`.
pub fn marker_key(marker: &Marker) -> String {
    match marker {
        Marker::Formatted => FORMATTED.to_owned(),
        Marker::Founded(key) => format!("{FOUNDED_PREFIX}{key}"),
    }
}

pub fn markers<'a>(label_keys: impl IntoIterator<Item = &'a String>) -> BTreeSet<Marker> {
    label_keys.into_iter().filter_map(|it| marker(it)).collect()
}

fn marker(label_key: &str) -> Option<Marker> {
    if label_key == FORMATTED {
        return Some(Marker::Formatted);
    }
    let key = label_key.strip_prefix(FOUNDED_PREFIX)?.parse().ok()?;
    Some(Marker::Founded(key))
}

/// The claims in the labels whose key is `prefix` and a cluster's key.
pub fn claims_by_prefix(
    labels: &Labels,
    prefix: &str,
    decode: impl Fn(&str) -> Result<MemberClaim, String>,
) -> Claims {
    let mut claims = BTreeMap::new();
    for (label, value) in labels {
        if let Some(key) = label.strip_prefix(prefix) {
            let named = |problem: String| format!("tag {label:?} = {value:?}: {problem}");
            let claim = decode(value).map_err(named)?;
            if claims.insert(key.parse().map_err(named)?, claim).is_some() {
                return Err(named("another tag names the same etcd cluster".to_owned()));
            }
        }
    }
    Ok(claims)
}

/// Reads `a/a,b,c`.
pub fn listed_claim(value: &str) -> Result<MemberClaim, String> {
    value.parse::<MemberSpec>().map(MemberClaim::from)
}

pub fn claim_without_list(member: MemberName) -> MemberClaim {
    MemberClaim {
        member,
        members: None,
    }
}

/// A cluster's name where dots are forbidden. Two names may give the same, so it is never decoded.
pub fn dashed(cluster: &DnsName) -> String {
    cluster.as_str().replace('.', "-")
}

/// The cluster that an instance's `label` names.
pub fn cluster_in(value: Option<&String>, label: &str) -> Result<DnsName> {
    let value = value.ok_or_else(|| anyhow!("this instance has no {label}; set --cluster-id"))?;
    let parsed = value.parse();
    parsed.map_err(|problem| anyhow!("this instance's {label}: {problem}; set --cluster-id"))
}

/// A name that is too long, or could not stand in a path, is cut and given a hash.
pub fn volume_id(name: &str) -> Result<VolumeId> {
    if let Ok(id) = name.parse() {
        return Ok(id);
    }
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    let id = format!("{stem:.55}-{:.8}", sha256(name.as_bytes()));
    let parsed = id.trim_start_matches('-').parse();
    parsed.map_err(anyhow::Error::msg)
}

#[cfg(test)]
pub fn sample(pairs: &[(&str, &str)]) -> Labels {
    let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
    pairs.iter().map(owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_read_back_as_they_were_written() {
        let written = [
            Marker::Formatted,
            Marker::Founded("events".parse().unwrap()),
        ];
        let keys = written.each_ref().map(marker_key);
        assert_eq!(keys, ["kubeboot-formatted", "kubeboot-founded-events"]);
        assert_eq!(markers(&keys), written.into());
    }

    #[test]
    fn two_labels_that_differ_by_a_space_are_not_one_claim() {
        let labels = sample(&[("etcd/main", "a/a,b"), ("etcd/main ", "b/a,b")]);
        let claims = claims_by_prefix(&labels, "etcd/", listed_claim);
        assert!(claims.unwrap_err().contains("another tag"));
    }

    #[test]
    fn any_name_gives_an_id_of_its_own() {
        let long = "a.etcd-main.".to_owned() + &"x".repeat(60);
        let names = [&long, &format!("{long}y"), "../a", "a_", "_", "", "a"];
        let ids = BTreeSet::from(names.map(|name| volume_id(name).unwrap()));
        assert_eq!(ids.len(), names.len());
        assert!(ids.contains(&"a".parse().unwrap()));
    }
}
