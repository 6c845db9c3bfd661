//! Builds JSON values from the YAML parser's events: anchors, merge keys and the limits on both.
//!
//! `serde_saphyr`'s own deserializer is not used, since it gives other objects than kubectl does.
//! It keeps the keys `yes` and `0x10` as written, where kubectl makes them `true` and `16`. It lets
//! a key win over a later `<<`, where kubectl takes the later value. It refuses `1e400`, which is a
//! string to kubectl. `tests/it/addons/yaml.rs` compares this loader with the real kubectl.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput,
};

use super::{Document, Error, scalar};

/// The deepest real CRDs nest about 30 levels.
pub(super) const MAX_DEPTH: usize = 100;
/// Far more than fits in the 3 MiB that the API server takes for one object.
const MAX_VALUES: usize = 1_000_000;
/// What anchors and aliases may copy in one file.
const MAX_COPIED_VALUES: usize = 250_000;
const MAX_COPIED_BYTES: usize = 16 << 20;

/// Calls `each` with every document that is not empty.
pub(super) fn read(
    text: &str,
    each: &mut dyn FnMut(Document) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut builder = Builder {
        parser: Parser::new_from_str_with_options(text, options),
        anchors: HashMap::new(),
        entry_lines: Vec::new(),
        values: 0,
        copied: Size::default(),
    };
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
            (event, line) => {
                builder.anchors.clear();
                builder.values = 0;
                let value = builder.node(event, line, 0, false)?;
                let entry_lines = std::mem::take(&mut builder.entry_lines);
                if !value.is_null() {
                    each(Document {
                        line,
                        value,
                        entry_lines,
                    })?;
                }
            }
        }
    }
}

/// How much a value holds, for the limits on aliases.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl Size {
    fn of(value: &Value) -> Self {
        let mut size = Self {
            values: 1,
            bytes: value.as_str().map_or(0, str::len),
            depth: 0,
        };
        match value {
            Value::Array(items) => {
                for item in items {
                    size.add_child(0, item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    size.add_child(key.len(), field);
                }
            }
            _ => {}
        }
        size
    }

    fn add_child(&mut self, key_bytes: usize, child: &Value) {
        let child = Self::of(child);
        self.values += child.values;
        self.bytes += key_bytes + child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }

    /// Adds a copy to this running total, and fails if that passes a limit.
    fn charge(&mut self, copy: Self, line: usize) -> Result<(), Error> {
        self.values += copy.values;
        self.bytes += copy.bytes;
        if self.values > MAX_COPIED_VALUES || self.bytes > MAX_COPIED_BYTES {
            let limit = format!(
                "{MAX_COPIED_VALUES} values or {} MiB",
                MAX_COPIED_BYTES >> 20
            );
            return Err(Error::new(
                line,
                format!("aliases expand to more than {limit}"),
            ));
        }
        Ok(())
    }
}

/// The state of reading one file.
struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Value, Size)>,
    entry_lines: Vec<usize>,
    /// How many values the current document has so far.
    values: usize,
    /// What anchors and aliases have copied in the whole file.
    copied: Size,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(syntax_error(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The value that begins with `event`. With `note_lines`, a list records its items' lines.
    fn node(
        &mut self,
        event: Event<'a>,
        line: usize,
        depth: usize,
        note_lines: bool,
    ) -> Result<Value, Error> {
        self.values += 1;
        check_count(self.values, line)?;
        check_depth(depth, line)?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let tag = tag.as_ref().map(|tag| {
                    tag.suffix_in_namespace("tag:yaml.org,2002:")
                        .unwrap_or_default()
                });
                let value = scalar::resolve(&text, style == ScalarStyle::Plain, tag.as_deref());
                (value.map_err(|message| Error::new(line, message))?, anchor)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth, note_lines)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => return self.alias(anchor, line, depth),
            _ => return Err(Error::new(line, "expected a value")),
        };
        if anchor != 0 {
            let size = Size::of(&value);
            self.copied.charge(size, line)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Value, Error> {
        let Some((value, size)) = self.anchors.get(&anchor) else {
            return Err(Error::new(
                line,
                "an alias must follow its anchor's whole value, in the same document",
            ));
        };
        self.copied.charge(*size, line)?;
        check_depth(depth + size.depth, line)?;
        Ok(value.clone())
    }

    fn sequence(&mut self, depth: usize, note_lines: bool) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(items.into());
            }
            if note_lines {
                self.entry_lines.push(line);
            }
            items.push(self.node(event, line, depth + 1, false)?);
        }
    }

    /// A later key replaces an earlier one, merged or not.
    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        let mut fields = Map::new();
        loop {
            let (event, key_line) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                return Ok(fields.into());
            }
            let merges =
                matches!(&event, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<");
            let key = match self.node(event, key_line, depth + 1, false)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    return Err(Error::new(
                        key_line,
                        "a key must be a string, a number or a boolean",
                    ));
                }
            };
            let (event, line) = self.next()?;
            let note_lines = matches!((depth, key.as_str()), (0, "items") | (1, "addons"));
            let value = self.node(event, line, depth + 1, note_lines)?;
            if merges {
                merge(&mut fields, value, key_line)?;
            } else {
                fields.insert(key, value);
            }
        }
    }
}

fn merge(fields: &mut Map<String, Value>, from: Value, line: usize) -> Result<(), Error> {
    let sources = match from {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(Error::new(line, "<< takes a map or a list of maps"));
        };
        fields.extend(source);
    }
    Ok(())
}

/// Fails if one document has too many values.
pub(super) fn check_count(values: usize, line: usize) -> Result<(), Error> {
    if values > MAX_VALUES {
        return Err(Error::new(
            line,
            format!("more than {MAX_VALUES} values in one document"),
        ));
    }
    Ok(())
}

fn check_depth(depth: usize, line: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::new(
            line,
            format!("nested more than {MAX_DEPTH} levels deep"),
        ));
    }
    Ok(())
}

fn syntax_error(error: &ScanError) -> Error {
    let line = error.marker().line();
    match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => {
            Error::new(line, "a character that cannot stand here unquoted")
        }
        _ => Error::new(line, error.info()),
    }
}
