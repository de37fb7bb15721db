//! What `sbatch` would submit, for a caller of the API.

use super::parts::CommandLine;
use super::script::{self, Script};
use super::{COMMAND, environment};
use crate::allocation;
use crate::cli::remote::Remote;
use crate::cli::{Failure, Given, declared};
use muster_model::{DeclaredOption, JobRequest, Submission};
use muster_wire::SubmitRequest;
use std::collections::BTreeMap;

/// These are about the command itself, or the files beside it.
const NOT_FOR_THE_API: [&str; 6] = ["export-file", "help", "usage", "version", "wait", "wrap"];
const UMASK: u32 = 0o022;

pub struct RemoteJob {
    pub key: u128,
    pub script: String,
    /// As on the command line, where they outrank the script's own.
    pub options: Vec<String>,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub work_dir: String,
}

impl RemoteJob {
    /// Gives the request, and warnings.
    pub fn read(
        self,
        cluster: &str,
        declared: &[DeclaredOption],
    ) -> Result<(SubmitRequest, Vec<String>), String> {
        let remote = Remote {
            work_dir: (&self.work_dir).into(),
            declared: declared::table(declared),
            said: Vec::new(),
        };
        let (request, warnings) = remote.within(|| self.request(cluster));
        Ok((request.map_err(Failure::into_text)?, warnings))
    }

    fn request(self, cluster: &str) -> Result<SubmitRequest, Failure> {
        let Self { key, script, options, arguments, environment, work_dir } = self;
        if !work_dir.starts_with('/') {
            return Err(Failure::error(format!("work_dir {work_dir:?} is not an absolute path")));
        }
        let is_unfit = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        if let Some((name, _)) = environment.iter().find(is_unfit) {
            return Err(Failure::error(format!(
                "the variable {name:?} has no name, a = in its name, or a NUL"
            )));
        }
        if options.iter().chain(&arguments).chain([&work_dir]).any(|word| word.contains('\0')) {
            return Err(Failure::error("an option, an argument or work_dir holds a NUL"));
        }
        let (line, script) =
            (CommandLine::read(options)?, Script { text: script.into(), ..Script::default() });
        if let Some(word) = line.all.operands.first() {
            return Err(Failure::error(format!("{word:?} is no option; the script's own go in `arguments`")));
        }
        script::check(&script.text)?;
        let (whole, parts) = line.with_directives(&script, &Given::new(&COMMAND))?;
        if let Some(entry) = whole.last_of(&NOT_FOR_THE_API) {
            return Err(Failure::error(
                entry.source.locate(format_args!("--{} is not for the API", entry.name)),
            ));
        }
        if let Some(other) = whole.list("clusters").iter().find(|&name| name != cluster && name != "all") {
            return Err(Failure::error(format!("this is the API of {cluster}, and not of {other}")));
        }
        whole.screen()?;

        let complete = |part: &Given| {
            let request = allocation::request(part, "")?;
            Ok::<_, Failure>(JobRequest {
                name: request.name.or_else(|| Some("api".into())),
                work_dir: request.work_dir.or_else(|| Some(work_dir.clone())),
                submit_dir: Some(work_dir.clone()),
                arguments: (!arguments.is_empty()).then(|| arguments.clone()),
                umask: Some(UMASK),
                ..request
            })
        };
        let mut requests = parts.iter().map(complete);
        let mut request = requests.next().transpose()?.unwrap_or_default();
        let other_parts = requests.collect::<Result<_, _>>()?;
        // There is no shell whose variables the job could have.
        let wants_nothing = whole.list("export").iter().any(|word| word.eq_ignore_ascii_case("NIL"));
        request.login_environment = (!wants_nothing).then_some(true);
        let variables = environment.into_iter().map(|(name, value)| (name.into(), value.into()));
        let environment = environment::export(&whole, variables)?.entries.into();
        let job = Submission { request, script: script.text.into(), environment };
        Ok(SubmitRequest { key, job, other_parts, test_only: whole.has("test-only") })
    }
}
