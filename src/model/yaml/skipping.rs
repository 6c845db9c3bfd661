//! Reads a mapping without the entries that failed before. serde stops at the first mistake, so
//! this is how to find the next.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor,
        value::MapAccessDeserializer,
    },
};

/// Remembers which entries have failed, by their place in the mapping.
#[derive(Default)]
pub(super) struct SkippingReader {
    failed: Vec<usize>,
    /// How many entries the current attempt has begun to read.
    begun: usize,
}

impl SkippingReader {
    /// Leaves out each entry at which an earlier call failed. An empty text gives the default.
    pub fn read<T: DeserializeOwned + Default>(&mut self, text: &str) -> serde_yaml::Result<T> {
        self.begun = 0;
        let read = serde_yaml::Deserializer::from_str(text)
            .deserialize_any(DocumentVisitor(self, PhantomData));
        read.inspect_err(|_| self.failed.push(self.begun))
    }
}

/// Reads a whole file, which is a mapping or empty.
struct DocumentVisitor<'a, T>(&'a mut SkippingReader, PhantomData<T>);

impl<'de, T: DeserializeOwned + Default> Visitor<'de> for DocumentVisitor<'_, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("keys and values")
    }

    fn visit_none<E: Error>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(RemainingEntries {
            reader: self.0,
            map,
        }))
    }
}

/// A mapping's entries, less those that have failed.
struct RemainingEntries<'a, A> {
    reader: &'a mut SkippingReader,
    map: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for RemainingEntries<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        loop {
            self.reader.begun += 1;
            if !self.reader.failed.contains(&self.reader.begun) {
                return self.map.next_key_seed(seed);
            } else if self.map.next_entry::<IgnoredAny, IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
