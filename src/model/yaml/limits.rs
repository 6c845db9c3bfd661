//! Measures a file before serde_yaml sees it: that takes quadratic time over deep nesting, and copies aliases freely.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser};

/// kubeboot's own files nest four levels, and hold a few hundred values.
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 20_000;
const MAX_BYTES: usize = 1 << 20;

/// With every alias expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

/// Fails with a line and what is wrong there. Bad syntax fails too, since what follows it cannot be measured.
pub(super) fn check(text: &str) -> Result<(), (usize, String)> {
    let too_deep = || format!("nested more than {MAX_DEPTH} levels deep");
    let (mut total, mut open, mut anchors) = (Size::default(), Vec::new(), HashMap::new());
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let is_too_deep = matches!(error.kind(), ErrorKind::RecursionLimitExceeded);
            (
                error.marker().line(),
                if is_too_deep {
                    too_deep()
                } else {
                    error.info().to_string()
                },
            )
        })?;
        let line = span.start.line();
        let added = match event {
            Event::Scalar(text, _, anchor, _) => {
                let size = Size {
                    values: 1,
                    bytes: text.len(),
                };
                anchors.insert(anchor, size);
                size
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push((anchor, total));
                Size {
                    values: 1,
                    bytes: 0,
                }
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchors.extend(open.pop().map(|(anchor, before): (_, Size)| {
                    (
                        anchor,
                        Size {
                            values: total.values - before.values,
                            bytes: total.bytes - before.bytes,
                        },
                    )
                }));
                continue;
            }
            Event::Alias(anchor) => *anchors
                .get(&anchor)
                .ok_or((line, "an alias is inside its anchor".to_owned()))?,
            _ => continue,
        };
        total = Size {
            values: total.values + added.values,
            bytes: total.bytes + added.bytes,
        };
        if open.len() > MAX_DEPTH {
            return Err((line, too_deep()));
        } else if total.values > MAX_VALUES || total.bytes > MAX_BYTES {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_BYTES >> 20);
            return Err((
                line,
                format!("it holds more than {limit}, with its aliases expanded"),
            ));
        }
    }
    Ok(())
}
