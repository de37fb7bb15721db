//! Lists of trackable resources, such as `cpu=8,mem=4G,gres/gpu=2`.

use super::size::{self, Units};
use super::{Cause, items};
use muster_model::accounts::Resource;
use std::collections::BTreeMap;

pub fn resource(name: &str) -> Result<Resource, Cause> {
    Resource::named(name.trim()).ok_or_else(|| {
        format!("{name:?} is none of cpu, mem, node, billing, gres/NAME and license/NAME").into()
    })
}

/// None for -1, which takes a limit away.
pub fn count(resource: &Resource, text: &str) -> Result<Option<u64>, Cause> {
    (text != "-1")
        .then(|| if *resource == Resource::Memory { size::parse_mib(text) } else { size::count(text) })
        .transpose()
}

fn pairs(list: &str) -> impl Iterator<Item = Result<(Resource, &str), Cause>> {
    items(list).map(|item| {
        let (name, value) = item.split_once('=').ok_or_else(|| format!("{item:?} is not RESOURCE=COUNT"))?;
        Ok((resource(name)?, value.trim()))
    })
}

pub fn parse(list: &str) -> Result<Vec<(Resource, Option<u64>)>, Cause> {
    pairs(list)
        .map(|pair| pair.and_then(|(resource, text)| Ok((resource.clone(), count(&resource, text)?))))
        .collect()
}

pub fn show<'a>(counts: impl Iterator<Item = (&'a Resource, u64)>) -> String {
    let pair = |(resource, count): (&Resource, u64)| match resource {
        Resource::Memory => format!("{resource}={}", size::mib(count, Units::Fitting)),
        _ => format!("{resource}={count}"),
    };
    let mut pairs: Vec<_> = counts.map(pair).collect();
    pairs.sort();
    pairs.join(",")
}

/// `CPU=1,Mem=0.25G`. A weight of memory is for each MiB unless it names a unit, and comes out for each GiB.
pub fn parse_weights(list: &str) -> Result<BTreeMap<String, f64>, Cause> {
    let weight = |(resource, text): (Resource, &str)| {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let weight: f64 = number.parse().map_err(|_| format!("{text:?} is not a weight"))?;
        let scale = match resource {
            Resource::Memory => {
                f64::from(1 << 30)
                    / size::count(&format!("1{}", if unit.is_empty() { "M" } else { unit }))? as f64
            }
            _ => 1.0 / size::count(&format!("1{unit}"))? as f64,
        };
        Ok((resource.to_string(), weight * scale))
    };
    pairs(list).map(|pair| pair.and_then(weight)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_weights_are_read_in_slurms_units() {
        let counts = parse("Mem=10G, gres/GPU:a100=2,cpu=-1").unwrap();
        assert_eq!(
            show(counts.iter().filter_map(|(name, count)| Some((name, (*count)?)))),
            "gres/gpu:a100=2,mem=10G"
        );
        assert!(parse("gpu=2").is_err() && parse("cpu").is_err());
        assert_eq!(
            parse_weights("CPU=1.5,Mem=0.25G").unwrap(),
            [("cpu".into(), 1.5), ("mem".into(), 0.25)].into()
        );
        assert_eq!(parse_weights("mem=0.5").unwrap()["mem"], 512.0);
    }
}
