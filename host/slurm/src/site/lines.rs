//! The syntax that Slurm's configuration files share: `Key=value` pairs, comments and includes.

use super::SiteError;
use crate::spelling::{Cause, strip_prefix_in_any_case};
use muster_model::hostlist;
use std::fmt;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// It also ends a file that includes itself.
const MAX_FILES: usize = 200;

#[derive(Clone)]
pub struct Place {
    file: Rc<str>,
    line: usize,
}

pub struct Setting {
    pub place: Place,
    pub key: String,
    pub value: String,
}

/// One or more settings.
pub struct Line(Vec<Setting>);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} line {}", self.file, self.line)
    }
}

impl Place {
    pub fn error(&self, problem: impl Into<String>) -> SiteError {
        SiteError::Line { place: self.to_string(), problem: problem.into() }
    }
}

impl Setting {
    /// Whether the key is one of these, which spaces separate.
    pub fn is(&self, keys: &str) -> bool {
        keys.split(' ').any(|key| key.eq_ignore_ascii_case(&self.key))
    }

    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, Cause>) -> Result<T, SiteError> {
        parse(&self.value).map_err(|Cause(cause)| self.place.error(format!("{}: {cause}", self.key)))
    }

    pub fn names(&self) -> Result<Vec<String>, SiteError> {
        self.read(|list| Ok(hostlist::expand(list)?))
    }

    /// None for Slurm's ways to say that there is no limit, or no default.
    pub fn unless_unlimited<T>(&self, parse: fn(&str) -> Result<T, Cause>) -> Result<Option<T>, SiteError> {
        let unlimited =
            ["0", "UNLIMITED", "INFINITE", "NONE"].iter().any(|word| self.value.eq_ignore_ascii_case(word));
        (!unlimited).then(|| self.read(parse)).transpose()
    }
}

impl Line {
    pub fn head(&self) -> &Setting {
        &self.0[0]
    }

    pub fn rest(&self) -> &[Setting] {
        &self.0[1..]
    }

    pub fn all(&self) -> &[Setting] {
        &self.0
    }
}

pub fn read(dir: &Path, name: &str) -> Result<Vec<Line>, SiteError> {
    let mut reader = Reader { dir, lines: Vec::new(), files: 0 };
    reader.file(&dir.join(name))?;
    Ok(reader.lines)
}

struct Reader<'a> {
    dir: &'a Path,
    lines: Vec<Line>,
    files: usize,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path) -> Result<(), SiteError> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| SiteError::Unreadable { path: path.into(), cause })?;
        let mut place =
            Place { file: path.strip_prefix(self.dir).unwrap_or(path).to_string_lossy().into(), line: 1 };
        if bytes.len() as u64 > MAX_FILE_BYTES || bytes.contains(&0) {
            return Err(
                place.error(format!("this is not UTF-8 text of at most {} MiB", MAX_FILE_BYTES >> 20))
            );
        }
        let text = String::from_utf8_lossy(&bytes);
        let mut whole = String::new();
        for (at, line) in text.trim_start_matches('\u{feff}').lines().chain([""]).enumerate() {
            if whole.is_empty() {
                place.line = at + 1;
            }
            if line.trim_end().contains('\r') {
                return Err(place.error("lines end with a bare CR; they must end with LF or CRLF"));
            }
            let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
            let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");

            whole.push_str(line.strip_suffix('\\').unwrap_or(&line));
            if !line.ends_with('\\') {
                self.line(std::mem::take(&mut whole).trim(), &place)?;
            }
        }
        Ok(())
    }

    fn line(&mut self, text: &str, place: &Place) -> Result<(), SiteError> {
        if let Some(name) =
            strip_prefix_in_any_case(text, "include").filter(|s| s.starts_with(char::is_whitespace))
        {
            return self.include(name.trim().trim_matches('"'), place);
        }
        let (mut settings, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (key, after) =
                rest.split_at(rest.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(rest.len()));
            let spaced = after.trim_start().strip_prefix('=').filter(|_| !key.is_empty());
            let spaced = spaced.ok_or_else(|| place.error(format!("{key:?} is not Key=value")))?;
            let start = spaced.trim_start();
            let (word, beyond) = start.split_once(char::is_whitespace).unwrap_or((start, ""));
            // In `Nodes= Default=YES`, the first value is empty.
            let empty = after.starts_with('=') && start.len() < spaced.len() && word.contains('=');
            let (value, beyond) = match start.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').ok_or_else(|| place.error("a quote is not closed"))?,
                None if empty => ("", start),
                None => (word, beyond),
            };
            settings.push(Setting { place: place.clone(), key: key.into(), value: value.into() });
            rest = beyond.trim_start();
        }
        self.lines.extend((!settings.is_empty()).then_some(Line(settings)));
        Ok(())
    }

    /// The site's own paths mean nothing here, so the longest end of the path that lies in `dir` is taken.
    fn include(&mut self, name: &str, place: &Place) -> Result<(), SiteError> {
        let cluster = self.lines.iter().flat_map(Line::all).rfind(|setting| setting.is("ClusterName"));
        let name = name.replace("%c", cluster.map_or("%c", |setting| &setting.value));
        let parts: Vec<_> =
            Path::new(&name).components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let candidates =
            (0..parts.len()).map(|skip| matching(self.dir.join(parts[skip..].iter().collect::<PathBuf>())));
        let paths = candidates.into_iter().find(|paths| !paths.is_empty());
        for path in paths
            .ok_or_else(|| place.error(format!("{name} is included, but is not in {}", self.dir.display())))?
        {
            self.files += 1;
            if self.files > MAX_FILES {
                return Err(place
                    .error(format!("more than {MAX_FILES} files are included; does one include itself?")));
            }
            self.file(&path)?;
        }
        Ok(())
    }
}

/// The files that a path names. Its last part may hold one `*`.
fn matching(path: PathBuf) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let pattern = name(&path);
    let mut paths = vec![path.clone()];
    if let (Some((start, end)), Some(Ok(folder))) =
        (pattern.split_once('*'), path.parent().map(Path::read_dir))
    {
        paths = folder.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| name(path).strip_prefix(start).is_some_and(|rest| rest.ends_with(end)));
        paths.sort();
    }
    paths.retain(|path| path.is_file());
    paths
}
