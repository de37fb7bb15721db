//! About how much memory a message would take once decoded. One byte can stand for a whole job's request.

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::fmt;

const VALUE_BYTES: usize = 32;
/// A map or a list may become a struct, with every field that it leaves out.
const CONTAINER_BYTES: usize = 512;

pub struct Weight(pub usize);

impl Weight {
    /// Of a message of this length.
    pub fn at_most(bytes: usize) -> usize {
        bytes * CONTAINER_BYTES
    }
}

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(VALUE_BYTES))
    }
}

macro_rules! plain_values {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Weight {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a part of a message")
    }

    plain_values!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(self.0 + bytes.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut total = CONTAINER_BYTES;
        while let Some(Self(item)) = items.next_element()? {
            total += item;
        }
        Ok(Self(total))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut total = CONTAINER_BYTES;
        while let Some((Self(key), Self(value))) = entries.next_entry()? {
            total += key + value;
        }
        Ok(Self(total))
    }
}
