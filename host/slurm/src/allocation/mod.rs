//! From options to a [`JobRequest`], for every command that asks for resources or changes a request.

mod options;
mod together;
mod values;

pub use options::OPTIONS;
pub use values::set;

use crate::cli::{Entry, Failure, Given};
use crate::spelling::{Cause, words};
use muster_model::{JobRequest, RefusalCode};

/// Options that job steps read from variables, and that a request has no field for.
pub const STEP_VARIABLES: &[(&str, &str)] = &[
    ("distribution", "SLURM_DISTRIBUTION"),
    ("gpu-bind", "SLURM_GPU_BIND"),
    ("mem-bind", "SLURM_MEM_BIND"),
    ("ntasks-per-core", "SLURM_NTASKS_PER_CORE"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("ntasks-per-socket", "SLURM_NTASKS_PER_SOCKET"),
    ("threads-per-core", "SLURM_THREADS_PER_CORE"),
    ("tres-bind", "SLURM_TRES_BIND"),
];

/// `lead` goes before the words for what Slurm leaves to its controller to refuse.
pub fn request(given: &Given, lead: &str) -> Result<JobRequest, Failure> {
    let mut request = JobRequest::default();
    let last_mail = given.entry("mail-type").map(|entry| entry.source);
    for entry in &given.entries {
        // Repeats of --mail-type add up, but only within the source that counts.
        if entry.name != "mail-type" || last_mail.is_some_and(|last| last.is_same_kind(entry.source)) {
            set(&mut request, entry.name, &entry.value).map_err(|cause| invalid(entry, cause, lead))?;
        }
    }
    request.options = Some(given.declared()).filter(|options| !options.is_empty());
    together::settle(&mut request, given, lead)?;
    Ok(request)
}

/// The code that the controller would refuse a bad value of this option with.
pub fn refusal_code(option: &str) -> Option<RefusalCode> {
    Some(match option {
        "array" => RefusalCode::InvalidArray,
        "dependency" => RefusalCode::InvalidDependency,
        "constraint" | "prefer" => RefusalCode::InvalidFeature,
        "licenses" => RefusalCode::InvalidLicense,
        "nodelist" | "exclude" => RefusalCode::InvalidNodeName,
        _ if option == "gres" || option.starts_with("gpus") => RefusalCode::InvalidGres,
        _ => return None,
    })
}

fn invalid(entry: &Entry, cause: Cause, lead: &str) -> Failure {
    let Entry { name, value, source, .. } = entry;
    let failure = match refusal_code(name) {
        Some(code) => Failure::bare(format_args!("{lead}{}", words::refusal(code))),
        None if name.starts_with("ntasks") || name.contains("cpus") => {
            Failure::error(format!("Invalid numeric value \"{value}\" for --{name}."))
        }
        None => return entry.invalid(cause),
    };
    failure.because(source.locate(format_args!("--{name}: {}", cause.0)))
}
