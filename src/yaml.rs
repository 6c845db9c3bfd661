//! Reading kubeboot's own YAML files, with errors that name the line and the likely fix.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use anyhow::{Result, anyhow, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, Visitor, value::MapAccessDeserializer},
};

/// Parses `text`, which came from `file`.
pub fn parse<T: DeserializeOwned>(file: impl fmt::Display, text: &str) -> Result<T> {
    serde_yaml::from_str(text).map_err(|error| {
        let message = error.to_string();
        let Some(at) = error.location() else { return anyhow!("{file}: {message}") };
        let message = message.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
        let tabbed = text
            .lines()
            .nth(at.line().saturating_sub(1))
            .is_some_and(|line| line.trim_start_matches(' ').starts_with('\t'));
        let hint = if tabbed { "; indent with spaces, not tabs" } else { "" };
        anyhow!("{file}: line {}: {}{hint}", at.line(), suggest_key(&message).unwrap_or(message))
    })
}

/// Parses a stored file, refusing a `formatVersion` that this release does not know.
pub fn parse_versioned<T: DeserializeOwned>(file: impl fmt::Display, text: &str, supported: u32) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", expecting = "keys and values")]
    struct Header {
        format_version: Option<u32>,
    }
    let version = parse::<Header>(&file, text)?.format_version.unwrap_or(1);
    ensure!(
        version <= supported,
        "{file} has format version {version}, and this kubeboot reads up to {supported}; upgrade kubeboot"
    );
    parse(file, text)
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name only the nearest key.
fn suggest_key(message: &str) -> Option<String> {
    let (place, rest) = message.split_once("unknown field `")?;
    let (unknown, expected) = rest.split_once("`, expected")?;
    let folded = unknown.to_lowercase().replace(['-', '_', ' '], "");
    let likeness = |known: &&str| strsim::jaro_winkler(&folded, &known.to_lowercase());
    let nearest = expected.split('`').skip(1).step_by(2).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!("{place}unknown key {unknown:?}; the nearest known key is {nearest:?}"))
}

/// Reads a mapping as `Raw` and checks it from inside the visitor, so that an error carries the mapping's line.
pub fn checked<'de, D: Deserializer<'de>, Raw: Deserialize<'de>, T>(
    input: D,
    check: fn(Raw) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Checking<Raw, T>(fn(Raw) -> Result<T, String>);

    impl<'de, Raw: Deserialize<'de>, T> Visitor<'de> for Checking<Raw, T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("keys and values")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            self.0(Raw::deserialize(MapAccessDeserializer::new(map))?).map_err(A::Error::custom)
        }
    }
    input.deserialize_map(Checking(check))
}

/// A mapping in which a repeated key is an error, not an override.
#[derive(Clone, Debug)]
pub struct UniqueMap<K, V>(pub BTreeMap<K, V>);

impl<K, V> Default for UniqueMap<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> Deserialize<'de> for UniqueMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Unique<K, V>(PhantomData<(K, V)>);

        impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> Visitor<'de> for Unique<K, V> {
            type Value = UniqueMap<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("keys and values")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut entries = BTreeMap::new();
                while let Some((key, value)) = map.next_entry::<K, V>()? {
                    if entries.contains_key(&key) {
                        return Err(A::Error::custom(format!("{key} is given twice")));
                    }
                    entries.insert(key, value);
                }
                Ok(UniqueMap(entries))
            }
        }
        input.deserialize_map(Unique(PhantomData))
    }
}
