//! The files of `sacctmgr dump` and `load`, whose lines are `Account - 'name':Key=value:...`.

use super::edit::{Editor, tree};
use super::keys::{Pair, Sign, unquoted};
use super::{limits, show};
use crate::cli::{Failure, Outcome};
use crate::listing::Text;
use crate::spelling::{duration, joined, or, strip_prefix_in_any_case};
use muster_model::accounts::*;
use std::io::Read;

const MAX_FILE_BYTES: u64 = 32 << 20;

/// What one line is about, where it stands, and its settings.
pub struct Line(Holder, String, Vec<Pair>);

fn line(kind: &str, name: &str, pairs: impl Iterator<Item = (&'static str, String)>) -> String {
    let quoted = |text: &str| if text.contains('\'') { format!("\"{text}\"") } else { format!("'{text}'") };
    let pairs =
        pairs.filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!(":{key}={}", quoted(&value)));
    format!("{kind} - '{name}'{}\n", pairs.collect::<String>())
}

fn of_terms(terms: &Terms) -> impl Iterator<Item = (&'static str, String)> {
    let own = [
        ("Fairshare", or(terms.shares.own(), "parent").to_string()),
        ("QOS", joined(terms.qos.iter().flatten(), ",").to_string()),
        ("DefaultQOS", terms.default_qos.clone().unwrap_or_default()),
    ];
    own.into_iter().chain(limits::all(&terms.limits))
}

fn text(accounts: &Accounts, cluster: &str) -> String {
    let (mut text, mut parent) = (String::new(), None);
    for (name, qos) in &accounts.qos {
        let own = [
            ("Description", qos.description.clone()),
            ("Priority", qos.priority.to_string()),
            ("Preempt", joined(&qos.preempts, ",").to_string()),
            ("PreemptMode", show::preempt_mode(qos)),
            ("PreemptExemptTime", duration::long(qos.exempt_seconds.into()).to_string()),
            ("GraceTime", qos.grace_seconds.to_string()),
            ("UsageFactor", or(qos.usage_factor, "").to_string()),
            ("Flags", if qos.deny_on_limit { "DenyOnLimit" } else { "" }.into()),
        ];
        text += &line("QOS", name, own.into_iter().chain(limits::all(&qos.limits)));
    }
    for (_, holder) in tree(accounts) {
        let (above, entry) = match &holder {
            Holder::Account(name) if name == ROOT => {
                (None, line("Cluster", cluster, of_terms(&accounts.accounts[name].terms)))
            }
            Holder::Account(name) => {
                let Account { parent, description, organization, terms } = &accounts.accounts[name];
                let own = [("Description", description.clone()), ("Organization", organization.clone())];
                (parent.clone(), line("Account", name, own.into_iter().chain(of_terms(terms))))
            }
            Holder::User { user, account, partition } => {
                let Person { default_account, associations, level, coordinates } = &accounts.users[user];
                let own = [
                    ("Partition", partition.clone().unwrap_or_default()),
                    ("DefaultAccount", default_account.clone()),
                    (
                        "AdminLevel",
                        if *level == AdminLevel::None { String::new() } else { format!("{level:?}") },
                    ),
                    ("Coordinator", joined(coordinates, ",").to_string()),
                ];
                let terms = &associations[&(account.clone(), partition.clone())];
                (Some(account.clone()), line("User", user, own.into_iter().chain(of_terms(terms))))
            }
            Holder::Qos(_) => continue,
        };
        if let Some(above) = above.filter(|above| Some(above) != parent.as_ref()) {
            text += &line("Parent", parent.insert(above), std::iter::empty());
        }
        text += &entry;
    }
    text
}

pub fn dump(accounts: &Accounts, cluster: &str, words: &[String]) -> Outcome {
    let mut path = format!("{cluster}.cfg");
    for word in words {
        match strip_prefix_in_any_case(word, "File=") {
            Some(given) => path = given.into(),
            None if strip_prefix_in_any_case(word, "Cluster=")
                .unwrap_or(word)
                .eq_ignore_ascii_case(cluster) => {}
            None => {
                return Err(Failure::bare(format_args!(" Unknown option: {word}"))
                    .because(format!("this cluster is {cluster}")));
            }
        }
    }
    std::fs::write(&path, text(accounts, cluster))
        .map_err(|error| Failure::error(format!("Cannot write {path}: {error}")))?;
    Text::of_line(format_args!(" Wrote {path}")).print()
}

/// Splits at the colons that are outside quotes, and not within a time or the name of a resource.
fn fields(text: &str) -> Result<Vec<String>, Failure> {
    let (mut fields, mut quote) = (vec![String::new()], None);
    for (at, c) in text.char_indices() {
        let last = fields.len() - 1;
        let is_inside = || {
            text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
                || fields[last]
                    .rsplit([',', '='])
                    .next()
                    .is_some_and(|item| item.contains('/') && !item.contains(['\'', '"']))
        };
        match c {
            '#' if quote.is_none() => break,
            ':' if quote.is_none() && !is_inside() => {
                fields.push(String::new());
                continue;
            }
            '\'' | '"' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
        fields[last].push(c);
    }
    fields.retain(|field| !field.trim().is_empty());
    if quote.is_some() { Err(Failure::error("A quote is not closed")) } else { Ok(fields) }
}

fn parse_line(text: &str, parent: &mut String) -> Result<Option<(Holder, Vec<Pair>)>, Failure> {
    let fields = fields(text)?;
    let Some((head, rest)) = fields.split_first() else { return Ok(None) };
    let malformed = || {
        Failure::error(format!(
            "{:.80} does not begin with Cluster, Parent, Account, User or QOS, a dash and a name",
            text.trim()
        ))
    };
    let (kind, name) = head
        .split_once('-')
        .map(|(kind, name)| (kind.trim().to_ascii_lowercase(), unquoted(name)))
        .ok_or_else(malformed)?;
    let mut pairs = Vec::new();
    for field in rest.iter().filter(|field| name != ROOT || !field.starts_with("AdminLevel")) {
        pairs.extend(Pair::read(field)?);
    }
    let holder = match &*kind {
        "cluster" => Holder::Account(ROOT.into()),
        "qos" => Holder::Qos(name.to_ascii_lowercase()),
        "account" => {
            pairs.push(Pair { key: "Parent", sign: Sign::Set, value: parent.clone() });
            Holder::Account(name.to_ascii_lowercase())
        }
        "user" => {
            let partition =
                pairs.extract_if(.., |pair| pair.key == "Partitions").last().map(|pair| pair.value);
            Holder::User { user: name.into(), account: parent.clone(), partition }
        }
        "parent" if pairs.is_empty() => {
            *parent = name.to_ascii_lowercase();
            return Ok(None);
        }
        _ => return Err(malformed()),
    };
    Ok(Some((holder, pairs)))
}

fn located(place: &str) -> impl FnOnce(Failure) -> Failure {
    move |failure| match &failure {
        Failure::Error { detail, .. } => {
            let detail = format!("{place}{}{detail}", if detail.is_empty() { "" } else { ": " });
            failure.because(detail)
        }
        _ => failure,
    }
}

fn parse(text: &str, path: &str) -> Result<Vec<Line>, Failure> {
    let (mut lines, mut parent) = (Vec::new(), ROOT.to_owned());
    for (number, text) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')))
    {
        let place = format!("{path} line {number}");
        lines.extend(
            parse_line(text, &mut parent)
                .map_err(located(&place))?
                .map(|(holder, pairs)| Line(holder, place, pairs)),
        );
    }
    if lines.is_empty() {
        Err(Failure::error(format!("{path} has no accounts, users or QOS")))
    } else {
        Ok(lines)
    }
}

pub fn read(words: &[String]) -> Result<Vec<Line>, Failure> {
    let [word] = words else { return Err(Failure::error("load takes one file, and nothing else")) };
    let (path, mut text) = (strip_prefix_in_any_case(word, "File=").unwrap_or(word), String::new());
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|error| Failure::error(format!("Cannot read {path}: {error}")))? as u64 > MAX_FILE_BYTES {
        return Err(Failure::error(format!("{path} is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    parse(&text, path)
}

pub fn load(editor: &mut Editor, lines: &[Line]) -> Outcome {
    lines.iter().try_for_each(|Line(holder, place, pairs)| editor.put(holder, pairs).map_err(located(place)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(text: &str) -> Accounts {
        let mut editor = Editor::new(Accounts::default());
        load(&mut editor, &parse(text, "f").unwrap()).unwrap();
        editor.accounts.check().unwrap();
        editor.accounts
    }

    #[test]
    fn a_file_as_slurm_writes_it_is_loaded_and_survives_a_dump() {
        let accounts = loaded(
            "\u{feff}# ours\r\nQOS - 'high':Priority=5:MaxWall=1:30:00\r\nCluster - 'lab':Fairshare=1:QOS='normal'\r\n\
             Parent - 'root'\r\nAccount - 'Sci':Description='it''s: #1':GrpTRES=cpu=64,gres/gpu:a100=2:MaxJobs=3\r\n\r\n\
             parent - sci\r\nUser - 'ann':Partition='gpu':AdminLevel='Operator':Coordinator='sci':Fairshare=2147483647:QOS='+high'\r\n",
        );
        let sci = &accounts.accounts["sci"].terms.limits;
        assert_eq!(
            limits::all(sci).map(|(_, value)| value).collect::<Vec<_>>(),
            ["cpu=64,gres/gpu:a100=2", "3"]
        );
        assert_eq!(limits::show(&accounts.qos["high"].limits, "MaxWall"), "01:30:00");
        let ann = &accounts.users["ann"].associations[&("sci".into(), Some("gpu".into()))];
        assert_eq!((ann.shares, ann.qos.as_ref().unwrap().len()), (Shares::Parent, 2));
        let Person { level, coordinates, .. } = &accounts.users["ann"];
        assert_eq!((*level, coordinates), (AdminLevel::Operator, &["sci".into()].into()));
        assert_eq!(loaded(&text(&accounts, "lab")), accounts);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for bad in ["Acount - 'a'", "Account - 'a':Colour=red", "Account - 'a"] {
            assert!(format!("{:?}", parse(&format!("\n{bad}"), "f").err()).contains("f line 2"), "{bad}");
        }
    }
}
