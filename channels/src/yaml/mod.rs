//! Reads YAML and JSON the way kubectl does, within fixed limits.
//!
//! No error quotes the input: any line of it may be a Secret's value.

mod kubectl;
mod scalar;
mod tree;

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

/// One non-empty document of a file.
#[derive(Debug)]
pub(crate) struct Document {
    pub line: usize,
    pub value: Value,
    /// Where each entry of a List's `items` or of a channel's `addons` begins.
    pub entry_lines: Vec<usize>,
}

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

    pub fn in_file(&self, file: impl fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}

/// Hands over the documents one at a time, so that a large file is never held as one tree.
pub(crate) fn read(
    bytes: &[u8],
    mut each: impl FnMut(Document) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if kubectl::is_json_stream(text) {
        return read_json(text, &mut each);
    }
    tree::read(&kubectl::mend_separators(text), &mut each).map_err(|mut error| {
        // Text that was copied from a web page has them, and they look like spaces.
        if text
            .lines()
            .skip(error.line.saturating_sub(2))
            .take(2)
            .any(|line| line.contains('\u{a0}'))
        {
            error.message += "; this line or the one before has a no-break space";
        }
        error
    })
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => {
            return str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
                Error::new(
                    1 + newlines(&bytes[..error.valid_up_to()]),
                    "not valid UTF-8",
                )
            });
        }
    };
    let (pairs, odd) = rest.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    match String::from_utf16(&units) {
        Ok(text) if odd.is_empty() => Ok(Cow::Owned(text)),
        _ => Err(Error::new(1, "not valid UTF-16")),
    }
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn read_json(text: &str, each: &mut dyn FnMut(Document) -> Result<(), Error>) -> Result<(), Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        if values.next().is_none() {
            return Ok(());
        }
        let json = &text[start..values.byte_offset()];
        // One of these precedes each value. Counted first, since a tree can be many times the size of its text.
        tree::check_count(
            json.bytes().filter(|byte| b",[{".contains(byte)).count(),
            line,
        )?;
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
