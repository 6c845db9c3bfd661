//! Joins manifests into one text. Each document keeps its own words and comments.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::format::manifest::Manifest;
use crate::object::{Object, ObjectId, text};
use crate::source::{MAX_FILE_BYTES, check_size, open_regular};
use crate::yaml;

const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 16;
/// Files which show that a directory is a tool's input, and the command that renders it.
const TEMPLATES: [(&str, &str); 4] = [
    ("Chart.yaml", "helm template --include-crds"),
    ("kustomization.yaml", "kustomize build"),
    ("kustomization.yml", "kustomize build"),
    ("Kustomization", "kustomize build"),
];

/// The manifest so far.
#[derive(Default)]
struct Joined {
    text: String,
    /// The file that has each object.
    sources: HashMap<ObjectId, String>,
}

/// The text, and the number of its objects. `-` is standard input.
pub(super) fn manifest(from: &Path) -> Result<(String, usize)> {
    let mut joined = Joined::default();
    if from == Path::new("-") {
        joined.add("standard input", std::io::stdin())?;
    } else {
        let mut files = Vec::new();
        list(from, 0, &mut files)?;
        for path in files {
            let name = path.display().to_string();
            let file = open_regular(&path).with_context(|| format!("cannot read {name}"))?;
            joined.add(&name, file)?;
        }
    }
    // An empty manifest with its hash would uninstall the addon.
    ensure!(
        !joined.sources.is_empty(),
        "--from {} gave no objects, so nothing was written",
        from.display()
    );
    let whole = Manifest::parse(joined.text.as_bytes(), true)
        .map_err(|error| anyhow!("the files together: {}", error.message))?;
    Ok((joined.text, whole.objects.len()))
}

/// Adds the manifests under `path`, in the order of their names.
fn list(path: &Path, depth: usize, into: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if depth == 0
            || ["yaml", "yml", "json"]
                .iter()
                .any(|known| extension == *known)
        {
            into.push(path.into());
        }
        ensure!(into.len() <= MAX_FILES, "more than {MAX_FILES} files");
        return Ok(());
    }
    let shown = path.display();
    ensure!(
        depth < MAX_DEPTH,
        "{shown} is more than {MAX_DEPTH} directories deep; is a link a loop?"
    );
    for (file, command) in TEMPLATES {
        ensure!(
            !path.join(file).exists(),
            "{shown} has a {file}; pipe `{command} {shown}` into --from -"
        );
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(path).with_context(|| format!("cannot read {shown}"))? {
        names.push(entry?.file_name());
    }
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    for name in names {
        list(&path.join(name), depth + 1, into)?;
    }
    Ok(())
}

impl Joined {
    fn add(&mut self, source: &str, reader: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        reader
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {source}"))?;
        check_size(self.text.len() + bytes.len()).context("the manifest")?;
        let in_source = |error: yaml::Error| anyhow!(error.in_file(source));
        let text = yaml::decode(&bytes)
            .map_err(in_source)?
            .replace("\r\n", "\n");
        // Whole first, so that an error has the file's own line.
        Manifest::parse(text.as_bytes(), true).map_err(in_source)?;
        for document in documents(&text) {
            let objects = Manifest::parse(document.as_bytes(), true)
                .map_err(in_source)?
                .objects;
            match &objects[..] {
                [] => continue,
                [only] if is_hook_for_another_time(only) => {
                    tracing::warn!(
                        "left out {}: Helm runs it only for a test, a deletion or a rollback",
                        only.id
                    );
                    continue;
                }
                _ => {}
            }
            for object in &objects {
                if let Some(other) = self.sources.insert(object.id.clone(), source.into()) {
                    bail!("{} is in {other}, and again in {source}", object.id);
                }
            }
            self.push(document);
        }
        Ok(())
    }

    fn push(&mut self, document: &str) {
        // JSON may have tabs, and several objects with nothing between them. YAML may not.
        let values = serde_json::Deserializer::from_str(document).into_iter::<serde_json::Value>();
        if let Ok(values) = values.collect::<Result<Vec<_>, _>>() {
            for value in values {
                self.text += &format!("---\n{value:#}\n");
            }
            return;
        }
        if !starts_document(document) {
            self.text += "---\n";
        }
        self.text += document;
        if !document.ends_with('\n') {
            self.text.push('\n');
        }
    }
}

fn starts_document(line: &str) -> bool {
    line.strip_prefix("---")
        .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// In YAML, such a line always starts a document.
fn documents(text: &str) -> Vec<&str> {
    let mut documents = Vec::new();
    let (mut start, mut end) = (0, 0);
    for line in text.split_inclusive('\n') {
        if starts_document(line) {
            documents.push(&text[start..end]);
            start = end;
        }
        end += line.len();
    }
    documents.push(&text[start..]);
    documents
}

/// `helm template` prints every hook. One that cleans up after an uninstall must not run at an install.
fn is_hook_for_another_time(object: &Object) -> bool {
    let value = object.value();
    let hooks = text(&value, "/metadata/annotations/helm.sh~1hook");
    !hooks.is_empty() && !hooks.contains("install") && !hooks.contains("upgrade")
}
