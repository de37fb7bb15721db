//! The records of `--json`. The page that is their contract gives their schemas.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use std::borrow::Cow;

const PAGE: &str = include_str!("../../../docs/json.md");

macro_rules! records {
    ($($name:ident)*) => {$(
        /// Kept as text, which takes a tenth of the memory of a tree.
        #[derive(Serialize)]
        pub struct $name(Option<Box<RawValue>>);

        impl From<Value> for $name {
            fn from(value: Value) -> Self {
                Self(to_raw_value(&value).ok())
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                documented(stringify!($name)).try_into().unwrap_or_default()
            }
        }
    )*};
}

records!(Job Node Partition Switch Licence Reservation Configuration Statistics Why Plugin Figures Comparison);

pub fn all<R: From<Value>>(values: impl IntoIterator<Item = Value>) -> Vec<R> {
    values.into_iter().map(R::from).collect()
}

/// From the table under this heading. A key such as `a.b[].c` is a path, and `.d` after it is the sibling of `c`.
fn documented(heading: &str) -> Value {
    let section = PAGE.split("\n## ").find_map(|section| section.strip_prefix(heading)?.strip_prefix('\n'));
    let mut schema = json!({ "type": "object" });
    let rows =
        section.unwrap_or_default().lines().filter_map(|line| line.strip_prefix("| `")?.split_once(" | "));
    for (keys, meaning) in rows {
        let mut path = Vec::new();
        for key in keys.split(['`', ',', ' ']).filter(|key| !key.is_empty()) {
            path.truncate(if key.starts_with('.') { path.len().saturating_sub(1) } else { 0 });
            path.extend(key.split('.').filter(|step| !step.is_empty()));
            let place = path.iter().fold(&mut schema, |outer, step| match step.strip_suffix("[]") {
                Some(list) => {
                    outer["properties"][list]["type"] = "array".into();
                    &mut outer["properties"][list]["items"]
                }
                None => &mut outer["properties"][step],
            });
            place["description"] = meaning.trim_end_matches(" |").into();
        }
    }
    schema
}
