//! The config file without whatever may be a secret. It works by line, so the file need not parse.

use std::{collections::BTreeSet, net::IpAddr};

use super::redact::{MASK, Redactor, is_secret_name, map_runs};

/// The keys below the top level whose values are no secret.
const NESTED_KEYS: [&str; 15] = [
    "id",
    "device",
    "directory",
    "filesystem",
    "image",
    "clientPort",
    "peerPort",
    "metricsPort",
    "quotaBytes",
    "extraNames",
    "autoCompaction",
    "kubernetesVersion",
    "kubeadmConfig",
    "user",
    "from",
];
const PUNCTUATION: [char; 7] = ['{', '}', '[', ']', ',', '"', '\''];

/// What may be shown of the values under one key.
#[derive(Clone, Copy)]
enum Shown {
    All,
    /// Numbers, switches and addresses.
    Plain,
    Nothing,
}

/// Keeps the layout, the keys, and the values of `settings`. Comments go, and `redactor` learns every
/// other value, since an error about the file may quote it.
pub fn censor_config(text: &str, settings: &[String], redactor: &mut Redactor) -> String {
    let names = settings.iter().map(String::as_str).chain(NESTED_KEYS);
    let known: BTreeSet<_> = names.map(fold).collect();
    let mut shown = Shown::Nothing;
    let mut result = String::new();
    for line in text.lines() {
        let line = without_comment(line);
        let start = line.trim_start();
        // Only the items of a list belong to the key on an earlier line.
        if !start.is_empty() && !start.starts_with("- ") {
            shown = Shown::Nothing;
        }
        let censor = |word: &str| {
            let value = word.trim_matches(PUNCTUATION);
            let is_kept = match word.strip_suffix(':') {
                Some(key) => {
                    let key = key.trim_matches(PUNCTUATION);
                    shown = shown_under(key, &known);
                    key.chars()
                        .all(|c| c.is_alphanumeric() || "-_./".contains(c))
                }
                None => is_shown(value, shown),
            };
            if is_kept || value.is_empty() {
                return word.to_owned();
            }
            redactor.learn(value);
            word.replacen(value, MASK, 1)
        };
        result += &map_runs(line, |c| !c.is_whitespace(), censor);
        result.push('\n');
    }
    result
}

/// A key in another case is a mistake to be seen, and no secret.
fn fold(key: &str) -> String {
    key.to_ascii_lowercase().replace(['-', '_'], "")
}

fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|(at, _)| &line[..at]);
    let before = marks.find(|before| before.is_empty() || before.ends_with(char::is_whitespace));
    before.unwrap_or(line).trim_end()
}

fn shown_under(key: &str, known: &BTreeSet<String>) -> Shown {
    if known.contains(&fold(key)) || key.starts_with("k8s.io/") {
        Shown::All
    } else if is_secret_name(key) {
        Shown::Nothing
    } else {
        Shown::Plain
    }
}

fn is_shown(value: &str, shown: Shown) -> bool {
    let is_plain = value.parse::<u64>().is_ok()
        || value.parse::<bool>().is_ok()
        || value.parse::<IpAddr>().is_ok();
    match shown {
        _ if ["-", "---", "|", ">"].contains(&value) => true,
        Shown::All => true,
        Shown::Plain => is_plain,
        Shown::Nothing => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_settings_stay_and_each_line_keeps_its_number() {
        let text = "# was hush-1\r\nclusterID: a.b # hush-2\r\n  hush-3\r\nchannels:\r\n- /c.yaml\r\n\
                    peers: {a: 10.0.0.1}\r\nextraConfig: {count: 5, auth: 'hush-4', password: 7}\r\n\
                    tokens:\r\n- hush-5\r\nTOKEN=hush-6";
        let mut redactor = Redactor::default();
        let settings = ["cluster_id", "channels"].map(String::from);
        assert_eq!(
            censor_config(text, &settings, &mut redactor).replace(MASK, "X"),
            "\nclusterID: a.b\n  X\nchannels:\n- /c.yaml\npeers: {a: 10.0.0.1}\n\
             extraConfig: {count: 5, auth: 'X', password: X}\ntokens:\n- X\nX\n"
        );
        assert!(!redactor.clean("\"a.b hush-3\" is wrong").contains("hush"));
    }
}
