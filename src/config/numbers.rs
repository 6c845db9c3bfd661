//! Whole numbers, which tools that write YAML often put in quotes.

use std::{
    fmt,
    marker::PhantomData,
    num::{NonZeroU16, NonZeroU64},
    str::FromStr,
};

use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};

/// A kind of number that can say which values it takes.
pub trait Whole: FromStr {
    /// The values that it takes, for an error message.
    const EXPECTED: &str;
}

impl Whole for u8 {
    const EXPECTED: &str = "a whole number from 0 to 255";
}

impl Whole for NonZeroU16 {
    const EXPECTED: &str = "a whole number from 1 to 65535";
}

impl Whole for NonZeroU64 {
    const EXPECTED: &str = "a whole number above 0, with no unit";
}

/// A whole number, in quotes or not.
#[derive(Clone, Copy, Debug)]
pub struct Number<T>(pub T);

impl<T: Whole> FromStr for Number<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not {}", T::EXPECTED))
    }
}

impl<'de, T: Whole> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberVisitor(PhantomData))
    }
}

/// Takes a YAML integer or a string.
struct NumberVisitor<T>(PhantomData<T>);

impl<T: Whole> Visitor<'_> for NumberVisitor<T> {
    type Value = Number<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Number<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Number<T>, E> {
        text.parse().map_err(E::custom)
    }
}
