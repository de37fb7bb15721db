//! How Slurm spells values, in both directions.

pub mod array;
pub mod breach;
pub mod date;
pub mod dependency;
pub mod duration;
pub mod gres;
pub mod mail;
pub mod signal;
pub mod size;
pub mod tres;
pub mod words;

use std::fmt::{self, Display};
use std::str::FromStr;

/// What is wrong with a value, in words for whoever typed it.
#[derive(Debug, PartialEq, Eq)]
pub struct Cause(pub String);

impl<E: Display> From<E> for Cause {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T, Cause> {
    text.parse().map_err(|_| match !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit()) {
        true => format!("{text} is too large").into(),
        false => format!("{text:?} is not a whole number in range").into(),
    })
}

pub fn positive(text: &str) -> Result<u32, Cause> {
    match number(text)? {
        0 => Err("it must be at least 1".into()),
        count => Ok(count),
    }
}

/// `N` or `MIN-MAX`.
pub fn range(text: &str) -> Result<(u32, u32), Cause> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let count = |text| u32::try_from(size::count(text)?).map_err(|_| Cause::from("it is too large"));
    match (count(min)?, count(max)?) {
        (min, max) if min <= max => Ok((min, max)),
        (min, max) => Err(format!("the maximum, {max}, is less than the minimum, {min}").into()),
    }
}

/// The value of the word that `text` is, in any letter case.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Cause> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        format!("{text:?} is none of {}", joined(choices.iter().map(|(word, _)| word), ", ")).into()
    })
}

pub fn yes_or_no(text: &str) -> Result<bool, Cause> {
    choice(text, &[("yes", true), ("no", false), ("1", true), ("0", false), ("true", true), ("false", false)])
}

/// The items of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A list of those who are allowed, which is empty for `ALL`.
pub fn names_or_all(text: &str) -> Vec<String> {
    items(text).filter(|_| !text.eq_ignore_ascii_case("ALL")).map(String::from).collect()
}

pub fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(head, _)| head.eq_ignore_ascii_case(prefix)).map(|(_, r)| r)
}

pub fn joined<I>(items: I, separator: &'static str) -> impl Display
where
    I: IntoIterator<Item: Display> + Clone,
{
    fmt::from_fn(move |f| {
        items.clone().into_iter().enumerate().try_for_each(|(at, item)| {
            f.write_str(if at == 0 { "" } else { separator })?;
            item.fmt(f)
        })
    })
}

/// The value, or a word in its place.
pub fn or(value: Option<impl Display>, absent: &'static str) -> impl Display {
    fmt::from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str(absent),
    })
}

pub fn or_null(value: Option<impl Display>) -> impl Display {
    or(value, "(null)")
}

/// `0-3,8`, from ranges with both ends included.
pub fn ranges(ranges: impl IntoIterator<Item = (u32, u32)>) -> String {
    let mut merged: Vec<(u32, u32)> = Vec::new();
    for (first, last) in ranges {
        match merged.last_mut() {
            Some((_, end)) if end.checked_add(1) == Some(first) => *end = last,
            _ => merged.push((first, last)),
        }
    }
    let spell = |&(a, b): &(u32, u32)| if a == b { a.to_string() } else { format!("{a}-{b}") };
    joined(merged.iter().map(spell), ",").to_string()
}
