//! Metal's `volumes`, as the config file gives them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::model::{
    Filesystem, HostPath, LocalVolume, Source, VolumeId, claims_from_tags,
    yaml::{UniqueMap, checked},
};

/// One of metal's `volumes`.
#[derive(Clone, Debug)]
pub struct VolumeEntry {
    volume: LocalVolume,
    filesystem: Option<Filesystem>,
}

/// One of `volumes` as it is written, before any check.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawVolume {
    id: VolumeId,
    device: Option<HostPath>,
    directory: Option<HostPath>,
    filesystem: Option<Filesystem>,
    tags: Option<UniqueMap<String, Option<String>>>,
}

impl<'de> Deserialize<'de> for VolumeEntry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, check_volume)
    }
}

fn check_volume(raw: RawVolume) -> Result<VolumeEntry, String> {
    let id = raw.id;
    let source = match (raw.device, raw.directory) {
        (Some(device), None) => Source::Device(device),
        (None, Some(directory)) => Source::Directory(directory),
        _ => {
            return Err(format!(
                "volume {id} needs exactly one of `device` and `directory`"
            ));
        }
    };
    let mut tags = BTreeMap::new();
    for (key, value) in raw.tags.unwrap_or_default().0 {
        // Within braces YAML reads a/a,b,c as a/a and two more keys, which would bootstrap a
        // cluster of one.
        let Some(value) = value else {
            return Err(format!(
                "volume {id}: tag {key:?} has no value; put a list of members in quotes: \
                 \"a/a,b,c\""
            ));
        };
        tags.insert(key, value);
    }
    let claims = claims_from_tags(&tags).map_err(|problem| format!("volume {id}: {problem}"))?;
    if claims.is_empty() && !tags.is_empty() {
        return Err(format!(
            "volume {id}: none of its tags is of the form k8s.io/etcd/<key>"
        ));
    }
    Ok(VolumeEntry {
        volume: LocalVolume {
            id,
            source,
            filesystem: Filesystem::default(),
            claims,
        },
        filesystem: raw.filesystem,
    })
}

/// Gives the `default` filesystem to each volume that names none.
pub fn metal_volumes(entries: Vec<VolumeEntry>, default: Filesystem) -> Vec<LocalVolume> {
    let volume = |VolumeEntry { volume, filesystem }| LocalVolume {
        filesystem: filesystem.unwrap_or(default),
        ..volume
    };
    entries.into_iter().map(volume).collect()
}

/// Why two volumes cannot both be listed, if they cannot.
pub fn clash(earlier: &LocalVolume, later: &LocalVolume) -> Option<String> {
    let both = || format!("volumes {} and {}", earlier.id, later.id);
    if earlier.id == later.id {
        Some(format!("two volumes have the id {}", later.id))
    } else if earlier.source == later.source {
        Some(format!("{} name the same device or directory", both()))
    } else {
        let key = later
            .claims
            .keys()
            .find(|key| earlier.claims.contains_key(key))?;
        Some(format!(
            "{} both have the tag k8s.io/etcd/{key}; a node holds one member of each cluster",
            both()
        ))
    }
}
