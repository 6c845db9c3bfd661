//! Reads YAML and JSON the way kubectl does, within fixed limits.
//!
//! No error quotes the input: any line of it may be a Secret's value.

mod kubectl;
mod scalar;
mod tree;

use std::borrow::Cow;
use std::fmt;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

/// One non-empty document of a file.
#[derive(Debug)]
pub(crate) struct Document {
    pub line: usize,
    pub value: Value,
    /// Where each entry of a List's `items` or of a channel's `addons` begins.
    pub entry_lines: Vec<usize>,
}

/// A mistake in a file, with its line.
#[derive(Debug)]
pub(crate) struct Error {
    line: usize,
    pub message: String,
}

impl Error {
    pub fn new(line: usize, message: impl fmt::Display) -> Self {
        Self {
            line,
            message: message.to_string(),
        }
    }

    /// The error as `file:line: message`.
    pub fn in_file(&self, file: impl fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}

/// Hands over the documents one at a time, so that a large file is never held as one tree.
pub(crate) fn read(
    text: &str,
    mut each: impl FnMut(Document) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = text.trim_start_matches('\u{feff}');
    if kubectl::is_json_stream(text) {
        return read_json(text, &mut each);
    }
    tree::read(&kubectl::mend_separators(text), &mut each)
}

/// The text of a file: UTF-8, unless a byte-order mark says UTF-16.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    if encoding != UTF_8 {
        return Err(Error::new(1, "not valid UTF-16"));
    }
    let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
    Err(Error::new(1 + newlines(valid), "not valid UTF-8"))
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn read_json(text: &str, each: &mut dyn FnMut(Document) -> Result<(), Error>) -> Result<(), Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        if values.next().is_none() {
            return Ok(());
        }
        let json = &text[start..values.byte_offset()];
        // Count the values before parsing: a tree can be many times the size of its text.
        // A comma or an opening bracket precedes each value.
        let count = json.bytes().filter(|byte| b",[{".contains(byte)).count();
        tree::check_count(count, line)?;
        let mut value = serde_json::from_str(json).map_err(|error| Error::new(line, error))?;
        scalar::round_whole_floats(&mut value);
        each(Document {
            line,
            value,
            entry_lines: Vec::new(),
        })?;
    }
}

#[cfg(test)]
mod tests;
