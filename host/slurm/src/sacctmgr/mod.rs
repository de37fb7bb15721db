//! `sacctmgr`. A change is made to a copy of the accounts, which the controller then checks and takes whole.

mod edit;
mod file;
mod keys;
mod limits;
mod show;

#[cfg(test)]
pub use show::FIELDS;

use crate::cli::{self, Command, Daemon, Failure, Given, Opt, Outcome, find_word, no_effect, refused, works};
use crate::listing::{self, Text};
use edit::Editor;
use keys::Words;
use muster_model::RefusalCode;
use muster_model::accounts::{Accounts, AccountsUpdate};
use muster_wire::{Reply, Request};
use std::io::IsTerminal;
use std::sync::Arc;

pub static COMMAND: Command = Command {
    name: "sacctmgr",
    summary: "Show and change accounts, users and QOS. With no command, it reads commands from its input.",
    operands: "[COMMAND WHAT [NAMES] [where KEY=VALUE...] [set KEY=VALUE...]]",
    options: &[OPTIONS, listing::TABLE_OPTIONS, cli::HELP, cli::ABOUT],
    words: &[("Commands", VERBS), ("What they take", ENTITIES), ("Keys", keys::KEYS)],
    main,
};

const OPTIONS: &[Opt] = &[
    works("-s --associations", "Show accounts and users with their associations."),
    works("-i --immediate", "Commit without asking."),
    works("-Q --quiet", "Do not say what is changed."),
    works("-r --readonly", "Refuse any change."),
    no_effect("-v --verbose", "there is nothing more to say"),
    refused("--json --yaml [=VERSION]", "see --parsable2"),
];

const VERBS: &[Opt] = &[
    works("add create", "`add WHAT NAMES KEY=VALUE...`."),
    works("show list", "`show WHAT [NAMES] [KEY=VALUE...] [WithAssoc] [Tree] [Format=FIELDS]`."),
    works(
        "modify update",
        "`modify WHAT [NAMES] [where KEY=VALUE...] set KEY=VALUE...`. -1 takes a limit away.",
    ),
    works("delete remove", "`delete WHAT [NAMES] [where KEY=VALUE...]`."),
    works("dump", "`dump [CLUSTER] [File=FILE]` writes everything to a file, by default `CLUSTER.cfg`."),
    works("load", "`load FILE` adds or changes all that such a file has, Slurm's too, or else nothing."),
    works("help", "Show this help."),
    works("version", "Show the version."),
    works("quit exit", "Stop reading commands."),
    refused("archive clear ping reconfigure rollup shutdown", "there is no separate accounting daemon"),
];

const ENTITIES: &[Opt] = &[
    works("accounts acct", "An account."),
    works(
        "associations",
        "The place of an account, or of a user in an account, in the tree. Only for `show`.",
    ),
    works("users", "A user."),
    works("qos", "A QOS."),
    works("clusters", "This cluster, whose limits are those of the root account."),
    works(
        "coordinators",
        "`add coordinator Account=NAMES Names=USERS`, and `delete`. `show` takes `WithCoord`.",
    ),
    refused("reservations", "see scontrol show reservations"),
    refused("tres", "every resource can be limited, and none needs to be declared"),
    refused(
        "configuration events federation jobs problems resources runawayjobs stats transactions wckeys",
        "Muster has nothing like it",
    ),
];

/// How often a change is made again when another came between.
const MAX_TRIES: u32 = 200;

struct Session {
    given: Given,
    daemon: Daemon,
}

fn main(args: Vec<String>) -> Outcome {
    let mut given = COMMAND.parse(args)?;
    let words = std::mem::take(&mut given.operands);
    let mut session = Session { daemon: Daemon::unchecked("sacctmgr: error: ")?, given };
    if words.is_empty() {
        crate::scontrol::converse("sacctmgr: ", |words| session.run(words))
    } else {
        session.run(&words)
    }
}

pub fn fetch(daemon: &mut Daemon) -> Result<Arc<Accounts>, Failure> {
    let Reply::Accounts(accounts) = daemon.call(&Request::Accounts)? else { return Err(daemon.unexpected()) };
    Ok(accounts)
}

impl Session {
    fn run(&mut self, words: &[String]) -> Outcome {
        let Some((word, rest)) = words.split_first() else { return Ok(()) };
        let verb =
            find_word(VERBS, word).ok_or_else(|| Failure::bare(format_args!("invalid keyword: {word}")))?;
        verb.screen(word)?;
        let mut text = Text::default();
        match verb.name() {
            "help" => COMMAND.help(&mut text),
            "version" => cli::version(&mut text),
            "quit" => return Err(Failure::Exit(0)),
            "dump" => return file::dump(&*fetch(&mut self.daemon)?, &self.daemon.cluster(false)?.name, rest),
            "load" => {
                let lines = file::read(rest)?;
                return self.change(|editor| file::load(editor, &lines));
            }
            verb => return self.act(verb, rest),
        }
        text.print()
    }

    fn act(&mut self, verb: &str, words: &[String]) -> Outcome {
        let (word, rest) = words
            .split_first()
            .ok_or_else(|| Failure::bare(format_args!("too few arguments for keyword:{verb}")))?;
        let (word, glued) =
            word.split_once('=').map_or((&**word, None), |(word, name)| (word, Some(name.to_owned())));
        let entity = find_word(ENTITIES, word)
            .ok_or_else(|| Failure::bare(format_args!("No valid entity in {verb} command: {word}")))?;
        entity.screen(word)?;
        let cluster = self.daemon.cluster(false)?.name;
        let words = Words::read(glued.iter().chain(rest), entity.name(), verb == "add", &cluster)?;
        match verb {
            "show" => show::show(&self.given, &*fetch(&mut self.daemon)?, &cluster, entity.name(), &words),
            "add" | "delete" if entity.name() == "coordinators" => {
                self.change(|editor| editor.set_coordinators(&words, verb == "add"))
            }
            "add" => self.change(|editor| editor.add(entity.name(), &words)),
            "modify" => self.change(|editor| editor.modify(entity.name(), &words)),
            "delete" => self.change(|editor| editor.delete(entity.name(), &words)),
            other => Err(Failure::bare(format_args!("invalid keyword: {other}"))),
        }
    }

    fn change(&mut self, edit: impl Fn(&mut Editor) -> Outcome) -> Outcome {
        if self.given.has("readonly") {
            return Err(Failure::error("--readonly allows no change"));
        }
        let (must_ask, mut tries) = (!self.given.has("immediate"), 0);
        loop {
            let mut editor = Editor::new(Arc::unwrap_or_clone(fetch(&mut self.daemon)?));
            edit(&mut editor)?;
            let Editor { accounts, reset, mut said } = editor;
            accounts.check().map_err(|refusal| Failure::refusal("sacctmgr: error: ", refusal))?;
            if must_ask {
                said.print()?;
                confirm()?;
            }
            tries += 1;
            match self.daemon.call(&Request::UpdateAccounts(Box::new(AccountsUpdate { accounts, reset }))) {
                Err(failure) if failure.is(RefusalCode::Outdated) && tries < MAX_TRIES => {}
                Err(failure) => return Err(failure),
                Ok(_) => return if self.given.has("quiet") { Ok(()) } else { said.print() },
            }
        }
    }
}

fn confirm() -> Outcome {
    listing::print(b"Would you like to commit changes? (N/y): ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).map_err(Failure::error)?;
    if answer.trim_start().starts_with(['y', 'Y']) {
        return Ok(());
    }
    let discarded = Failure::bare(" Changes Discarded");
    Err(if std::io::stdin().is_terminal() {
        discarded
    } else {
        discarded.because("--immediate commits without asking")
    })
}
