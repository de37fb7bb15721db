//! Makes `docs/slurm-compatibility.md` from the tables that the commands run on.

use crate::cli::{Command, Opt, SLURM_VERSION, Support};
use crate::listing::{Field, Value};
use crate::spelling::joined;
use crate::{ALL, sacct, sinfo, squeue};
use std::fmt::Write;
use std::path::Path;

const INTRODUCTION: &str = include_str!("compatibility.md");

fn table<'a>(page: &mut String, command: &Command, title: &str, rows: impl Iterator<Item = &'a Opt>) {
    writeln!(page, "\n| {title} | Status | |\n|---|---|---|").unwrap();
    for opt in rows {
        let status = match opt.support {
            Support::Works => "works",
            Support::NoEffect => "warns",
            Support::Refused => "refused",
        };
        let variables: String =
            opt.variables().map(|name| format!("<br>`${}`", command.variable(name))).collect();
        let cells = [format!("`{}`{variables}", opt.synopsis()), status.into(), opt.description()];
        writeln!(page, "| {} |", joined(cells.iter().map(|cell| cell.replace('|', "\\|")), " | ")).unwrap();
    }
}

fn fields<R>(page: &mut String, fields: &[Field<R>]) {
    let name = |field: &Field<R>| match (field.letter, field.names.split(' ').next().unwrap()) {
        (' ', name) => format!("`{name}`"),
        (letter, name) => format!("`{name}` (`%{letter}`)"),
    };
    let (fixed, shown): (Vec<_>, Vec<_>) =
        fields.iter().partition(|field| matches!(field.value, Value::Fixed(_)));
    writeln!(page, "\n**Fields:** {}.", joined(shown.iter().copied().map(name), ", ")).unwrap();
    if fixed.is_empty() {
        return;
    }
    writeln!(
        page,
        "\n**Fields that are always empty or the same:** {}.",
        joined(fixed.iter().copied().map(name), ", ")
    )
    .unwrap();
}

fn page() -> String {
    let mut page = INTRODUCTION.replace("{version}", SLURM_VERSION);
    for command in ALL {
        writeln!(page, "\n## {}\n\n{}", command.name, command.summary).unwrap();
        let mut options: Vec<_> = command.all_options().collect();
        options.sort_by_key(|opt| opt.name().to_ascii_lowercase());
        table(&mut page, command, "Option", options.into_iter());
        command.words.iter().for_each(|(title, words)| table(&mut page, command, title, words.iter()));
        match command.name {
            "squeue" => fields(&mut page, squeue::FIELDS),
            "sinfo" => fields(&mut page, sinfo::FIELDS),
            "sacct" => fields(&mut page, sacct::FIELDS),
            "sacctmgr" => fields(&mut page, crate::sacctmgr::FIELDS),
            "sshare" => fields(&mut page, crate::sshare::FIELDS),
            "sprio" => fields(&mut page, crate::sprio::FIELDS),
            "sreport" => fields(&mut page, crate::sreport::FIELDS),
            _ => {}
        }
    }
    page
}

#[test]
fn the_compatibility_page_agrees_with_the_tables() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/slurm-compatibility.md");
    if std::env::var_os("MUSTER_REWRITE_DOCS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let current = std::fs::read_to_string(&path).unwrap() == page();
    assert!(current, "it has drifted; run MUSTER_REWRITE_DOCS=1 cargo test -p muster-slurm compatibility");
}

#[test]
fn no_two_options_of_a_command_share_a_name_or_a_letter() {
    for command in ALL {
        let names = |opt: &Opt| opt.longs().map(String::from).chain(opt.letter().map(String::from));
        let mut seen = std::collections::HashSet::new();
        for name in command.all_options().flat_map(names) {
            assert!(seen.insert(name.clone()), "{} {name}", command.name);
        }
    }
}

fn source_under(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source_under(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path)
            .unwrap_or_default()
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .into(),
    }
}

/// An option that works is either read by its name, or asks for what always happens and says so.
#[test]
fn every_option_that_is_said_to_work_is_read() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let code_of = |Command { name, .. }: &Command| {
        let parts = [name, &*format!("{name}.rs"), "cli", "job_row.rs", "json", "listing"]
            .map(|part| source_under(&src.join(part)));
        let shared = [
            ("sbatch", "allocation"),
            ("salloc", "allocation"),
            ("srun", "allocation"),
            ("srun", "salloc"),
            ("srun", "sbatch/environment.rs"),
            ("scontrol", "allocation"),
            ("sstat", "sacct"),
        ];
        parts.concat()
            + &shared
                .iter()
                .filter(|(user, _)| user == name)
                .map(|(_, part)| source_under(&src.join(part)))
                .collect::<String>()
    };
    for command in ALL {
        let code = code_of(command);
        let all = command.all_options().chain(command.words.iter().flat_map(|(_, words)| *words));
        for opt in all.filter(|opt| opt.support == Support::Works) {
            let always = opt.description().contains("always");
            assert!(
                always || code.contains(&format!("\"{}\"", opt.name())),
                "{} {}",
                command.name,
                opt.name()
            );
        }
    }
}
