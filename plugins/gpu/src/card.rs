//! What a job can be given, a whole GPU or a MIG instance, and what it is called.

use crate::{GPU, Options};
use muster_sdk::gres::{Facts, Gpu};

/// Words of a maker's name that say nothing about the model.
const BRANDS: [&str; 8] = ["nvidia", "geforce", "tesla", "quadro", "amd", "ati", "radeon", "instinct"];
/// After the model's number, these make it another model.
const SUFFIXES: [&str; 5] = ["ti", "super", "ada", "xt", "xtx"];
const PLACEHOLDERS: [&str; 9] =
    ["type", "gib", "major", "minor", "arch", "ARCH", "target", "vendor", "driver"];
/// Each begins at this compute capability.
pub const ARCHITECTURES: [((u32, u32), &str); 9] = [
    ((3, 0), "kepler"),
    ((5, 0), "maxwell"),
    ((6, 0), "pascal"),
    ((7, 0), "volta"),
    ((7, 5), "turing"),
    ((8, 0), "ampere"),
    ((8, 9), "ada"),
    ((9, 0), "hopper"),
    ((10, 0), "blackwell"),
];

#[derive(Clone, Default)]
pub struct Card {
    pub index: u32,
    pub uuid: String,
    /// Its type, as in `gpu:a100:4`. Only an emulated one may lack it.
    pub kind: Option<String>,
    /// For a MIG instance.
    pub profile: Option<String>,
    pub memory_mib: u64,
    pub files: Vec<String>,
    pub fault: Option<String>,
    pub gpu: Gpu,
}

impl Card {
    pub fn all(facts: &Facts, options: &Options) -> Vec<Self> {
        let mut cards = Vec::new();
        for gpu in &facts.gpus {
            let errors = gpu.uncorrectable_errors;
            let fault =
                gpu.lost.clone().or((errors > 0).then(|| format!("uncorrectable memory errors: {errors}")));
            let (uuid, files) = (gpu.uuid.clone(), vec![gpu.file.clone()]);
            let whole = Self {
                index: gpu.index,
                uuid,
                memory_mib: gpu.memory_mib,
                files,
                fault,
                gpu: gpu.clone(),
                ..Self::default()
            };
            match gpu.instances.as_deref() {
                None => cards.push(whole),
                Some([]) => {
                    cards.push(Self { fault: Some("MIG is on, and it has no instances".into()), ..whole })
                }
                Some(instances) => cards.extend(instances.iter().map(|instance| Self {
                    index: instance.index,
                    uuid: instance.uuid.clone(),
                    profile: Some(instance.profile.clone()),
                    memory_mib: instance.memory_mib,
                    files: [&whole.files[..], &instance.files].concat(),
                    ..whole.clone()
                })),
            }
        }
        for card in &mut cards {
            let by_site = options
                .types
                .iter()
                .filter(|(words, _)| card.answers_to(words))
                .max_by_key(|(words, _)| words.len());
            let by_site = by_site.map(|(_, kind)| kind);
            let declared =
                facts.declared(GPU).flat_map(|declared| &declared.model).find(|model| card.answers_to(model));
            card.kind = Some(by_site.or(declared).cloned().unwrap_or_else(|| card.own_kind()));
        }
        cards
    }

    /// Their driver and compute capability are those of the features `driver=` and `cc=`, if the node has them.
    pub fn emulated(facts: &Facts) -> Vec<Self> {
        let value = |prefix| {
            facts
                .features
                .iter()
                .find_map(|feature| feature.strip_prefix(prefix))
                .unwrap_or_default()
                .to_owned()
        };
        let gpu = Gpu {
            vendor: "nvidia".into(),
            driver: value("driver="),
            capability: value("cc="),
            ..Gpu::default()
        };
        let card = |(index, kind)| Self {
            index,
            uuid: format!("emulated-{index}"),
            kind,
            gpu: Gpu { index, ..gpu.clone() },
            ..Self::default()
        };
        facts
            .numbered(GPU)
            .into_iter()
            .map(|(index, declared)| card((index, declared.model.clone())))
            .collect()
    }

    pub fn is_nvidia(&self) -> bool {
        self.gpu.vendor == "nvidia"
    }

    pub fn capability(&self) -> Option<(u32, u32)> {
        let (major, minor) = self.gpu.capability.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    }

    pub fn architecture(&self) -> Option<&'static str> {
        let capability = self.capability()?;
        ARCHITECTURES.iter().rfind(|(first, _)| *first <= capability).map(|(_, name)| *name)
    }

    /// To the nearest, since an 80 GB card shows a little less.
    fn gib(&self) -> u64 {
        (self.memory_mib + 512) >> 10
    }

    /// `a100` for `NVIDIA A100-SXM4-80GB`, and `rtx3090` for `NVIDIA GeForce RTX 3090`.
    fn short_name(&self) -> String {
        let all = words(&self.gpu.model);
        let model: Vec<&str> = all.iter().map(String::as_str).filter(|word| !BRANDS.contains(word)).collect();
        let number = model.iter().position(|word| word.contains(|c: char| c.is_ascii_digit()));
        let end = number.map_or(model.len(), |at| {
            at + 1 + model[at + 1..].iter().take_while(|word| SUFFIXES.contains(word)).count()
        });
        if end == 0 { self.gpu.vendor.clone() } else { model[..end].concat() }
    }

    fn own_kind(&self) -> String {
        self.profile.iter().fold(self.short_name(), |name, profile| format!("{name}_{profile}"))
    }

    /// Whether every word of a name is true of it.
    pub fn is_described_by(&self, name: &str) -> bool {
        let gib = self.gib();
        let facts = [
            &self.gpu.model,
            &self.short_name(),
            &self.gpu.capability.replace('.', ""),
            &format!("{gib} {gib}g {gib}gb"),
        ];
        let more = self.profile.as_deref().into_iter().chain(self.architecture()).chain([&*self.gpu.vendor]);
        let known: Vec<String> = facts.into_iter().map(String::as_str).chain(more).flat_map(words).collect();
        let asked = words(name);
        // Sites write both rtx_3090 and rtx3090, and a100_80 and a10080gb.
        let is_known = |word: &String| {
            known.contains(word)
                || known.iter().any(|first| {
                    word.strip_prefix(first.as_str())
                        .is_some_and(|rest| rest.len() > 1 && known.iter().any(|it| it == rest))
                })
        };
        !asked.is_empty() && asked.iter().all(is_known)
    }

    /// Whether a name may be its type. That of a MIG instance has to say which, or a job that asks for a
    /// whole GPU would get a seventh of one.
    pub fn answers_to(&self, name: &str) -> bool {
        self.is_described_by(name)
            && self.profile.as_ref().is_none_or(|profile| name.to_lowercase().contains(profile))
    }

    /// None if the template names something that this card lacks, as an AMD one lacks `{major}`.
    pub fn fill(&self, template: &str) -> Option<String> {
        PLACEHOLDERS.iter().try_fold(template.to_owned(), |text, &name| {
            let mark = format!("{{{name}}}");
            if text.contains(&mark) { Some(text.replace(&mark, &self.value(name)?)) } else { Some(text) }
        })
    }

    fn value(&self, placeholder: &str) -> Option<String> {
        match placeholder {
            "type" => self.kind.clone(),
            "gib" => (self.memory_mib > 0).then(|| self.gib().to_string()),
            "major" => self.capability().map(|(major, _)| major.to_string()),
            "minor" => self.capability().map(|(_, minor)| minor.to_string()),
            "arch" => self.architecture().map(String::from),
            "ARCH" => self.architecture().map(str::to_uppercase),
            "target" => self.gpu.capability.starts_with("gfx").then(|| self.gpu.capability.clone()),
            "vendor" => Some(self.gpu.vendor.clone()),
            _ => Some(self.gpu.driver.clone()).filter(|driver| !driver.is_empty()),
        }
    }
}

fn words(text: &str) -> Vec<String> {
    let all = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    all.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Refuses a type that `--gres` could not name, and a feature that `--constraint` could not.
pub fn check_naming(options: &Options) -> Result<(), String> {
    let is_bad = |text: &str, marks: &str| {
        text.is_empty()
            || text.contains(|c: char| c.is_whitespace() || "&|,()[]*<>{}".contains(c) || marks.contains(c))
    };
    if let Some(kind) = options.types.values().find(|kind| is_bad(kind, ":=")) {
        return Err(format!("{kind:?} cannot be a type"));
    }
    let filled = |template: &String| {
        PLACEHOLDERS.iter().fold(template.clone(), |text, name| text.replace(&format!("{{{name}}}"), "x"))
    };
    match options.features.iter().find(|template| is_bad(&filled(template), "")) {
        Some(bad) => {
            Err(format!("{bad:?} cannot be a feature; in braces it may have {}", PLACEHOLDERS.join(", ")))
        }
        None => Ok(()),
    }
}
