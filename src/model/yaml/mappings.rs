//! Mappings that are checked while they are read, so that an error carries their line.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer},
};

/// Reads a mapping as `Raw` and checks it from inside the visitor, so that an error carries the
/// mapping's line.
pub fn checked<'de, D: Deserializer<'de>, Raw: Deserialize<'de>, T>(
    input: D,
    check: fn(Raw) -> Result<T, String>,
) -> Result<T, D::Error> {
    /// Holds the check, and runs it once the mapping is read.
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

impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> Deserialize<'de>
    for UniqueMap<K, V>
{
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        /// Collects the entries, and refuses a repeated key.
        struct Unique<K, V>(PhantomData<(K, V)>);

        impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> Visitor<'de>
            for Unique<K, V>
        {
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
