//! Manual pages and shell completions, from the tables that the commands run on.

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Command};
use clap_complete::Shell::{Bash, Fish, Zsh};
use muster_slurm::Opt;
use std::fs;
use std::path::Path;

/// Beneath `share`, where `man` and each shell look.
pub fn write(command: Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_owned();
    let write = || {
        let shells = [
            (Bash, "bash-completion/completions", name.clone()),
            (Fish, "fish/vendor_completions.d", format!("{name}.fish")),
            (Zsh, "zsh/site-functions", format!("_{name}")),
        ];
        for (shell, folder, file) in shells {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command.clone(), &name, &mut script);
            fs::create_dir_all(share.join(folder))
                .and_then(|()| fs::write(share.join(folder).join(file), script))?;
        }
        fs::create_dir_all(share.join("man/man1"))
    };
    write()
        .and_then(|()| {
            clap_mangen::generate_to(command.disable_help_subcommand(true), share.join("man/man1"))
        })
        .with_context(|| format!("cannot write to {}", share.display()))
}

pub fn write_slurms(share: &Path) -> Result<()> {
    muster_slurm::ALL.into_iter().try_for_each(|command| write(described(command), share))
}

fn described(command: &'static muster_slurm::Command) -> Command {
    let option = |opt: &Opt| {
        let action = if opt.allows_value() { ArgAction::Set } else { ArgAction::SetTrue };
        let named = Arg::new(&*opt.synopsis().leak()).short(opt.letter()).long(opt.longs().next());
        let arg = named.visible_aliases(opt.longs().skip(1)).action(action).help(opt.description());
        arg.value_name(opt.value_name()).require_equals(opt.allows_value() && !opt.needs_value())
    };
    let words = command.words.iter().map(|(title, table)| {
        let rows: String =
            table.iter().map(|opt| format!("\n\n{}: {}", opt.synopsis(), opt.description())).collect();
        format!("{title}:{rows}\n\n")
    });
    let described = Command::new(command.name)
        .about(command.summary)
        .disable_help_flag(true)
        .args(command.all_options().map(option))
        .args((!command.operands.is_empty()).then(|| Arg::new(command.operands).num_args(0..)));
    described.after_long_help(words.collect::<String>())
}
