//! Reads the channels, picks each addon's entry, and downloads and verifies its manifest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use semver::Version;
use tokio::sync::Notify;

use crate::format::channel::Channel;
use crate::format::entry::{ChannelEntry, Spec};
use crate::format::hash::{self, HashCheck};
use crate::format::manifest::Manifest;
use crate::source::{Download, Downloads, Fetched, Location, Sources};
use crate::state::history::Rollback;
use crate::state::{AddonId, Record};

/// What the channels offer in one pass.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub channels: Vec<ChannelStatus>,
    pub addons: Vec<Addon>,
    /// Every name in any entry, for any Kubernetes version.
    pub listed: BTreeSet<String>,
    /// It is one addon out of a cluster's history, and says nothing about the others.
    pub is_partial: bool,
}

impl Catalog {
    /// Whether both call for the same look at the cluster.
    pub fn offers_same_as(&self, other: &Self) -> bool {
        let is_same = |(one, other): (&Addon, &Addon)| {
            one.id == other.id
                && one.spec == other.spec
                && one.content_hash() == other.content_hash()
        };
        self.addons.len() == other.addons.len()
            && self.addons.iter().zip(&other.addons).all(is_same)
    }

    /// The channel at `location`, as a record names it, if there is no copy of it at all.
    pub fn unread_channel(&self, location: &str) -> Option<&ChannelStatus> {
        self.channels
            .iter()
            .find(|channel| channel.copy.is_none() && channel.location.to_string() == location)
    }
}

/// How the download of one channel went.
#[derive(Debug)]
pub(crate) struct ChannelStatus {
    pub location: Location,
    pub file: Download<Channel>,
    /// The last good download, perhaps from an earlier pass.
    pub copy: Option<Arc<Channel>>,
    pub warnings: Vec<String>,
}

/// An addon as its channel offers it for this Kubernetes version.
#[derive(Debug)]
pub(crate) struct Addon {
    pub id: AddonId,
    pub spec: Spec,
    /// The record to store once it is installed.
    pub record: Record,
    /// The manifest's location, for messages.
    pub source: String,
    pub manifest: Download<Manifest>,
    /// Names a file that could not be read in this pass. Its earlier copy is good enough for
    /// repairs, but not for an install or an update.
    pub outdated: Option<String>,
    /// Set if this is the stored release that a rollback has put in the place of the channel's.
    pub rollback: Option<Rollback>,
}

impl Addon {
    /// Whether its manifest is at hand, if only as an earlier copy.
    pub fn is_read(&self) -> bool {
        matches!(self.manifest, Download::Done(_))
    }

    pub fn content_hash(&self) -> Option<&str> {
        match &self.manifest {
            Download::Done(manifest) => Some(&manifest.content_hash),
            _ => None,
        }
    }
}

/// A manifest's location and its `manifestHash`.
type ManifestKey = (Location, String);

/// Downloads the channels and manifests, and keeps them between passes.
pub(crate) struct Library {
    locations: Vec<Location>,
    sources: Arc<Sources>,
    channels: Downloads<Location, Channel>,
    manifests: Downloads<ManifestKey, Manifest>,
    /// What matched its hash cannot change, so it is downloaded once.
    verified: HashMap<ManifestKey, Arc<Manifest>>,
    /// Refuse a manifest that does not match its `manifestHash`.
    pub check_hashes: bool,
    /// Wait for every download, where a pass would go on without a slow one.
    pub wait_for_all: bool,
}

impl Library {
    /// `latecomers` is notified when a download ends after its pass went on without it.
    pub fn new(mut locations: Vec<Location>, sources: Sources, latecomers: &Arc<Notify>) -> Self {
        let mut seen = HashSet::new();
        locations.retain(|location| seen.insert(location.clone()));
        Self {
            locations,
            sources: Arc::new(sources),
            channels: Downloads::new(latecomers.clone()),
            manifests: Downloads::new(latecomers.clone()),
            verified: HashMap::new(),
            check_hashes: true,
            wait_for_all: false,
        }
    }

    /// Downloads what may have changed, and picks the addons for this Kubernetes version.
    pub async fn read(&mut self, kubernetes: &Version) -> Catalog {
        let start = |location| read_channel(self.sources.clone(), location);
        let locations = self.locations.iter().cloned().collect();
        self.channels
            .refresh(locations, self.wait_for_all, start)
            .await;

        let mut catalog = Catalog::default();
        // Where two channels name one addon, the later wins.
        let mut chosen = BTreeMap::new();
        for location in &self.locations {
            let Fetched { latest: file, copy } = self.channels.get(location);
            let outdated = (!matches!(file, Download::Done(_))).then(|| location.short());
            let mut warnings = Vec::new();
            if let Some(channel) = &copy {
                let (entries, skipped) = channel.select(kubernetes);
                warnings.extend(skipped);
                catalog
                    .listed
                    .extend(channel.entries.iter().map(|entry| entry.id.name.clone()));
                for entry in entries {
                    warnings.extend(entry.warnings());
                    let (mut addon, key) = addon(entry, channel, location);
                    addon.outdated = outdated.clone();
                    chosen.insert(entry.id.name.clone(), (addon, key));
                }
            }
            catalog.channels.push(ChannelStatus {
                location: location.clone(),
                file,
                copy,
                warnings,
            });
        }

        let mut keys: HashSet<_> = chosen.values().filter_map(|(_, key)| key.clone()).collect();
        self.verified.retain(|key, _| keys.contains(key));
        keys.retain(|key| !self.verified.contains_key(key));
        let start = |key| read_manifest(self.sources.clone(), key, self.check_hashes);
        self.manifests.refresh(keys, self.wait_for_all, start).await;
        for (mut addon, key) in chosen.into_values() {
            if let Some(key) = key {
                self.add_manifest(&mut addon, key);
            }
            catalog.addons.push(addon);
        }
        catalog
    }

    fn add_manifest(&mut self, addon: &mut Addon, key: ManifestKey) {
        let Fetched { latest, copy } = self.manifests.get(&key);
        addon.manifest = if let Some(manifest) = self.verified.get(&key) {
            Download::Done(manifest.clone())
        } else if matches!(latest, Download::Running)
            && let Some(copy) = copy
        {
            addon.outdated = Some(addon.source.clone());
            Download::Done(copy)
        } else {
            latest
        };
        if let Download::Done(manifest) = &addon.manifest
            && manifest.verified
        {
            self.verified.insert(key, manifest.clone());
        }
    }
}

/// An addon, and the key of its manifest if that is still to be downloaded.
fn addon(
    entry: &ChannelEntry,
    channel: &Channel,
    location: &Location,
) -> (Addon, Option<ManifestKey>) {
    let spec = entry.spec.clone().unwrap_or_default();
    let source = entry.spec.as_ref().map_err(String::clone).and_then(|spec| {
        location
            .join(spec.manifest.trim())
            .map_err(|problem| format!("{}: {problem}", entry.origin))
    });
    let (manifest, key) = match (&source, &channel.inline) {
        (Err(problem), _) => (Download::Failed(problem.clone()), None),
        (Ok(_), Some(manifest)) => (Download::Done(manifest.clone()), None),
        (Ok(source), None) => (
            Download::Running,
            Some((source.clone(), spec.manifest_hash.clone())),
        ),
    };
    let source = source.map(|source| source.short()).unwrap_or_default();
    let addon = Addon {
        id: entry.id.clone(),
        record: spec.record(location),
        spec,
        source,
        manifest,
        outdated: None,
        rollback: None,
    };
    (addon, key)
}

async fn read_channel(sources: Arc<Sources>, location: Location) -> Result<Channel, String> {
    let bytes = sources.fetch(&location).await?;
    parsing(move || {
        Channel::parse(&bytes, &location).map_err(|error| error.in_file(location.short()))
    })
    .await
}

async fn read_manifest(
    sources: Arc<Sources>,
    (location, expected): ManifestKey,
    check_hash: bool,
) -> Result<Manifest, String> {
    let bytes = sources.fetch(&location).await?;
    let permit = sources.make_room(&location, bytes.len())?;
    parsing(move || {
        let manifest = verify_and_parse(&bytes, &location.short(), &expected, check_hash)?;
        Ok(Manifest {
            _memory_permit: Some(permit),
            ..manifest
        })
    })
    .await
}

fn verify_and_parse(
    bytes: &[u8],
    file: &str,
    expected: &str,
    check_hash: bool,
) -> Result<Manifest, String> {
    let check = hash::verify(expected, bytes);
    if check_hash && let HashCheck::Mismatch { actual } = &check {
        return Err(format!(
            "{file} does not match its manifestHash: \
             the channel says {expected}, the file has {actual}"
        ));
    }
    let verified = check == HashCheck::Verified;
    let manifest = Manifest::parse(bytes, verified).map_err(|error| error.in_file(file))?;
    if manifest.objects.is_empty() && !verified {
        return Err(format!(
            "{file} holds no objects; to uninstall, give the empty file's hash as manifestHash"
        ));
    }
    Ok(manifest)
}

/// A large file takes long enough to parse that it would hold up the caller's other tasks.
async fn parsing<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|panic| panic.to_string())?
}
