//! Amounts of memory, and counts with a K or an M.

use super::{Cause, number};
use std::fmt::{self, Display};

const UNITS: &[u8] = b"KMGTP";

/// Which unit an amount is shown in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Units {
    /// The largest that loses nothing.
    #[default]
    Fitting,
    /// The one that it is kept in.
    Unconverted,
    /// This power of 1,024 KiB.
    Fixed(usize),
}

impl Units {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        let power = unit(text).flatten().ok_or("a unit is K, M, G, T or P")?;
        Ok(Self::Fixed(power))
    }
}

/// The power of 1,024 K that a suffix means, if there is one. None if it is no unit.
fn unit(suffix: &str) -> Option<Option<usize>> {
    let Some((letter, rest)) = suffix.as_bytes().split_first() else { return Some(None) };
    let power = UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(letter))?;
    [&b""[..], b"B", b"iB"].iter().any(|end| rest.eq_ignore_ascii_case(end)).then_some(Some(power))
}

fn scaled(text: &str, plain: u64) -> Result<u64, Cause> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = unit(suffix).filter(|_| !digits.is_empty());
    let power =
        power.ok_or_else(|| format!("{text:?} is not a whole number with K, M, G, T or nothing after it"))?;
    let scale = power.map_or(plain, |power| 1024 << (10 * power));
    number::<u64>(digits)?.checked_mul(scale).ok_or_else(|| format!("{text} is too large").into())
}

/// `500`, `3G` or `50gb`, in MiB, rounded up.
pub fn parse_mib(text: &str) -> Result<u64, Cause> {
    Ok(scaled(text, 1 << 20)?.div_ceil(1 << 20))
}

pub fn count(text: &str) -> Result<u64, Cause> {
    scaled(text, 1)
}

pub fn mib(amount: u64, units: Units) -> impl Display {
    show(amount, 1, units)
}

pub fn kib(amount: u64, units: Units) -> impl Display {
    show(amount, 0, units)
}

fn show(amount: u64, kept_in: usize, units: Units) -> impl Display {
    fmt::from_fn(move |f| {
        let (mut value, mut power) = (amount as f64, kept_in);
        match units {
            _ if amount == 0 => return f.write_str("0"),
            Units::Unconverted => {}
            Units::Fixed(wanted) => {
                (value, power) = (value * 1024f64.powi(power as i32 - wanted as i32), wanted)
            }
            Units::Fitting => {
                while value >= 1024.0 && value % 512.0 == 0.0 && power + 1 < UNITS.len() {
                    (value, power) = (value / 1024.0, power + 1);
                }
            }
        }
        let letter = char::from(UNITS[power]);
        if value.fract() == 0.0 {
            write!(f, "{}{letter}", value as u64)
        } else {
            write!(f, "{value:.2}{letter}")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_are_read_and_shown_as_slurm_does() {
        for (text, shown) in
            [("500", "500M"), ("2048", "2G"), ("50gb", "50G"), ("1536", "1.50G"), ("1K", "1M"), ("0", "0")]
        {
            assert_eq!(mib(parse_mib(text).unwrap(), Units::Fitting).to_string(), shown);
        }
        assert_eq!(kib(1536, Units::parse("m").unwrap()).to_string(), "1.50M");
        for text in ["", "G", "1.5G", "1500B", "1 G", "-1", "1é", "99999999999P"] {
            assert!(parse_mib(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_size_keeps_its_value_in_every_spelling(amount in 1u64..5000, power in 0usize..3, end in "(b|B|iB)?") {
            let exact = amount << (10 * power);
            prop_assert_eq!(parse_mib(&format!("{amount}{}{end}", ["m", "G", "t"][power])), Ok(exact));
            let shown = mib(exact, Units::Fitting).to_string();
            let (value, letter) = shown.split_at(shown.len() - 1);
            let scale = parse_mib(&format!("1{letter}")).unwrap();
            prop_assert_eq!(value.parse::<f64>().unwrap() * scale as f64, exact as f64);
        }
    }
}
