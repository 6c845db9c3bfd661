//! Sets one entry in a channel's text. Comments and the other entries stay as they are.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::Request;
use crate::format::channel::addons_document;
use crate::object::{items, text};
use crate::yaml::{self, Document};

/// Keys and their values.
type Fields<'a> = Vec<(&'a str, &'a str)>;

/// The new text, and whether the entry was added.
pub(super) fn with_entry(
    old: &[u8],
    request: &Request,
    manifest: &str,
    hash: &str,
) -> Result<(String, bool)> {
    let old = yaml::decode(old).map_err(describe)?;
    let document = parse(&old)?;
    let index = find_entry(&document.value, request)?;
    let mut fields = Fields::new();
    if index.is_none() {
        fields.push(("name", request.addon));
        fields.extend(
            request
                .kubernetes_version
                .map(|range| ("kubernetesVersion", range)),
        );
    }
    fields.extend(request.id.map(|id| ("id", id)));
    fields.extend([("manifest", manifest), ("manifestHash", hash)]);

    let expected = with_fields(&document.value, index, &fields)?;
    if expected == document.value {
        return Ok((old.into_owned(), false));
    }
    if old.trim_start().starts_with('{') {
        return Ok((format!("{expected:#}\n"), index.is_none()));
    }
    // The edit knows only the usual layout, so its result is read back.
    let edited = edit_lines(&old, &document, index, &fields);
    match edited.filter(|new| parse(new).is_ok_and(|read| read.value == expected)) {
        Some(new) => Ok((new, index.is_none())),
        None => bail!(
            "its layout cannot be edited safely; write the list of addons with dashes, and one `key: value` on each line"
        ),
    }
}

fn describe(error: yaml::Error) -> anyhow::Error {
    anyhow!(error.in_file("line").replacen(':', " ", 1))
}

fn parse(text: &str) -> Result<Document> {
    addons_document(text)
        .map_err(describe)?
        .context("it is not a channel: it lacks `kind: Addons`")
}

fn find_entry(channel: &Value, request: &Request) -> Result<Option<usize>> {
    let mut found = Vec::new();
    for (index, entry) in items(channel, "/spec/addons").iter().enumerate() {
        let name = entry["name"]
            .as_str()
            .unwrap_or(text(channel, "/metadata/name"));
        let range = text(entry, "/kubernetesVersion").trim();
        if name.trim() == request.addon
            && request
                .kubernetes_version
                .is_none_or(|it| it.trim() == range)
        {
            found.push(index);
        }
    }
    ensure!(
        found.len() < 2,
        "it has {} entries for {}; pick one with --kubernetes-version",
        found.len(),
        request.addon
    );
    Ok(found.pop())
}

/// The channel as it must read afterwards.
fn with_fields(channel: &Value, index: Option<usize>, fields: &Fields) -> Result<Value> {
    let mut entries = items(channel, "/spec/addons").to_vec();
    if index.is_none() {
        entries.push(json!({}));
    }
    let position = index.unwrap_or(entries.len() - 1);
    let entry = entries[position]
        .as_object_mut()
        .context("its entry is not a map")?;
    for (key, value) in fields {
        entry.retain(|other, _| !other.eq_ignore_ascii_case(key));
        entry.insert(key.to_string(), (*value).into());
    }
    let mut channel = channel.clone();
    let spec = channel.get_mut("spec").and_then(Value::as_object_mut);
    let spec = spec.filter(|spec| {
        spec.get("addons")
            .is_some_and(|it| it.is_array() || it.is_null())
    });
    spec.context("a channel needs a list at spec.addons")?
        .insert("addons".into(), entries.into());
    Ok(channel)
}

fn edit_lines(
    old: &str,
    document: &Document,
    index: Option<usize>,
    fields: &Fields,
) -> Option<String> {
    let mut lines = Vec::from_iter(old.lines().map(str::to_owned));
    match index {
        Some(index) => {
            let first = document.entry_lines.get(index)?.checked_sub(1)?;
            for (key, value) in fields {
                set_field(&mut lines, first, key, value)?;
            }
        }
        None => append_entry(&mut lines, document, fields)?,
    }
    let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    Some(lines.join(ending) + ending)
}

/// `first` is the line of the entry's first key.
fn set_field(lines: &mut Vec<String>, first: usize, key: &str, value: &str) -> Option<()> {
    let column = key_column(lines.get(first)?);
    let end = end_of_entry(lines, first);
    let has_key = |line: &String| {
        key_column(line) == column
            && line[column..]
                .split(':')
                .next()
                .is_some_and(|it| it.trim().eq_ignore_ascii_case(key))
    };
    match lines[first..end].iter_mut().find(|line| has_key(line)) {
        Some(line) => line.replace_range(column.., &field(key, value)),
        None => lines.insert(end, " ".repeat(column) + &field(key, value)),
    }
    Some(())
}

fn append_entry(lines: &mut Vec<String>, document: &Document, fields: &Fields) -> Option<()> {
    let (at, dash) = match document.entry_lines.last() {
        Some(last) => {
            let first = last.checked_sub(1)?;
            let dashed = lines
                .get(..=first)?
                .iter()
                .rfind(|line| line.trim_start().starts_with('-'))?;
            (end_of_entry(lines, first), indentation(dashed))
        }
        None => {
            let at = lines
                .iter()
                .position(|line| line.trim_start().starts_with("addons:"))?;
            lines[at] = lines[at].replace(" []", "");
            (at + 1, indentation(&lines[at]) + 2)
        }
    };
    for (count, (key, value)) in fields.iter().enumerate() {
        let mark = if count == 0 { '-' } else { ' ' };
        lines.insert(
            at + count,
            format!("{}{mark} {}", " ".repeat(dash), field(key, value)),
        );
    }
    Some(())
}

/// The line after the entry's last, not counting comments that follow it.
fn end_of_entry(lines: &[String], first: usize) -> usize {
    let column = key_column(&lines[first]);
    let mut end = first + 1;
    for (index, line) in lines.iter().enumerate().skip(end) {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        if indentation(line) < column {
            break;
        }
        end = index + 1;
    }
    end
}

/// A JSON string is one in YAML too, and is never taken for a number.
fn field(key: &str, value: &str) -> String {
    format!("{key}: {}", Value::from(value))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn key_column(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '-']).len()
}
