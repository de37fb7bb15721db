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
