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

/// Parses a file that people write, which came from `file`. An error has a line for each top-level key that is wrong.
pub fn parse_settings<T: DeserializeOwned + Default>(
    file: impl fmt::Display,
    text: &str,
) -> Result<T> {
    check_limits(&file, text)?;
    let (mut reader, mut mistakes) = (skipping::SkippingReader::default(), Vec::new());
    while mistakes.len() < MAX_MISTAKES {
        match reader
            .read(text)
            .map_err(|error| describe(&file, text, &error))
        {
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
    let explain = |error| anyhow!(describe(&file, text, &error));
    let Versioned { format_version } = serde_yaml::from_str(text).map_err(explain)?;
    check_format_version(&file, format_version, supported)?;
    serde_yaml::from_str(text).map_err(explain)
}

fn check_limits(file: &impl fmt::Display, text: &str) -> Result<()> {
    limits::check(text).map_err(|(line, message)| anyhow!(at_line(file, text, line, &message)))
}

fn describe(file: &impl fmt::Display, text: &str, error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    let Some(at) = error.location() else {
        return format!("{file}: {}", abridge(&message));
    };
    let message = message.replacen(
        &format!(" at line {} column {}", at.line(), at.column()),
        "",
        1,
    );
    at_line(
        file,
        text,
        at.line(),
        &suggest_key(&message).unwrap_or(message),
    )
}

fn at_line(file: &impl fmt::Display, text: &str, mut line: usize, message: &str) -> String {
    let mut tabbed = (1..)
        .zip(text.lines())
        .filter(|(_, text)| text.trim_start_matches(' ').starts_with('\t'));
    // The parser blames the line before, whose value a tab seems to continue.
    let reach = if message.ends_with("found a tab") {
        usize::MAX
    } else {
        line
    };
    let mut hint = "";
    if let Some((number, _)) = tabbed.find(|(number, _)| (line..=reach).contains(number)) {
        (line, hint) = (number, "; indent with spaces, not tabs");
    } else if text
        .lines()
        .skip(line.saturating_sub(2))
        .take(2)
        .any(|text| text.contains('\u{a0}'))
    {
        hint = "; this line or the one before has a no-break space";
    }
    format!("{file}: line {line}: {}{hint}", abridge(message))
}

/// One line. The start says where, and the end says why.
fn abridge(message: &str) -> String {
    let message = message.replace(char::is_control, " ");
    if message.len() <= MAX_MESSAGE {
        return message;
    }
    let [head, tail] = [MAX_MESSAGE / 2, message.len() - MAX_MESSAGE / 2]
        .map(|at| message.floor_char_boundary(at));
    format!("{}…{}", &message[..head], &message[tail..])
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name only the nearest key.
fn suggest_key(message: &str) -> Option<String> {
    let (place, rest) = message.split_once("unknown field `")?;
    let (unknown, expected) = rest.split_once("`, expected")?;
    let folded = unknown.to_lowercase().replace(['-', '_', ' '], "");
    let likeness = |known: &&str| strsim::jaro_winkler(&folded, &known.to_lowercase());
    let nearest = expected
        .split('`')
        .skip(1)
        .step_by(2)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!(
        "{place}unknown key {unknown:?}; the nearest known key is {nearest:?}"
    ))
}
