//! Measures a file before serde_yaml sees it, since serde_yaml takes quadratic time over deep
//! nesting and copies aliases freely. serde_saphyr's own budget check would not do: it counts
//! aliases, but not what they expand to.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScanError};

/// kubeboot's own files nest four levels, and hold a few hundred values.
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 20_000;
const MAX_BYTES: usize = 1 << 20;

/// How much YAML there is, with every alias expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// Why a file is refused.
pub(super) struct Refusal {
    pub line: usize,
    pub cause: String,
}

/// Refuses a file that is past a limit. Bad syntax is refused too, since what follows it cannot be
/// measured.
pub(super) fn check(text: &str) -> Result<(), Refusal> {
    let mut meter = Meter::default();
    for parsed in Parser::new_from_str(text) {
        let (event, span) = parsed.map_err(|error| syntax_error(text, &error))?;
        let line = span.start.line();
        meter
            .count(event)
            .map_err(|cause| Refusal { line, cause })?;
    }
    Ok(())
}

fn syntax_error(text: &str, error: &ScanError) -> Refusal {
    let mut line = error.marker().line();
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => {
            let cause = too_deep();
            return Refusal { line, cause };
        }
        // The parser gives the line on which the value starts, but the tab indents a later one.
        ErrorKind::TabInPlainScalar => line = next_tab_indented(text, line).unwrap_or(line),
        _ => {}
    }
    // With escapes, the line shows what an editor hides, such as a tab or a no-break space.
    let cause = match text.lines().nth(line.saturating_sub(1)) {
        Some(content) => format!("{}, in {content:?}", error.info()),
        None => error.info().to_string(),
    };
    Refusal { line, cause }
}

fn next_tab_indented(text: &str, after: usize) -> Option<usize> {
    let mut later_lines = (1..).zip(text.lines()).skip(after);
    let (number, _) = later_lines.find(|(_, line)| {
        line.trim_start_matches(' ').starts_with('\t') && !line.trim().is_empty()
    })?;
    Some(number)
}

fn too_deep() -> String {
    format!("nested more than {MAX_DEPTH} levels deep")
}

/// Adds up the size of a file, event by event.
#[derive(Default)]
struct Meter {
    total: Size,
    /// For each collection that is still open, its anchor and the total before it.
    open: Vec<(usize, Size)>,
    /// The size of each anchored value that has ended.
    anchors: HashMap<usize, Size>,
}

impl Meter {
    fn count(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Scalar(text, _, anchor, _) => {
                let size = Size {
                    values: 1,
                    bytes: text.len(),
                };
                self.anchors.insert(anchor, size);
                self.add(size)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push((anchor, self.total));
                self.add(Size {
                    values: 1,
                    bytes: 0,
                })
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some((anchor, before)) = self.open.pop() {
                    let size = Size {
                        values: self.total.values - before.values,
                        bytes: self.total.bytes - before.bytes,
                    };
                    self.anchors.insert(anchor, size);
                }
                Ok(())
            }
            Event::Alias(anchor) => match self.anchors.get(&anchor) {
                Some(size) => self.add(*size),
                None => Err("an alias is inside its anchor".to_owned()),
            },
            _ => Ok(()),
        }
    }

    fn add(&mut self, size: Size) -> Result<(), String> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.open.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        if self.total.values > MAX_VALUES || self.total.bytes > MAX_BYTES {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_BYTES >> 20);
            return Err(format!(
                "it holds more than {limit}, with its aliases expanded"
            ));
        }
        Ok(())
    }
}
