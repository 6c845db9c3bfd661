//! The channel file: which addons there are, and which entry of each suits a Kubernetes version.

use std::sync::Arc;

use semver::Version;
use serde_json::Value;

use super::entry::{ChannelEntry, Spec};
use super::manifest::Manifest;
use super::{hash, normalize_keys, range};
use crate::object::text;
use crate::source::Location;
use crate::state::{AddonId, SYSTEM_NAMESPACE};
use crate::yaml::{self, Document, Error};

const MAX_ENTRIES: usize = 1_000;

/// A channel file, with its entries for all Kubernetes versions.
#[derive(Debug)]
pub(crate) struct Channel {
    pub entries: Vec<ChannelEntry>,
    /// Set when the file is a plain manifest, and so its own only addon.
    pub inline: Option<Arc<Manifest>>,
}

impl Channel {
    /// Reads a downloaded file: a list of addons, or a plain manifest.
    pub fn parse(bytes: &[u8], location: &Location) -> Result<Self, Error> {
        let decoded = yaml::decode(bytes)?;
        let Some(document) = addons_document(&decoded)? else {
            let manifest = Manifest::parse_decoded(&decoded, bytes, false)?;
            return Ok(Self::of_manifest(manifest, location));
        };
        let mut entries = entries(&document, location)?;
        // After a bracket or a quote, a cut would be one between two lines, which nothing shows.
        if !decoded.ends_with(['\n', '}', ']', '"', '\''])
            && let Some(last) = entries.last_mut()
        {
            last.doubt_its_end(&decoded);
        }
        Ok(Self {
            entries,
            inline: None,
        })
    }

    /// Named and hashed as kops does, so that both tools see the same addon.
    fn of_manifest(manifest: Manifest, location: &Location) -> Self {
        let name = format!(
            "manifest-{}",
            &hash::sha256(location.url().as_str().as_bytes())[..12]
        );
        let spec = Spec {
            manifest: location.url().to_string(),
            manifest_hash: manifest.content_hash.clone(),
            ..Spec::default()
        };
        let entry = ChannelEntry {
            id: AddonId::new(SYSTEM_NAMESPACE, &name),
            origin: location.short(),
            spec: Ok(spec),
        };
        Self {
            entries: vec![entry],
            inline: Some(Arc::new(manifest)),
        }
    }

    /// The entry to install for each addon, and a warning for each entry that was passed over.
    pub fn select(&self, kubernetes: &Version) -> (Vec<&ChannelEntry>, Vec<String>) {
        let mut chosen = Vec::<&ChannelEntry>::new();
        let mut warnings = Vec::new();
        for entry in &self.entries {
            let range = entry
                .spec
                .as_ref()
                .map_or("", |spec| spec.kubernetes_version.trim());
            match range::contains(range, kubernetes) {
                None if !range.is_empty() => {
                    warnings.push(format!(
                        "{}: skipped {}: cannot read kubernetesVersion {range:?}; \
                         write it like \">=1.30.0 <1.32.0\"",
                        entry.origin, entry.id.name
                    ));
                    continue;
                }
                Some(false) => continue,
                _ => {}
            }
            let same_addon = chosen
                .iter_mut()
                .find(|earlier| earlier.id.name == entry.id.name);
            match same_addon {
                None => chosen.push(entry),
                Some(earlier) if entry.replaces(earlier) => *earlier = entry,
                Some(_) => {}
            }
        }
        (chosen, warnings)
    }
}

/// The file's one `kind: Addons` document, or nothing if the file is a plain manifest.
pub(crate) fn addons_document(decoded: &str) -> Result<Option<Document>, Error> {
    let mut found = None;
    let mut count = 0;
    yaml::read(decoded, |mut document| {
        count += 1;
        if found.is_some() {
            return Err(Error::new(
                document.line,
                "a channel is one document; objects belong in a manifest",
            ));
        }
        normalize_channel_keys(&mut document.value);
        let kind = text(&document.value, "/kind").trim();
        let has_api_group = text(&document.value, "/apiVersion").contains('/');
        if count == 1 && kind.eq_ignore_ascii_case("Addons") && !has_api_group {
            found = Some(document);
        }
        Ok(())
    })?;
    if count == 0 {
        return Err(Error::new(
            1,
            "the file is empty; a channel with no addons has `addons: []`",
        ));
    }
    Ok(found)
}

fn normalize_channel_keys(channel: &mut Value) {
    for (place, known) in [
        ("", &["kind", "metadata", "spec"][..]),
        ("/metadata", &["name"]),
        ("/spec", &["addons"]),
    ] {
        if let Some(map) = channel.pointer_mut(place) {
            normalize_keys(map, known);
        }
    }
}

fn entries(document: &Document, location: &Location) -> Result<Vec<ChannelEntry>, Error> {
    let listed = match document.value.pointer("/spec/addons") {
        Some(Value::Array(listed)) => listed.as_slice(),
        None | Some(Value::Null)
            if document.value["spec"]
                .as_object()
                .is_some_and(|spec| spec.keys().all(|key| key == "addons")) =>
        {
            &[]
        }
        _ => {
            return Err(Error::new(
                document.line,
                "a channel needs a list at spec.addons",
            ));
        }
    };
    if listed.len() > MAX_ENTRIES {
        return Err(Error::new(
            document.line,
            format!("more than {MAX_ENTRIES} entries in one channel"),
        ));
    }
    // Every entry copies the name, so cut it short: 64 characters are still too long to be valid.
    let default_name: String = text(&document.value, "/metadata/name")
        .chars()
        .take(64)
        .collect();
    let mut entries = Vec::new();
    for (index, value) in listed.iter().enumerate() {
        if value.is_null() {
            continue;
        }
        let line = document.entry_lines.get(index).unwrap_or(&document.line);
        let origin = format!("{}:{line}", location.short());
        entries.push(ChannelEntry::new(value, &default_name, origin));
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(addons: &str) -> Channel {
        let text =
            format!("kind: Addons\nmetadata: {{name: default-name}}\nspec:\n  addons:\n{addons}");
        Channel::parse(text.as_bytes(), &Location::parse("/c.yaml").unwrap()).unwrap()
    }

    fn chosen(addons: &str, minor: u64) -> Vec<String> {
        let channel = parse(addons);
        let (entries, _) = channel.select(&Version::new(1, minor, 0));
        entries
            .iter()
            .map(|entry| entry.spec.as_ref().unwrap().manifest.clone())
            .collect()
    }

    #[test]
    fn the_kubernetes_version_picks_the_entry() {
        let addons = concat!(
            "  - {manifest: old, id: 1, kubernetesVersion: <1.30.0}\n",
            "  - {manifest: new, id: 2, kubernetesVersion: '>=1.30.0'}\n",
        );
        assert_eq!(chosen(addons, 29), ["old"]);
        assert_eq!(chosen(addons, 30), ["new"]);
    }

    #[test]
    fn the_last_differing_entry_wins_and_version_breaks_a_tie() {
        assert_eq!(
            chosen(
                concat!(
                    "  - {manifest: a, id: a, version: 2.0.0}\n",
                    "  - {manifest: b, id: b, version: 1.0.0}\n",
                ),
                30
            ),
            ["b"]
        );
        assert_eq!(
            chosen(
                concat!(
                    "  - {manifest: a, version: 1.9.0}\n",
                    "  - {manifest: b, version: 1.10.0}\n",
                    "  - {manifest: c, version: 1.2.0}\n",
                ),
                30
            ),
            ["b"]
        );
    }

    #[test]
    fn an_unreadable_range_skips_the_entry_with_a_warning() {
        let channel = parse("  - {manifest: a, kubernetesVersion: ^1.30}\n");
        let (entries, warnings) = channel.select(&Version::new(1, 30, 0));
        assert!(entries.is_empty());
        assert!(
            warnings[0].starts_with("/c.yaml:5: skipped default-name"),
            "{warnings:?}"
        );
    }

    #[test]
    fn a_last_line_with_no_end_is_doubted_only_where_a_cut_would_do_harm() {
        let is_doubted = |rest| {
            let channel = parse(&format!("  - manifest: a\n    {rest}"));
            channel.entries[0].spec.as_ref().unwrap().may_be_cut
        };
        assert!(
            is_doubted("manifestHash: 42f8db")
                && is_doubted("prune: {kinds: [{kind: Pod}]}\n    id: a")
        );
        assert!(!is_doubted("manifestHash: v2") && !is_doubted("manifestHash: 42f8db\n"));
        assert!(!is_doubted("prune: {kinds: [{kind: Pod}]}"));
    }

    #[test]
    fn too_many_entries_are_refused() {
        let text = format!(
            "kind: Addons\nspec: {{addons: [{}]}}",
            "{},".repeat(MAX_ENTRIES + 1)
        );
        let error =
            Channel::parse(text.as_bytes(), &Location::parse("/c.yaml").unwrap()).unwrap_err();
        assert!(error.message.contains("1000 entries"));
    }

    #[test]
    fn the_case_of_a_key_does_not_matter() {
        assert!(chosen("  - {manifest: a, kubernetesversion: <1.30.0}\n", 30).is_empty());
        let text = "Kind: addons\nSpec: {Addons: [{Name: a, NameSpace: b, MANIFEST: c}]}\n";
        let entry = &Channel::parse(text.as_bytes(), &Location::parse("/c.yaml").unwrap())
            .unwrap()
            .entries[0];
        assert_eq!(
            (&entry.id, entry.warnings()),
            (&AddonId::new("b", "a"), vec![])
        );
    }

    #[test]
    fn a_hash_that_is_nearly_a_digest_is_warned_of() {
        let warnings = |hash: &str| {
            parse(&format!("  - {{manifest: a, manifestHash: '{hash}'}}\n")).entries[0].warnings()
        };
        let digest = hash::sha256(b"");
        assert!(warnings(&digest[1..])[0].starts_with("/c.yaml:5: manifestHash has 63 characters"));
        for damaged in [
            format!("{digest}0"),
            format!("sha256:{digest}"),
            digest.replace('0', "O"),
            digest[..32].into(),
        ] {
            assert_eq!(warnings(&damaged).len(), 1, "{damaged}");
        }
        for fine in [&digest, &digest[..40], "", "v2", "42f8dbf"] {
            assert!(warnings(fine).is_empty(), "{fine}");
        }
    }

    #[test]
    fn a_bad_entry_fails_alone_with_its_line() {
        let channel = parse(concat!(
            "  - {name: a, manifest: a, selector: null, prune: null}\n",
            "  - {name: b, manifest: b, prune: {kinds: [{kind: Pod, labelselector: x}]}}\n",
            "  - {name: c/d, manifest: c}\n",
            "  - {name: e, manifest: e, needsRollingUpdate: masters}\n",
        ));
        let errors: Vec<_> = channel
            .entries
            .iter()
            .map(|entry| entry.spec.clone().err().unwrap_or_default())
            .collect();
        assert_eq!(errors[0], "");
        assert!(
            errors[1].starts_with("/c.yaml:6: prune: unknown field `labelselector`"),
            "{errors:?}"
        );
        assert!(errors[2].starts_with("/c.yaml:7: name"), "{errors:?}");
        assert!(errors[3].contains("control-plane"), "{errors:?}");
    }
}
