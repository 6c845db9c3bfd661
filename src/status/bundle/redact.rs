//! Taking secrets out of text: those that are known, and whatever has the shape of one.

use std::collections::BTreeSet;

use serde_json::Value;

pub(super) const MASK: &str = "(redacted)";
/// Masking a shorter one wherever it occurs would wreck the text, and give it away.
const SHORTEST_SECRET: usize = 6;
/// Each costs a pass over every log.
const MAX_SECRETS: usize = 512;
/// That of an AWS secret key. A line of PEM is longer.
const SHORTEST_BASE64: usize = 40;
/// How the names of secrets end.
const SECRET_NAMES: [&str; 10] = [
    "token",
    "secret",
    "password",
    "passwd",
    "authorization",
    "_key",
    "-key",
    "apikey",
    "secretkey",
    "accesskey",
];

/// Cleans texts for a support bundle.
#[derive(Default)]
pub struct Redactor {
    known: BTreeSet<String>,
}

impl Redactor {
    /// From now on, masks this wherever it occurs.
    pub fn learn(&mut self, secret: &str) {
        let secret = secret.trim().trim_matches(['"', '\'']);
        if secret.len() >= SHORTEST_SECRET && self.known.len() < MAX_SECRETS {
            self.known.insert(secret.to_owned());
            // As a JSON log has it.
            let escaped = secret.replace('\\', r"\\").replace('"', "\\\"");
            self.known.insert(escaped);
        }
    }

    /// Learns the secrets among lines of `NAME=value`, however wrong the other lines are.
    pub fn learn_variables(&mut self, text: &str) {
        for line in text.lines() {
            if let Some((name, value)) = line.split_once(['=', ':'])
                && is_secret_name(name.trim())
            {
                self.learn(value);
                // Any of them may begin a comment.
                for (at, _) in value.match_indices('#') {
                    self.learn(&value[..at]);
                }
            }
        }
    }

    pub fn clean(&self, text: &str) -> String {
        let mut text = without_private_keys(text);
        // The longest first, since one may hold another.
        let mut known = Vec::from_iter(&self.known);
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in known {
            text = text.replace(secret, MASK);
        }
        // An apostrophe may be part of a URL's password or query.
        let ends_word = |c: char| c.is_whitespace() || "\"`\\".contains(c);
        let text = map_runs(&text, |c| !ends_word(c), clean_url);
        let text = without_assignments(&text);
        let is_in_token = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let text = map_runs(&text, is_in_token, |run| mask_if(is_token(run), run));
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/".contains(c);
        map_runs(&text, is_base64, |run| mask_if(looks_random(run), run))
    }

    /// Cleans each string by itself, so that the document stays JSON.
    pub fn clean_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.clean_json(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.clean_json(it)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|end| name.ends_with(end))
}

fn mask_if(is_secret: bool, text: &str) -> String {
    if is_secret { MASK } else { text }.to_owned()
}

/// Replaces each longest run of the characters that `is_inside` takes.
pub(super) fn map_runs(
    mut text: &str,
    is_inside: impl Fn(char) -> bool,
    mut replace: impl FnMut(&str) -> String,
) -> String {
    let mut result = String::new();
    while let Some(start) = text.find(&is_inside) {
        let (before, rest) = text.split_at(start);
        let (run, after) = rest.split_at(rest.find(|c| !is_inside(c)).unwrap_or(rest.len()));
        result += before;
        result += &replace(run);
        text = after;
    }
    result + text
}

/// Masks from each `-----BEGIN … PRIVATE KEY-----` to its end, whatever a log has put between.
fn without_private_keys(mut text: &str) -> String {
    const LABEL_END: &str = "PRIVATE KEY-----";
    /// An RSA key of 8192 bits fits, with a log's framing on each line.
    const LONGEST_KEY: usize = 16 << 10;
    let mut result = String::new();
    while let Some((before, after)) = text.split_once(LABEL_END) {
        let label = before.rfind("-----").unwrap_or(before.len());
        let (kept, label) = before.split_at(label);
        result += kept;
        result += MASK;
        text = after;
        if label.contains("BEGIN")
            && let Some((body, rest)) = after.split_once(LABEL_END)
            && body.len() <= LONGEST_KEY
        {
            text = rest;
        }
    }
    result + text
}

/// A URL loses its user, its password and its query.
fn clean_url(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else {
        return word.to_owned();
    };
    let rest = match rest.rsplit_once('@') {
        Some((_, host)) if !rest.contains('?') => format!("{MASK}@{host}"),
        _ => rest.to_owned(),
    };
    match rest.split_once('?') {
        Some((path, _)) => format!("{}?{MASK}", clean_url(&format!("{scheme}://{path}"))),
        None => format!("{scheme}://{rest}"),
    }
}

/// Masks the value in `token=…`, `password: …` and `"secret":"…"`.
fn without_assignments(mut text: &str) -> String {
    let is_quoting = |c: char| " \"'\\".contains(c);
    let mut result = String::new();
    while let Some(at) = text.find([':', '=']) {
        let (before, after) = text.split_at(at + 1);
        result += before;
        text = after;
        if !is_secret_name(before[..at].trim_end_matches(is_quoting)) {
            continue;
        }
        let value = after.trim_start_matches(is_quoting);
        let opening = &after[..after.len() - value.len()];
        let quote = opening.chars().rfind(|c| "\"'".contains(*c));
        let has_scheme = value.starts_with("Bearer ") || value.starts_with("Basic ");
        let end = match quote {
            Some(quote) => value.find([quote, '\n']),
            None if has_scheme => value.find('\n'),
            None => value.find(char::is_whitespace),
        };
        let secret = value[..end.unwrap_or(value.len())].trim_end_matches([',', '}', ']']);
        result += opening;
        result += &mask_if(!secret.is_empty(), secret);
        text = &value[secret.len()..];
    }
    result + text
}

/// An age identity, a JSON web token, or one of kubeadm's bootstrap tokens.
fn is_token(word: &str) -> bool {
    let is_plain = |part: &str, length| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.len() == length && part.chars().all(is_allowed)
    };
    let parts = word.trim_end_matches('.').split_once('.');
    word.contains("AGE-SECRET-KEY-1")
        || (word.starts_with("eyJ") && parts.is_some())
        || parts.is_some_and(|(id, secret)| is_plain(id, 6) && is_plain(secret, 16))
}

/// Digests, IDs and paths are in one case, and stay.
fn looks_random(run: &str) -> bool {
    run.len() >= SHORTEST_BASE64
        && run.contains(|c: char| c.is_ascii_uppercase())
        && run.contains(|c: char| c.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_of_secret_goes() {
        let mut redactor = Redactor::default();
        redactor.learn_variables("A=b\r\nexport OS_PASSWORD = 'is \"hush\" here' # new\r\n");
        redactor.learn_variables("A_TOKEN=one-hush-1\t# prod\nB_TOKEN=\"two-hush-2\"# x");
        for text in [
            "refused one-hush-1 and two-hush-2",
            "get https://bob:it's-hush@example.com/c.yaml?a='x'&sig=hush",
            "refused is \"hush\" here twice",
            r#"{"msg":"refused is \"hush\" here"}"#,
            "get https://me:hush@example.com/c.yaml failed",
            "get https://me:a/hush@example.com/c.yaml?x=y failed",
            "(https://example.com/c.yaml?by=a@b&sig=hush)",
            "HCLOUD_TOKEN=hush",
            r#"{"client-secret":"so hush"}"#,
            r#"{"log":"{\"password\": \"so hush\"}"}"#,
            "Authorization: Bearer hush",
            "with AGE-SECRET-KEY-1hush",
            "as eyJhbGciOi.hush.c2ln",
            "join with abcdef.0123456789abhush.",
            "1 F -----BEGIN EC PRIVATE KEY-----\n2 F hush\n3 F -----END EC PRIVATE KEY-----\n",
            "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg+hush/\n-----END PRIVATE KEY-----",
        ] {
            let cleaned = redactor.clean(text);
            assert!(!cleaned.contains("hush"), "{cleaned}");
            assert!(cleaned.contains(MASK) && !cleaned.contains("PRIVATE"));
        }
    }

    #[test]
    fn what_a_report_needs_stays() {
        let text = "2027-01-02T03:04:05Z née etcd/main: ok: https://etcd-a.example.com:2380 \
                    {\"key\":\"/registry/secrets/a\"} cannot read /etc/kubeboot/credentials: no\n\
                    sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\n";
        assert_eq!(Redactor::default().clean(text), text);
    }
}
