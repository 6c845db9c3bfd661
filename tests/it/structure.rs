//! The rules of docs/architecture.md that the compiler does not check. These need no lab.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The modules of `src/etcd`, level by level.
const ETCD_LEVELS: [&[&str]; 5] = [
    &["state"],
    &[
        "decide", "disk", "pod", "client", "peer", "scratch", "archive",
    ],
    &["observe"],
    &[
        "discover",
        "controller",
        "trial",
        "maintenance",
        "backup",
        "kops",
    ],
    &["commands", "restore", "objects", "adoption"],
];

/// Each source file under `src/<directory>`, without its tests and comments.
fn sources(directory: &str) -> Vec<(PathBuf, String)> {
    let mut pending = vec![
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src")
            .join(directory),
    ];
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name.ends_with("tests") || ["sample", "simulation"].contains(&name) {
            continue;
        }
        if path.is_dir() {
            pending.extend(
                fs::read_dir(&path)
                    .unwrap()
                    .map(|entry| entry.unwrap().path()),
            );
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        let code: Vec<_> = product
            .lines()
            .filter(|line| !line.trim().starts_with("//"))
            .collect();
        found.push((path, code.join("\n")));
    }
    assert!(!found.is_empty(), "src/{directory} has no sources");
    found
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// The words of the statements that import from this crate.
fn imported(code: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for start in ["use crate::", "use super::"] {
        for rest in code.split(start).skip(1) {
            found.extend(words(rest.split(';').next().unwrap()));
        }
    }
    found
}

/// The first word of a path, or of each path in a group such as `{a::b, c::{d, e}}`.
fn first_segments(path: &str) -> Vec<&str> {
    let mut starts = vec![0];
    let mut depth = 0;
    for (index, letter) in path.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' => depth -= 1,
            ',' if depth == 1 => starts.push(index),
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    let mut segments = Vec::new();
    for start in starts {
        let rest = path[start..].trim_start_matches(['{', ',', ' ', '\n']);
        segments.extend(words(rest).next().filter(|word| !word.is_empty()));
    }
    segments
}

#[test]
fn no_level_of_etcd_imports_a_later_one() {
    for (level, modules) in ETCD_LEVELS.iter().enumerate() {
        let later = ETCD_LEVELS[level + 1..].concat();
        for module in *modules {
            let directory = module.replace("archive", "backup/archive");
            for (path, code) in sources(&format!("etcd/{directory}")) {
                let code = code.replace("backup::archive", "archive");
                let wrong = imported(&code)
                    .into_iter()
                    .find(|word| later.contains(word));
                assert_eq!(wrong, None, "{}", path.display());
            }
        }
    }
}

#[test]
fn etcds_state_and_rules_are_pure() {
    for (path, code) in [sources("etcd/state"), sources("etcd/decide")].concat() {
        let impure = [
            "async",
            "tokio",
            "Host",
            "HostWriter",
            "Instant",
            "SystemTime",
        ];
        let wrong = words(&code).find(|word| impure.contains(word));
        assert_eq!(wrong, None, "{}", path.display());
        assert!(!code.contains("::now()"), "{}", path.display());
    }
}

#[test]
fn config_imports_only_the_model() {
    for (path, code) in sources("config") {
        for module in code.split("crate::").skip(1).flat_map(first_segments) {
            assert!(
                ["config", "model"].contains(&module),
                "{}: {module}",
                path.display()
            );
        }
    }
}

#[test]
fn only_app_and_the_commands_make_writers() {
    for (path, code) in sources("") {
        let is_allowed = path
            .components()
            .any(|part| part.as_os_str() == "app" || part.as_os_str() == "cli");
        assert!(
            is_allowed || !code.contains("HostWriter::new("),
            "{}",
            path.display()
        );
    }
}

#[test]
fn one_file_holds_the_clouds_feature_switches() {
    for (path, code) in sources("") {
        let is_allowed = path.ends_with("cloud/mod.rs");
        let clouds = [
            "aws",
            "azure",
            "digitalocean",
            "gce",
            "hetzner",
            "openstack",
        ];
        let has_switch = |cloud| code.contains(&format!("feature = \"{cloud}\""));
        assert!(
            is_allowed || !clouds.iter().any(has_switch),
            "{}",
            path.display()
        );
    }
}
