//! Host lists: `cpu[01-04,09],r2i[4-7]n[0-8]`.

use std::cmp::Ordering;
use std::fmt::Write;

/// The most names that one list may hold.
pub const MAX_NAMES: u64 = 1_000_000;
/// The longest name, which is also the longest name of a file.
pub const MAX_NAME_BYTES: usize = 255;
/// Any number of this many digits fits a `u64`.
const MAX_DIGITS: usize = 18;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    #[error("its brackets do not pair up")]
    Brackets,
    #[error("{0:?} is not a number or a rising range of numbers")]
    Range(String),
    #[error("it holds more than {0} names")]
    TooManyNames(u64),
    #[error("a name is longer than {MAX_NAME_BYTES} bytes")]
    NameTooLong,
}

/// Numbers that are padded with zeros to `width`.
#[derive(Clone, Copy)]
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// One entry of a list: each text is followed by its bracket, and `tail` ends the name.
#[derive(Default)]
struct Pattern<'a> {
    brackets: Vec<(&'a str, Vec<Range>)>,
    tail: &'a str,
}

/// The names in the order written, repeats included. Commas and white space separate entries.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    expand_within(list, MAX_NAMES)
}

/// A list of more names is refused before any is spelled out.
pub fn expand_within(list: &str, most: u64) -> Result<Vec<String>, HostlistError> {
    let (mut patterns, mut total) = (Vec::new(), 0u64);
    let mut rest = list.trim_start_matches(is_separator);
    while !rest.is_empty() {
        let pattern = Pattern::take(&mut rest)?;
        total = total.saturating_add(pattern.count());
        if total > most {
            return Err(HostlistError::TooManyNames(most));
        }
        patterns.push(pattern);
        rest = rest.trim_start_matches(is_separator);
    }
    let (mut names, mut name) = (Vec::with_capacity(total as usize), String::new());
    for pattern in &patterns {
        name.clear();
        pattern.spell(0, &mut name, &mut names);
    }
    Ok(names)
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_ascii_whitespace()
}

impl<'a> Pattern<'a> {
    fn take(rest: &mut &'a str) -> Result<Self, HostlistError> {
        let (mut pattern, mut longest) = (Self::default(), 0);
        loop {
            let end = rest.find(|c| is_separator(c) || c == '[' || c == ']').unwrap_or(rest.len());
            let (text, after) = rest.split_at(end);
            longest += text.len();
            if longest > MAX_NAME_BYTES {
                return Err(HostlistError::NameTooLong);
            }
            let Some(opened) = after.strip_prefix('[') else {
                (pattern.tail, *rest) = (text, after);
                return if after.starts_with(']') { Err(HostlistError::Brackets) } else { Ok(pattern) };
            };
            let (inside, after) = opened.split_once(']').ok_or(HostlistError::Brackets)?;
            let ranges = inside.split(',').map(Range::parse).collect::<Result<Vec<_>, _>>()?;
            longest += ranges.iter().map(|range| range.width.max(digits(range.last))).max().unwrap_or(0);
            pattern.brackets.push((text, ranges));
            *rest = after;
        }
    }

    fn count(&self) -> u64 {
        let count =
            |ranges: &[Range]| ranges.iter().fold(0u64, |n, r| n.saturating_add(r.last - r.first + 1));
        self.brackets.iter().fold(1, |product, (_, ranges)| product.saturating_mul(count(ranges)))
    }

    fn spell(&self, bracket: usize, name: &mut String, names: &mut Vec<String>) {
        let Some((text, ranges)) = self.brackets.get(bracket) else {
            return names.push([name, self.tail].concat());
        };
        name.push_str(text);
        let stem = name.len();
        for &Range { first, last, width } in ranges {
            for number in first..=last {
                name.truncate(stem);
                let _ = write!(name, "{number:0width$}");
                self.spell(bracket + 1, name, names);
            }
        }
    }
}

impl Range {
    fn parse(text: &str) -> Result<Self, HostlistError> {
        let (low, high) = text.trim().split_once('-').unwrap_or((text.trim(), text.trim()));
        let number = |text: &str| {
            (text.len() <= MAX_DIGITS && text.bytes().all(|b| b.is_ascii_digit()))
                .then(|| text.parse().ok())?
        };
        match (number(low), number(high)) {
            (Some(first), Some(last)) if first <= last => Ok(Self { first, last, width: low.len() }),
            _ => Err(HostlistError::Range(text.chars().take(2 * MAX_DIGITS + 4).collect())),
        }
    }
}

fn digits(number: u64) -> usize {
    number.checked_ilog10().map_or(1, |log| log as usize + 1)
}

/// Joins neighbours that differ only in the number at their end. The order is kept.
pub fn fold<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let (mut list, mut stem, mut ranges) = (String::new(), String::new(), Vec::<Range>::new());
    for name in names {
        let name = name.as_ref();
        let (head, tail) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let number = tail.parse().ok().filter(|_| tail.len() <= MAX_DIGITS);
        if number.is_none() || head != stem {
            close(&mut list, &mut ranges);
        }
        if ranges.is_empty() {
            if !list.is_empty() {
                list.push(',');
            }
            list.push_str(if number.is_some() { head } else { name });
            head.clone_into(&mut stem);
        }
        let Some(number) = number else { continue };
        match ranges.last_mut() {
            Some(range) if range.last + 1 == number && range.width.max(digits(number)) == tail.len() => {
                range.last = number;
            }
            _ => ranges.push(Range { first: number, last: number, width: tail.len() }),
        }
    }
    close(&mut list, &mut ranges);
    list
}

fn close(list: &mut String, ranges: &mut Vec<Range>) {
    let bracketed = ranges.len() > 1 || ranges.iter().any(|range| range.first != range.last);
    for (at, Range { first, last, width }) in ranges.drain(..).enumerate() {
        if bracketed {
            list.push(if at == 0 { '[' } else { ',' });
        }
        let _ = write!(list, "{first:0width$}");
        if first != last {
            let _ = write!(list, "-{last:0width$}");
        }
    }
    if bracketed {
        list.push(']');
    }
}

/// Orders names as people do: `n2` comes before `n10`. Only equal names compare equal.
pub fn compare(a: &str, b: &str) -> Ordering {
    fn keys(name: &str) -> impl Iterator<Item = (bool, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|chunk| {
            if !chunk[0].is_ascii_digit() {
                return (true, 0, chunk);
            }
            let number = &chunk[chunk.iter().take_while(|&&digit| digit == b'0').count()..];
            (false, number.len(), number)
        })
    }
    keys(a).cmp(keys(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn names(list: &str) -> String {
        expand(list).unwrap().join(" ")
    }

    #[test]
    fn lists_expand_with_their_padding_and_every_bracket() {
        assert_eq!(names("b04-[09-10]"), "b04-09 b04-10");
        assert_eq!(names("r[1-2]n[0,05]x, login\tn[9-10],,"), "r1n0x r1n05x r2n0x r2n05x login n9 n10");
        assert_eq!(expand("r2i[4-7]n[0-8]").unwrap().len(), 36);
        assert_eq!(names(""), "");
    }

    #[test]
    fn names_fold_as_slurm_folds_them() {
        for (plain, folded) in [
            ("a1,a2,a3,a5", "a[1-3,5]"),
            ("listserv01,listserv3", "listserv[01,3]"),
            ("a9,a10,a011", "a[9-10,011]"),
            ("r2i4n0,r2i4n1,r2i5n0", "r2i4n[0-1],r2i5n0"),
            ("a2,a1,a,a1x,a1", "a[2,1],a,a1x,a1"),
        ] {
            assert_eq!(fold(plain.split(',')), folded);
        }
    }

    #[test]
    fn bad_and_huge_lists_are_refused() {
        assert_eq!(expand("a[1-1000]b[1-1000]c[1-9]"), Err(HostlistError::TooManyNames(MAX_NAMES)));
        assert_eq!(expand(&"[1]".repeat(100_000)), Err(HostlistError::NameTooLong));
        assert_eq!(expand("a[3-1]"), Err(HostlistError::Range("3-1".into())));
        assert_eq!(expand("a[1,3"), Err(HostlistError::Brackets));
        assert_eq!(expand("a1]"), Err(HostlistError::Brackets));
    }

    #[test]
    fn numbers_in_names_compare_by_value() {
        let mut names = ["n10", "n2", "m", "n02", "n2a", "n"];
        names.sort_by(|a, b| compare(a, b));
        assert_eq!(names, ["m", "n", "n02", "n2", "n2a", "n10"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn folding_then_expanding_gives_the_same_names(
            names in prop::collection::vec("(a|b04-|r2i[45]n)(0{0,2}(8|9|10|11|99|100)|[0-9]{19}|x|)", 0..12)
        ) {
            prop_assert_eq!(expand(&fold(&names)).unwrap(), names);
        }

        #[test]
        fn whatever_expands_survives_another_round(list in "[aé0-2,\\[\\] -]{0,12}") {
            if let Ok(names) = expand(&list) {
                prop_assert_eq!(expand(&fold(&names)).unwrap(), names);
            }
        }
    }
}
