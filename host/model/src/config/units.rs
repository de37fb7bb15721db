//! Values that the configuration spells for people.

/// A time limit, spelled as `sbatch --time` takes it.
pub mod time_limit {
    use crate::TimeLimit;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(limit: &Option<TimeLimit>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&limit.unwrap_or(TimeLimit::UNLIMITED))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TimeLimit>, D::Error> {
        String::deserialize(deserializer)?.parse().map(Some).map_err(D::Error::custom)
    }
}

/// With a fraction if need be.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "f64")]
pub struct Days(pub f64);

impl TryFrom<f64> for Days {
    type Error = &'static str;

    fn try_from(days: f64) -> Result<Self, Self::Error> {
        (0.0..=f64::from(u32::MAX))
            .contains(&days)
            .then_some(Self(days))
            .ok_or("a number of days is 0 or more")
    }
}

impl serde::Serialize for Days {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 {
            serializer.serialize_u32(self.0 as u32)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}
