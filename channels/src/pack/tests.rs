//! `pack`, on files as people keep them.

use super::*;
use crate::format::channel::Channel;
use crate::format::manifest::Manifest;
use crate::source::Location;

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const REQUEST: Request = Request {
    addon: "dns",
    id: None,
    kubernetes_version: None,
};

/// Packs these files into a channel with this text. Gives the channel and the manifest.
fn packed(
    channel: Option<&str>,
    files: &[(&str, &str)],
    request: &Request,
) -> Result<(String, Manifest)> {
    let root = tempfile::tempdir()?;
    let (from, into) = (root.path().join("in"), root.path().join("channel.yaml"));
    fs::create_dir(&from)?;
    for (name, text) in files {
        fs::create_dir_all(from.join(name).parent().unwrap())?;
        fs::write(from.join(name), text)?;
    }
    if let Some(text) = channel {
        fs::write(&into, text)?;
    }
    let result = pack(request, &from, &into, false);
    if result.is_err() {
        assert_eq!(fs::read_to_string(&into).ok().as_deref(), channel);
    }
    let bytes = fs::read(root.path().join(result?.manifest))?;
    assert!(!pack(request, &from, &into, false)?.changed);
    let text = fs::read_to_string(&into)?;
    let entries = Channel::parse(text.as_bytes(), &Location::parse("/c").unwrap())
        .unwrap()
        .entries;
    let verifies = |hash: &str| hash::verify(hash, &bytes) == hash::HashCheck::Verified;
    assert!(
        entries
            .iter()
            .any(|it| it.id.name == "dns" && verifies(&it.spec.as_ref().unwrap().manifest_hash))
    );
    Ok((text, Manifest::parse(&bytes, true).unwrap()))
}

#[test]
fn the_entry_is_set_and_the_rest_of_the_channel_stays_as_typed() {
    for channel in [
        "kind: Addons\nspec:\n  addons: []\n",
        "kind: Addons\nspec:\n  addons:\n  - name: other # ours\n    id: 1.10\n    manifest: o.yaml",
        "kind: Addons\r\nspec:\r\n  addons:\r\n    - manifest: old.yaml\r\n      name: dns\r\n      needsPKI: yes\r\n    # next\r\n    - name: o\r\n      manifest: o.yaml\r\n",
        "spec:\n  addons:\n  -\n    name: dns\n    manifesthash: old\n    manifest: old.yaml\n    dependsOn:\n    - o\nkind: Addons\n",
    ] {
        let (text, _) = packed(Some(channel), &[("a.yaml", MAP)], &REQUEST).unwrap();
        for line in channel
            .lines()
            .filter(|line| !line.contains("old") && !line.contains("[]"))
        {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
    let json = r#"{"kind": "Addons", "spec": {"addons": [{"name": "o", "manifest": "o.yaml"}]}}"#;
    assert!(
        packed(Some(json), &[("a.yaml", MAP)], &REQUEST)
            .unwrap()
            .0
            .contains("o.yaml")
    );
}

#[test]
fn an_id_stays_text() {
    let request = Request {
        id: Some("1.10\nprune: x"),
        ..REQUEST
    };
    let (text, _) = packed(None, &[("a.yaml", MAP)], &request).unwrap();
    assert!(text.contains(r#"id: "1.10\nprune: x""#), "{text}");
}

#[test]
fn files_of_any_kind_are_joined_but_helms_hooks_for_other_times_are_left_out() {
    let hook = |name: &str, when: &str| {
        format!(
            "---\napiVersion: v1\nkind: Pod\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: '{when}'}}}}\n"
        )
    };
    let hooks =
        hook("setup", "pre-install,pre-delete") + &hook("wipe", "pre-delete") + &hook("t", "test");
    let json =
        "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Secret\", \"metadata\": {\"name\": \"j\"}}";
    let windows = format!("\u{feff}{}", MAP.trim().replace('\n', "\r\n"));
    let files = [
        ("a.YML", windows.as_str()),
        ("b/c.json", json),
        ("d.yaml", &hooks),
        (".git/e.yaml", "{"),
        ("README.md", "{"),
    ];
    let (_, manifest) = packed(None, &files, &REQUEST).unwrap();
    assert_eq!(
        Vec::from_iter(manifest.objects.iter().map(|it| &it.id.name)),
        ["a", "j", "setup"]
    );
}

#[test]
fn a_mistake_is_named_and_leaves_the_channel_alone() {
    let two = "kind: Addons\nspec:\n  addons:\n  - {name: dns, manifest: a}\n  - {name: dns, manifest: b}\n";
    let one = two.replacen("dns", "o", 1);
    let map = [("a.yaml", MAP)];
    for (channel, files, words) in [
        (None, &[("a.yaml", "# nothing")][..], "no objects"),
        (None, &[("a.yaml", MAP), ("b.yaml", MAP)], "and again in"),
        (None, &[("values.yaml", "replicas: 2")], "values.yaml:1"),
        (None, &[("Chart.yaml", "")], "helm template"),
        (Some(MAP), &map, "not a channel"),
        (Some(two), &map, "--kubernetes-version"),
        (Some(&one), &map, "cannot be edited safely"),
    ] {
        let problem = format!("{:#}", packed(channel, files, &REQUEST).unwrap_err());
        assert!(problem.contains(words), "{problem}");
    }
}
