//! Generic resources and licences.

use super::{Cause, items, joined, number, ranges, size};
use muster_model::{GresRequest, GresShare, JobRequest, LicenseRequest, Per};
use std::fmt::{self, Display};

/// `gpu:a100:2,tmpfs:10G`. A count of 0 asks for nothing.
pub fn parse(text: &str, per: Per) -> Result<Vec<GresRequest>, Cause> {
    let entries = items(text).filter(|item| !item.eq_ignore_ascii_case("none"));
    let mut all = entries.map(|item| entry(item, per)).collect::<Result<Vec<_>, _>>()?;
    all.retain(|gres| gres.count > 0);
    Ok(all)
}

/// `a100:2` or `2`, as the `--gpus` options take them.
pub fn parse_gpus(text: &str, per: Per) -> Result<Vec<GresRequest>, Cause> {
    parse(&joined(items(text).map(|item| format!("gpu:{item}")), ",").to_string(), per)
}

fn entry(text: &str, per: Per) -> Result<GresRequest, Cause> {
    let bare = ["gres/", "gres:"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let parts: Vec<&str> = bare.split([':', '=']).collect();
    let (name, model, count) = match parts[..] {
        _ if parts.contains(&"") => return Err(format!("{text:?} has an empty part").into()),
        [name] => (name, None, 1),
        // A model can begin with a digit, as 1g.5gb does.
        [name, last] => match size::count(last) {
            Err(cause) if last.bytes().all(|b| b.is_ascii_digit() || b == b'-' || b == b'.') => {
                return Err(cause);
            }
            Err(_) => (name, Some(last), 1),
            Ok(count) => (name, None, count),
        },
        [name, model, count] => (name, Some(model), size::count(count)?),
        _ => return Err(format!("{text:?} is not NAME[:MODEL][:COUNT]").into()),
    };
    Ok(GresRequest { name: name.into(), model: model.map(String::from), count, per })
}

/// `gpu:a100:2`.
pub fn amount<'a>(name: &'a str, model: &'a Option<String>, count: u64) -> impl Display + 'a {
    fmt::from_fn(move |f| match model {
        Some(model) => write!(f, "{name}:{model}:{count}"),
        None => write!(f, "{name}:{count}"),
    })
}

/// `gres/gpu:a100:2`, if the job asks for anything in this way.
pub fn requested(request: &JobRequest, per: Per) -> Option<impl Display> {
    let asked = request.gres().iter().filter(move |gres| gres.per == per);
    let shown =
        asked.map(|g| fmt::from_fn(move |f| write!(f, "gres/{}", amount(&g.name, &g.model, g.count))));
    shown.clone().next().map(|_| joined(shown, ","))
}

/// `gpu:a100:2(IDX:0-1)`.
pub fn share(share: &GresShare) -> String {
    let amount = amount(&share.name, &share.model, share.count);
    let mut devices = share.devices.clone();
    devices.sort_unstable();
    match ranges(devices.into_iter().map(|index| (index, index))) {
        list if !list.is_empty() => format!("{amount}(IDX:{list})"),
        _ if share.name == "gpu" => format!("{amount}(IDX:N/A)"),
        _ => amount.to_string(),
    }
}

/// Sums of resources by name, and by name and model, as lists of TRES show them.
#[derive(Default)]
pub struct Totals(std::collections::BTreeMap<String, u64>);

impl Totals {
    pub fn add(&mut self, name: &str, model: &Option<String>, count: u64) {
        for key in [name.to_owned()].into_iter().chain(model.iter().map(|model| format!("{name}:{model}"))) {
            let total = self.0.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }
}

/// Each sum has a comma before it.
impl Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, count)| write!(f, ",gres/{key}={count}"))
    }
}

/// `solver:2,viewer@server`.
pub fn parse_licenses(text: &str) -> Result<Vec<LicenseRequest>, Cause> {
    if text.contains('|') {
        return Err("Muster cannot choose between licences; name the one that the job needs".into());
    }
    let license = |item: &str| {
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        Ok(LicenseRequest { name: name.into(), count: number(count)? })
    };
    items(text).map(license).collect()
}

pub fn licenses(request: &JobRequest) -> Option<impl Display> {
    let shown = request.licenses().iter().map(|LicenseRequest { name, count }| {
        fmt::from_fn(move |f| if *count == 1 { f.write_str(name) } else { write!(f, "{name}:{count}") })
    });
    (!request.licenses().is_empty()).then(|| joined(shown, ","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_part_is_a_count_or_else_a_model() {
        for (text, shown) in [
            ("gpu", "gres/gpu:1"),
            ("gpu:2,tmp:1K", "gres/gpu:2,gres/tmp:1024"),
            ("gpu:1g.5gb", "gres/gpu:1g.5gb:1"),
            ("gres/gpu:a100=3,mps:0", "gres/gpu:a100:3"),
        ] {
            let request = JobRequest { gres: Some(parse(text, Per::Node).unwrap()), ..Default::default() };
            assert_eq!(requested(&request, Per::Node).unwrap().to_string(), shown);
        }
        for text in ["gpu:", "gpu:-1", "gpu:0.5", "gpu:a:b", "gpu:a:1:2", "gpu:99999999999999999999"] {
            assert!(parse(text, Per::Node).is_err(), "{text}");
        }
    }
}
