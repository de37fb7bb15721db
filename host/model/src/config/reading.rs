//! From the text of a `muster.toml` to a configuration, or to every mistake in it with its line.

use super::flaws::{Flaws, MAX_FLAWS};
use super::{Config, PluginConfig};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

pub const MAX_CONFIG_BYTES: usize = 16 << 20;
/// By Jaro and Winkler's measure, on which 1 is the same word.
const LEAST_LIKENESS: f64 = 0.82;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// In the order of their lines.
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
    Mistakes(Vec<Mistake>),
    #[error(transparent)]
    Unwritable(#[from] toml::ser::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mistake {
    pub line: Option<usize>,
    pub problem: String,
    /// The key or word that was probably meant.
    pub meant: Option<String>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.problem)?;
        self.meant.iter().try_for_each(|meant| write!(f, "; did you mean `{meant}`?"))
    }
}

impl Config {
    /// Reads and checks the text of a `muster.toml` that lies in `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        let mut reader = Reader { text, mistakes: Vec::new() };
        let config = reader.read();
        reader.mistakes.sort_by_key(|mistake| mistake.line);
        let mut config =
            config.filter(|_| reader.mistakes.is_empty()).ok_or(ConfigError::Mistakes(reader.mistakes))?;
        let web_files = config.web.certificate.iter_mut().chain(&mut config.web.key);
        web_files.chain([&mut config.state_dir]).for_each(|path| *path = folder.join(&path));
        Ok(config)
    }

    pub fn to_toml(&self) -> Result<String, ConfigError> {
        Ok(toml::to_string(self)?)
    }

    /// Checks what the cluster is made of. `state_dir` and `controller` may still be empty.
    pub fn check(&self) -> Result<(), ConfigError> {
        without_lines(|flaws| self.check_cluster(flaws))
    }
}

impl PluginConfig {
    pub fn check(&self, name: &str) -> Result<(), ConfigError> {
        without_lines(|flaws| self.check_limits(name, flaws))
    }
}

fn without_lines(check: impl FnOnce(&mut Flaws)) -> Result<(), ConfigError> {
    let mut flaws = Flaws::default();
    check(&mut flaws);
    let all = flaws.0.into_iter().map(|flaw| Mistake { line: None, problem: flaw.problem, meant: None });
    if all.len() == 0 { Ok(()) } else { Err(ConfigError::Mistakes(all.collect())) }
}

struct Reader<'a> {
    text: &'a str,
    mistakes: Vec<Mistake>,
}

impl<'a> Reader<'a> {
    fn read(&mut self) -> Option<Config> {
        if self.text.len() > MAX_CONFIG_BYTES {
            self.add(None, format!("a configuration is at most {} MiB", MAX_CONFIG_BYTES >> 20), None);
            return None;
        }
        let parsed = DeTable::parse(self.text);
        let mut table = parsed.map_err(|error| self.add(error.span(), error.message().into(), None)).ok()?;
        let config = self.deserialize(&mut table)?;
        // If a group's names were taken out, so much follows that it would hide the cause.
        if !self.mistakes.is_empty()
            && config.nodes.iter().any(|it| it.names.is_empty() && it.pattern.is_none())
        {
            return None;
        }
        let mut flaws = Flaws::default();
        config.check_cluster(&mut flaws);
        config.controller.check(&mut flaws);
        config.web.check(&mut flaws);
        let root = DeValue::Table(table.into_inner());
        flaws.0.into_iter().for_each(|flaw| self.add(locate(&root, &flaw.path), flaw.problem, None));
        Some(config)
    }

    /// serde stops at the first mistake, so each is mended or taken out, and then it is asked again.
    fn deserialize(&mut self, table: &mut Spanned<DeTable<'a>>) -> Option<Config> {
        let mut taken_out = Vec::new();
        while self.mistakes.len() < MAX_FLAWS {
            let error = match Config::deserialize(Deserializer::from(table.clone())) {
                Ok(config) => return Some(config),
                Err(error) => error,
            };
            let (message, span) = (error.message(), error.span());
            let (word, known) = quoted_words(message);
            if message.starts_with("missing field") {
                if !taken_out.iter().any(|key| key == word) {
                    self.add(
                        span.filter(|span| !span.is_empty()),
                        format!("the key `{word}` is missing"),
                        None,
                    );
                }
                return None;
            }
            let Some((holder, key)) = span.as_ref().and_then(|span| holder_of(table.get_mut(), span)) else {
                self.add(span, message.into(), None);
                return None;
            };
            let (key, value) = holder.remove_entry(key.as_str())?;
            let meant = likest(word, &known);
            let listed =
                |what| meant.map_or_else(|| format!("; the {what} are {}", known.join(", ")), |_| "".into());
            if message.starts_with("unknown field") {
                self.add(span, format!("there is no key `{word}` here{}", listed("keys")), meant);
                if let Some(meant) = meant.filter(|&meant| !holder.contains_key(meant)) {
                    holder.insert(Spanned::new(key.span(), meant.to_owned().into()), value);
                }
            } else if message.starts_with("unknown variant") {
                self.add(span, format!("{} cannot be `{word}`{}", key.get_ref(), listed("choices")), meant);
            } else {
                self.add(span, format!("{}: {message}", key.get_ref()), None);
                taken_out.push(key.into_inner());
            }
        }
        None
    }

    fn add(&mut self, span: Option<Range<usize>>, problem: String, meant: Option<&str>) {
        let line_at = |at| self.text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        // The file's own words are quoted, and must not reach a terminal as commands.
        let problem = problem.replace(char::is_control, " ");
        self.mistakes.push(Mistake {
            line: span.map(|span| line_at(span.start)),
            problem,
            meant: meant.map(Into::into),
        });
    }
}

/// The word that one of serde's messages is about, and those that it would have taken.
fn quoted_words(message: &str) -> (&str, Vec<&str>) {
    let (about, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let word = about.split_once('`').map_or("", |(_, rest)| rest.strip_suffix('`').unwrap_or(rest));
    (word, expected.split('`').skip(1).step_by(2).collect())
}

fn likest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let bare = |word: &str| word.to_lowercase().replace(['_', '-', ' '], "");
    let word = bare(word);
    let scored = known.iter().map(|&other| (strsim::jaro_winkler(&word, &bare(other)), other));
    scored
        .filter(|&(score, _)| score >= LEAST_LIKENESS)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| other)
}

/// The table with the innermost key that stands at `span` or whose value holds it, and that key.
fn holder_of<'t, 'a>(
    table: &'t mut DeTable<'a>,
    span: &Range<usize>,
) -> Option<(&'t mut DeTable<'a>, String)> {
    let mut path = Vec::new();
    search(table, span, &mut path).then_some(())?;
    let ((key, _), mut table) = (path.remove(0), table);
    for (key, position) in path.into_iter().rev() {
        let mut value = table.get_mut(key.as_str())?.get_mut();
        if let DeValue::Array(items) = value {
            value = items.get_mut(position)?.get_mut();
        }
        let DeValue::Table(inner) = value else { return None };
        table = inner;
    }
    Some((table, key))
}

/// Fills `path` from the inside out, with each key and a position in its list.
fn search(table: &DeTable, span: &Range<usize>, path: &mut Vec<(String, usize)>) -> bool {
    let holds = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    table.iter().any(|(key, value)| {
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| &items[..]);
        let deeper =
            items.iter().position(|item| item.get_ref().as_table().is_some_and(|it| search(it, span, path)));
        let is_here = deeper.is_some() || holds(key.span()) || holds(value.span());
        path.extend(is_here.then(|| (key.get_ref().to_string(), deeper.unwrap_or(0))));
        is_here
    })
}

/// Where as much of the path as the file has leads.
fn locate(mut value: &DeValue, path: &[String]) -> Option<Range<usize>> {
    let mut span = None;
    for step in path {
        let next = match value {
            DeValue::Table(table) => table.get(step.as_str()),
            DeValue::Array(items) => step.parse().ok().and_then(|at: usize| items.get(at)),
            _ => None,
        };
        let Some(next) = next else { break };
        (span, value) = (Some(next.span()), next.get_ref());
    }
    span
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = r#"
        cluster = "lab"
        state_dir = "state"
        controller.address = "[::1]:6817"
        nodes = [{ names = "n[1-4]", features = ["ib"], gres = [{ name = "gpu", count = 2, indices = [0, 3] }], emulate = { sockets = 2, cores_per_socket = 4, threads_per_core = 1, memory_mib = 1000 } }]
        partitions = [{ name = "a", nodes = "ALL", default = true, max_time = "2-0" }, { name = "b", nodes = "n1" }]
        switches = [{ name = "leaf", nodes = "n[1-2]" }, { name = "top", switches = "leaf" }]
        plugins.scripts.grants = ["program=/bin/true"]
    "#;

    #[test]
    fn a_configuration_survives_being_written_and_read() {
        let config = Config::parse(GOOD, Path::new("/etc/muster")).unwrap();
        assert_eq!(config.state_dir, Path::new("/etc/muster/state"));
        assert_eq!(Config::parse(&config.to_toml().unwrap(), Path::new("/elsewhere")).unwrap(), config);
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (good, bad, cause) in [
            ("n[1-4]", "n[4-1]", "group 1 of nodes has a bad host list"),
            ("n[1-4]", "n[1-4],n2", "node n2 is defined twice"),
            ("n[1-4]", "n[1-4],../etc", "\"../etc\" cannot name a node"),
            ("\"b\"", "\"a\"", "partition a is defined twice"),
            ("\"n1\"", "\"n9\"", "partition b names node \"n9\""),
            ("\"n1\"", "\"n1\", default = true", "a and b are both the default"),
            ("\"2-0\"", "\"5\", default_time = \"6\"", "default_time 00:06:00 is above"),
            ("\"n[1-2]\"", "\"n5\"", "switch leaf names node \"n5\""),
            ("\"n[1-2]\"", "\"n1\", switches = \"top\"", "lies beneath itself"),
            ("sockets = 2", "sockets = 0", "sockets is 0"),
            ("sockets = 2", "sockets = 60000", "threads is 240000"),
            ("[0, 3]", "[3, 3]", "index 3 twice"),
            ("\"ib\"", "\"i&b\"", "\"i&b\" is empty, or holds"),
            ("/bin/true", "true", "with an absolute path"),
            ("[::1]:6817", "head", "is not HOST:PORT"),
            ("plugins.", "web.listen = \"0.0.0.0:80\"\nplugins.", "needs a certificate"),
        ] {
            let error = Config::parse(&GOOD.replace(good, bad), Path::new("/")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    fn mistakes(text: &str) -> Vec<String> {
        let Err(ConfigError::Mistakes(all)) = Config::parse(text, Path::new("/")) else { panic!("{text}") };
        all.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn every_mistake_is_found_at_once_with_its_line_and_what_was_meant() {
        let text = "cluster = 'lab'\nstate_dir = 's'\n[controler]\naddress = 'h:1'\n[settings]\nrequeue = 'no'\n\
            KillWait = 3\ncolour = 1\n[[nodes]]\nname = 'n1'\n[[nodes.gres]]\nname = 'gpu'\ncount = 0\n\
            [[partitions]]\nname = 'p'\nstate = 'UP'\nnodes = 'n[1-3]'\n";
        let wanted = [
            "line 3: there is no key `controler` here; did you mean `controller`?",
            "line 6: requeue: invalid type: string \"no\", expected a boolean",
            "line 7: there is no key `KillWait` here; did you mean `kill_wait_seconds`?",
            "line 8: there is no key `colour` here; the keys are admin_uids, ",
            "line 10: there is no key `name` here; did you mean `names`?",
            "line 13: nodes n1: the count of gpu is 0",
            "line 16: state cannot be `UP`; did you mean `up`?",
            "line 17: partition p names node \"n[2-3]\", which is not defined",
        ];
        let found = mistakes(text);
        assert_eq!(found.len(), wanted.len(), "{found:#?}");
        found.iter().zip(wanted).for_each(|(found, wanted)| assert!(found.starts_with(wanted), "{found}"));
    }

    #[test]
    fn one_mistake_is_not_reported_again_as_its_consequences() {
        for (good, bad, line) in [
            ("n[1-4]", "n[4-1]", 5),
            ("\"n[1-4]\"", "7", 5),
            ("\"lab\"", "lab", 2),
            ("name = \"b\", ", "", 6),
        ] {
            let found = mistakes(&GOOD.replace(good, bad));
            assert!(found.len() == 1 && found[0].starts_with(&format!("line {line}: ")), "{found:?}");
        }
    }
}
