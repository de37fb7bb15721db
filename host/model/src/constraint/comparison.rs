//! Terms such as `gpu_mem>=40G`, `cc<9` and `driver>=535.104.05`.

use super::ConstraintError;
use std::cmp::Ordering;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Comparison {
    pub(super) name: String,
    /// How a node's value may stand to `value`.
    allowed: &'static [Ordering],
    value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Value {
    Bytes(u64),
    /// Without trailing zeros, so that 8 is 8.0.
    Version(Vec<u64>),
}

impl Value {
    fn parse(text: &str) -> Option<Self> {
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        if unit.is_empty() {
            let mut parts = digits.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>()?;
            while parts.pop_if(|last| *last == 0).is_some() {}
            return Some(Self::Version(parts));
        }
        let unit = unit.to_ascii_uppercase();
        let letter = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        let power = ["K", "M", "G", "T"].iter().position(|known| *known == letter)? + 1;
        Some(Self::Bytes((digits.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64) as u64))
    }

    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bytes(own), Self::Bytes(other)) => Some(own.cmp(other)),
            (Self::Version(own), Self::Version(other)) => Some(own.cmp(other)),
            _ => None,
        }
    }
}

impl Comparison {
    /// None for a plain feature, which may be one such as `os=rocky`.
    pub(super) fn parse(word: &str) -> Result<Option<Self>, ConstraintError> {
        use Ordering::*;
        const OPERATORS: [(&str, &[Ordering]); 6] = [
            (">=", &[Greater, Equal]),
            ("<=", &[Less, Equal]),
            ("==", &[Equal]),
            (">", &[Greater]),
            ("<", &[Less]),
            ("=", &[Equal]),
        ];
        let (name, rest) = word.split_at(word.find(['<', '>', '=']).unwrap_or(word.len()));
        let parsed = OPERATORS.iter().find_map(|&(operator, allowed)| {
            Some(Self { name: name.into(), allowed, value: Value::parse(rest.strip_prefix(operator)?)? })
        });
        match parsed.filter(|_| !name.is_empty()) {
            None if word.contains(['<', '>']) => Err(ConstraintError::BadComparison(word.into())),
            parsed => Ok(parsed),
        }
    }

    /// A node with several values, as one with two kinds of GPU has, meets it only if all of them do.
    pub(super) fn holds(&self, features: &[String]) -> bool {
        let mut values = features.iter().filter_map(|feature| self.value_in(feature)).peekable();
        values.peek().is_some()
            && values.all(|text| self.order(text).is_some_and(|order| self.allowed.contains(&order)))
    }

    pub(super) fn unknown<'a>(&self, features: impl Iterator<Item = &'a String>) -> Option<String> {
        let (name, mut values) =
            (&self.name, features.filter_map(|feature| self.value_in(feature)).peekable());
        let Some(&example) = values.peek() else { return Some(format!("no node has a value for {name}")) };
        let is_comparable = values.any(|text| self.order(text).is_some());
        (!is_comparable)
            .then(|| format!("the value given for {name} is not written as the nodes' is, such as {example}"))
    }

    fn value_in<'a>(&self, feature: &'a str) -> Option<&'a str> {
        feature.strip_prefix(&self.name)?.strip_prefix('=')
    }

    fn order(&self, text: &str) -> Option<Ordering> {
        Value::parse(text)?.compare(&self.value)
    }
}

#[cfg(test)]
mod tests {
    use crate::constraint::{Constraint, ConstraintError};

    fn features(list: &str) -> Vec<String> {
        list.split(',').map(String::from).collect()
    }

    #[test]
    fn sizes_and_versions_compare_by_value_and_not_as_text() {
        let node = features("gpu_mem=80G,cc=10.0,driver=535.104.05,os=rocky");
        let holds = |text: &str| text.parse::<Constraint>().unwrap().every_node.unwrap().matches(&node);
        for text in [
            "gpu_mem>=40G&cc>=8.0",
            "gpu_mem>40960m",
            "gpu_mem<0.1TiB",
            "cc=10",
            "driver>535.54.03",
            "os=rocky",
        ] {
            assert!(holds(text), "{text}");
        }
        for text in ["gpu_mem>80GB", "cc<9.0", "driver>=535.104.6", "ib_rate<100", "gpu_mem>=40"] {
            assert!(!holds(text), "{text}");
        }
    }

    #[test]
    fn every_value_of_a_mixed_node_has_to_meet_it() {
        let wanted = "cc>=8".parse::<Constraint>().unwrap().every_node.unwrap();
        assert!(!wanted.matches(&features("cc=8.6,cc=7.5")));
    }

    #[test]
    fn a_comparison_that_means_nothing_is_named() {
        for text in ["cc>=", ">=8", "cc>=new", "cc=>8", "cc>8..0"] {
            assert_eq!(text.parse::<Constraint>(), Err(ConstraintError::BadComparison(text.into())));
        }
        let unknown =
            |text: &str| text.parse::<Constraint>().unwrap().unknown(features("gpu_mem=80G").iter());
        assert_eq!(unknown("gpu_mem>=100G"), None);
        assert_eq!(unknown("gpumem>=1G").unwrap(), "no node has a value for gpumem");
        assert!(unknown("gpu_mem>=40").unwrap().ends_with("such as 80G"));
    }
}
