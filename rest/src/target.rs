//! The URL of a request.

use url::{Url, form_urlencoded};

use crate::Cause;

/// Where a request goes.
pub(crate) enum Target {
    /// Segments below the service's URL.
    Path(Vec<String>),
    /// Likewise, with all punctuation encoded.
    Object(Vec<String>),
    /// A URL that the service has named.
    Link(String),
}

impl Target {
    pub fn url(&self, base: &Url, query: &[(&str, String)]) -> Result<Url, Cause> {
        let mut url = match self {
            Self::Path(segments) => below(base, segments)?,
            Self::Object(segments) => strictly_below(base, segments)?,
            Self::Link(link) => at_same_origin(base, link)?,
        };
        if !query.is_empty() {
            let mut pairs = Vec::from_iter(url.query().map(str::to_owned));
            for (name, value) in query {
                pairs.push(format!("{}={}", encode(name), encode(value)));
            }
            url.set_query(Some(&pairs.join("&")));
        }
        Ok(url)
    }
}

/// Not every server takes `+` for a space.
fn encode(text: &str) -> String {
    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())).replace('+', "%20")
}

fn strictly_below(base: &Url, segments: &[String]) -> Result<Url, Cause> {
    let mut url = below(base, segments)?;
    let mut path = base.path().trim_end_matches('/').to_owned();
    for segment in segments {
        path += &format!("/{}", encode(segment));
    }
    url.set_path(&path);
    Ok(url)
}

fn below(base: &Url, segments: &[String]) -> Result<Url, Cause> {
    // A URL would resolve the dots, and so name something else.
    if let Some(dots) = segments.iter().find(|it| *it == "." || *it == "..") {
        return Err(Cause::Other(format!("{dots:?} cannot stand in a path")));
    }
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    Ok(url)
}

fn at_same_origin(base: &Url, link: &str) -> Result<Url, Cause> {
    let url = base.join(link);
    let url = url.map_err(|error| Cause::Other(format!("the answer has a bad link: {error}")))?;
    if url.origin() != base.origin() {
        return Err(Cause::Other(format!(
            "the answer links to {}, and the token goes only to {}",
            url.origin().ascii_serialization(),
            base.origin().ascii_serialization()
        )));
    }
    Ok(url)
}
