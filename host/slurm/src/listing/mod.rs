//! Rows in columns. Each row is formatted as it arrives, and only its text and sort key are kept.

mod layout;
mod order;
mod text;

pub use layout::{Layout, Style};
pub use order::Order;
pub use text::{Text, print};

use crate::cli::Outcome;
use std::ops::Range;

/// One thing that can be shown of a row `R`.
pub struct Field<R> {
    /// Its `%` letter, or a space.
    pub letter: char,
    /// Its long names, between spaces.
    pub names: &'static str,
    pub title: &'static str,
    /// Its usual width in a table. Below 0 is aligned left.
    pub width: i8,
    pub value: Value<R>,
    /// What to sort by, if not by its text.
    pub rank: Option<fn(&R) -> u64>,
}

pub enum Value<R> {
    /// Slurm has the field, and Muster nothing to put in it.
    Fixed(&'static str),
    Shown(fn(&R, &mut Text)),
}

pub const fn field<R>(
    letter: char,
    names: &'static str,
    title: &'static str,
    show: fn(&R, &mut Text),
) -> Field<R> {
    Field { letter, names, title, width: 0, value: Value::Shown(show), rank: None }
}

pub const fn fixed<R>(
    letter: char,
    names: &'static str,
    title: &'static str,
    value: &'static str,
) -> Field<R> {
    Field { letter, names, title, width: 0, value: Value::Fixed(value), rank: None }
}

impl<R> Field<R> {
    pub const fn ranked(self, rank: fn(&R) -> u64) -> Self {
        Self { rank: Some(rank), ..self }
    }

    pub fn show(&self, row: &R, text: &mut Text) {
        match self.value {
            Value::Fixed(value) => text.str(value),
            Value::Shown(show) => show(row, text),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names.split(' ').any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// Each field's letter and names.
pub fn print_fields<R>(fields: &[Field<R>]) -> Outcome {
    let mut text = Text::default();
    for Field { letter, names, .. } in fields {
        text.line(format!("{}{letter} {names}", if *letter == ' ' { ' ' } else { '%' }).trim());
    }
    text.print()
}

pub struct Listing<'a, R: 'static> {
    layout: &'a Layout<R>,
    order: &'a Order<R>,
    lines: Text,
    keys: Vec<u8>,
    /// Each row's place in `keys` and in `lines`.
    rows: Vec<(Range<usize>, Range<usize>)>,
}

impl<'a, R> Listing<'a, R> {
    pub fn new(layout: &'a Layout<R>, order: &'a Order<R>) -> Self {
        Self { layout, order, lines: Text::default(), keys: Vec::new(), rows: Vec::new() }
    }

    pub fn add(&mut self, row: &R) {
        let (key, line) = (self.keys.len(), self.lines.len());
        self.order.write_key(row, &mut self.lines, &mut self.keys);
        self.layout.write_row(row, &mut self.lines);
        self.rows.push((key..self.keys.len(), line..self.lines.len()));
    }

    /// Prints `text`, and then the rows. Those with equal keys keep their order.
    pub fn print(mut self, text: &mut Text) -> Outcome {
        self.rows.sort_by_key(|(key, _)| &self.keys[key.clone()]);
        for (_, line) in self.rows {
            text.raw(&self.lines.as_str()[line]);
            text.print_if_full()?;
        }
        text.print()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Row = (&'static str, u64);

    static FIELDS: &[Field<Row>] = &[
        field('j', "Name", "NAME", |row: &Row, text| text.str(row.0)),
        field('n', "Number", "NUMBER", |row: &Row, text| text.number(row.1)).ranked(|row| row.1),
    ];

    fn shown(layout: Layout<Row>, name: &'static str) -> String {
        let mut text = Text::default();
        layout.write_header(&mut text);
        layout.write_row(&(name, 7), &mut text);
        text.as_str().into()
    }

    #[test]
    fn cells_are_padded_aligned_and_cut_by_characters() {
        let letters = Layout::from_letters("[%6j][%.6j][%2j]%n%%", FIELDS).unwrap();
        assert_eq!(shown(letters, "été"), "[NAME  ][  NAME][NA]NUMBER%\n[été   ][   été][ét]7%\n");
        let names = Layout::from_names("name:5,NUMBER:.3|,name:", FIELDS).unwrap();
        assert_eq!(shown(names, "a"), "NAME NUM|NAME\na      7|a\n");
        let table = Layout::table("na%4,Number%-3", FIELDS, Style::Aligned).unwrap();
        assert_eq!(shown(table, "abcde"), "NAME NUM \n---- --- \nabc+ 7   \n");
        assert!(Layout::from_letters("%99999999999j", FIELDS).is_err());
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let layout = Layout::from_letters("%j", FIELDS).unwrap();
        assert_eq!(shown(layout, "a\x1b[2J\n\u{9b}\u{202e}é"), "NAME\na?[2J???é\n");
    }

    #[test]
    fn keys_sort_numbers_in_text_by_value_and_either_way() {
        let sorted = |list| {
            let order = Order::parse(list, FIELDS).unwrap();
            let mut rows = [("n10", 1), ("n9", 1), ("n", 1), ("n9", 2)];
            rows.sort_by_cached_key(|row| {
                let mut key = Vec::new();
                order.write_key(row, &mut Text::default(), &mut key);
                key
            });
            rows
        };
        assert_eq!(sorted("j,-n"), [("n", 1), ("n9", 2), ("n9", 1), ("n10", 1)]);
        assert_eq!(sorted("-Name"), [("n10", 1), ("n9", 1), ("n9", 2), ("n", 1)]);
    }
}
