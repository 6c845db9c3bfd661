//! Taints and labels, in kubectl's notation.

use std::{fmt, str::FromStr};

use super::{DnsName, deserialize_from_str, names::is_word};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// `key` or `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

/// `key:Effect` or `key=value:Effect`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub label: Label,
    pub effect: String,
}

/// Whether Kubernetes takes `text` as a label's value, or as the last part of its key.
fn is_name(text: &str) -> bool {
    is_word(text, 63, "-_.")
}

/// Kubernetes does not forgive the capitals and outer dots that `DnsName` does.
fn is_domain(text: &str) -> bool {
    text.parse::<DnsName>()
        .is_ok_and(|parsed| parsed.as_str() == text)
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        let key = key.trim();
        let value = value.trim();
        let key_is_valid = match key.split_once('/') {
            Some((domain, name)) => is_domain(domain) && is_name(name),
            None => is_name(key),
        };
        if key_is_valid && (value.is_empty() || is_name(value)) {
            Ok(Self {
                key: key.to_owned(),
                value: value.to_owned(),
            })
        } else {
            Err(format!(
                "{text:?} is not a valid Kubernetes KEY or KEY=VALUE"
            ))
        }
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.rsplit_once(':') {
            Some((label, effect)) if EFFECTS.contains(&effect.trim()) => Ok(Self {
                label: label.parse()?,
                effect: effect.trim().to_owned(),
            }),
            _ => Err(format!(
                "{text:?} is not KEY[=VALUE]:EFFECT with one of the effects {}",
                EFFECTS.join(", ")
            )),
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.value.is_empty() {
            f.write_str(&self.key)
        } else {
            write!(f, "{}={}", self.key, self.value)
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.label, self.effect)
    }
}

deserialize_from_str!(Label);
deserialize_from_str!(Taint);
