//! What kubectl accepts although YAML does not.

use std::borrow::Cow;

/// kubectl cuts a file at each `---` before it parses, so a BOM or a comment may follow at once.
pub(super) fn mend_separators(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for (lax, strict) in [("\n\u{feff}", "\n"), ("\n---#", "\n--- #")] {
        if text.contains(lax) {
            text = text.replace(lax, strict).into();
        }
    }
    text
}

/// JSON objects may follow one another with no separator, which YAML does not allow.
pub(super) fn is_json_stream(text: &str) -> bool {
    text.trim_start().starts_with('{')
        && serde_json::Deserializer::from_str(text)
            .into_iter::<serde::de::IgnoredAny>()
            .all(|value| value.is_ok())
}
