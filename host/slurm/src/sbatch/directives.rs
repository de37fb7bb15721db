//! `#SBATCH` lines.

use super::foreign;
use crate::cli::{Failure, Source, warn};
use crate::spelling::Cause;

const MAX_WORDS: usize = 10_000;

pub type Words = Vec<(String, Source)>;

/// The words of the directives, for each part of a heterogeneous job. There is always one part.
pub fn read(script: &[u8], with_foreign: bool) -> Result<Vec<Words>, Failure> {
    let (mut parts, mut words, mut translated) = (Vec::new(), Words::new(), Words::new());
    let (mut first_command, mut count) = (None, 0);
    for (line, text) in (1..).zip(script.split(|&byte| byte == b'\n')) {
        let (source, trimmed) = (Source::Script { line }, text.trim_ascii_start());
        let ours = trimmed.strip_prefix(b"#SBATCH").or(trimmed.strip_prefix(b"#SLURM "));
        if first_command.is_none() && !trimmed.is_empty() && !trimmed.starts_with(b"#") {
            first_command = Some(line);
        }
        if let Some(first) = first_command {
            if ours.is_some() {
                warn(source.locate(format_args!(
                    "this #SBATCH line and any later ones have no effect, since they follow the command on line {first}"
                )));
            }
            // What follows a here-document is often the script of another job.
            if ours.is_some() || text.windows(2).any(|pair| pair == b"<<") {
                break;
            }
            continue;
        }
        let invalid = |Cause(cause)| {
            Failure::error("Invalid directive found in batch script").because(source.locate(cause))
        };
        let split = |rest: &[u8]| split(&String::from_utf8_lossy(rest)).map_err(invalid);
        if let Some(rest) = ours {
            if trimmed.len() < text.len() {
                warn(source.locate("this #SBATCH has no effect, since it does not begin its line"));
                continue;
            }
            for word in split(rest)? {
                count += 1;
                if word.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
                    warn(source.locate(format_args!("{word} has typographic quotes, which quote nothing")));
                }
                match ["hetjob", "packjob"].iter().any(|end| word.eq_ignore_ascii_case(end)) {
                    true => parts.push(std::mem::take(&mut words)),
                    false => words.push((word, source)),
                }
            }
        } else if let Some((dialect, rest)) = foreign::dialect(text).filter(|_| with_foreign) {
            let options = foreign::translate(dialect, split(rest)?, source);
            count += options.len() + 1;
            translated.extend(options.into_iter().map(|word| (word, source)));
        }
        if count > MAX_WORDS {
            return Err(invalid(format!("the directives hold more than {MAX_WORDS} words").into()));
        }
    }
    parts.push(words);
    // `#SBATCH` outranks the others wherever it stands.
    parts[0].splice(0..0, translated);
    Ok(parts)
}

/// Splits at white space. Quotes and backslashes protect it, and a bare `#` begins a comment even within a word.
pub fn split(line: &str) -> Result<Vec<String>, Cause> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            char::REPLACEMENT_CHARACTER => return Err("it is not UTF-8; save the script as UTF-8".into()),
            '\\' => chars.next().into_iter().for_each(|c| word.get_or_insert_default().push(c)),
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.get_or_insert_default().push(c),
            '"' | '\'' => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            '#' => break,
            _ if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    if let Some(quote) = quote {
        return Err(format!("a {quote} is not closed").into());
    }
    words.extend(word);
    Ok(words)
}
