//! Reading kubeboot's own YAML files, with errors that name the line and the likely fix.

mod limits;
mod mappings;
mod skipping;

use std::fmt;

use anyhow::{Result, anyhow, bail};
pub use mappings::{UniqueMap, checked};
use serde::de::DeserializeOwned;

use super::{Versioned, check_format_version};

const MAX_MISTAKES: usize = 20;
/// A message may quote a value of any length.
const MAX_MESSAGE: usize = 400;
/// Keys whose nearest match at the top level would mislead, and what they belong under.
const NESTED_KEYS: [(&str, &str); 2] = [
    ("kubeadmConfig", "controlPlane"),
    ("kubernetesVersion", "controlPlane"),
];

/// Parses a file that people write, which came from `file`. An error has a line for each top-level
/// key that is wrong.
pub fn parse_settings<T: DeserializeOwned + Default>(
    file: impl fmt::Display,
    text: &str,
) -> Result<T> {
    check_limits(&file, text)?;
    let mut reader = skipping::SkippingReader::default();
    let mut mistakes = Vec::new();
    while mistakes.len() < MAX_MISTAKES {
        match reader.read(text).map_err(|error| describe(&file, &error)) {
            Ok(settings) if mistakes.is_empty() => return Ok(settings),
            Err(mistake) if !mistakes.contains(&mistake) => mistakes.push(mistake),
            _ => break,
        }
    }
    bail!(mistakes.join("\n"))
}

/// Parses a stored file, refusing a `formatVersion` that this release does not know.
pub fn parse_versioned<T: DeserializeOwned>(
    file: impl fmt::Display,
    text: &str,
    supported: u32,
) -> Result<T> {
    check_limits(&file, text)?;
    let explain = |error| anyhow!(describe(&file, &error));
    let Versioned { format_version } = serde_yaml::from_str(text).map_err(explain)?;
    check_format_version(&file, format_version, supported)?;
    serde_yaml::from_str(text).map_err(explain)
}

/// Parses a file of several documents whose keys another program defines. Empty ones are left out.
pub fn parse_documents(file: impl fmt::Display, text: &str) -> Result<Vec<serde_json::Value>> {
    check_limits(&file, text)?;
    // This reader takes `yes` for true, as Kubernetes' does.
    let parsed = serde_saphyr::from_multiple(text);
    let mut documents: Vec<serde_json::Value> = parsed.map_err(|error| {
        let message = error.without_snippet().to_string();
        anyhow!("{file}: {}", abridge(&message))
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn check_limits(file: &impl fmt::Display, text: &str) -> Result<()> {
    limits::check(text).map_err(|refusal| anyhow!(at_line(file, refusal.line, &refusal.cause)))
}

fn describe(file: &impl fmt::Display, error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    let Some(at) = error.location() else {
        return format!("{file}: {}", abridge(&message));
    };
    let position = format!(" at line {} column {}", at.line(), at.column());
    let message = message.replacen(&position, "", 1);
    at_line(file, at.line(), &suggest_key(&message).unwrap_or(message))
}

fn at_line(file: &impl fmt::Display, line: usize, message: &str) -> String {
    format!("{file}: line {line}: {}", abridge(message))
}

/// Makes a message one line, and cuts the middle out of a long one: its start says where, and its
/// end says why.
fn abridge(message: &str) -> String {
    let message = message.replace(char::is_control, " ");
    if message.len() <= MAX_MESSAGE {
        return message;
    }
    let head = message.floor_char_boundary(MAX_MESSAGE / 2);
    let tail = message.floor_char_boundary(message.len() - MAX_MESSAGE / 2);
    format!("{}…{}", &message[..head], &message[tail..])
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name only the nearest key.
fn suggest_key(message: &str) -> Option<String> {
    let (place, rest) = message.split_once("unknown field `")?;
    let (unknown, expected) = rest.split_once("`, expected")?;
    if let Some((_, parent)) = NESTED_KEYS.iter().find(|(key, _)| *key == unknown) {
        return Some(format!("{place}{unknown} must be indented under {parent}"));
    }
    let folded = unknown.to_lowercase().replace(['-', '_', ' '], "");
    let likeness = |known: &&str| {
        let known = known.to_lowercase();
        // The measure favours a common start, and so misses `version` for `kubernetesVersion`.
        let bonus = if known.ends_with(&folded) { 1.0 } else { 0.0 };
        strsim::jaro_winkler(&folded, &known) + bonus
    };
    let nearest = expected
        .split('`')
        .skip(1)
        .step_by(2)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!(
        "{place}unknown key {unknown:?}; the nearest known key is {nearest:?}"
    ))
}

#[cfg(test)]
mod tests {
    use serde::de::Error;

    use super::*;

    /// Fails if serde rewords the message that `suggest_key` takes apart.
    #[test]
    fn each_form_of_serdes_unknown_field_message_gives_a_suggestion() {
        const KEYS: &[&str] = &["clusterId", "master", "cloud"];
        for count in 1..=KEYS.len() {
            let error = serde_yaml::Error::unknown_field("cluster_id", &KEYS[..count]);
            assert_eq!(
                suggest_key(&error.to_string()).as_deref(),
                Some(r#"unknown key "cluster_id"; the nearest known key is "clusterId""#),
                "{error}"
            );
        }
    }

    #[test]
    fn a_tab_is_reported_on_its_own_line() {
        for (text, line) in [
            ("a: b\n\tc: d\n", 2),
            ("a: b\n\t\n\n\tc: d\n", 4),
            ("a:\n\t- b\n", 2),
        ] {
            let message = check_limits(&"file", text).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("file: line {line}: ")) && message.contains("tab"),
                "{text:?}: {message}"
            );
        }
    }
}
