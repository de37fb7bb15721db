//! Rows in columns. Each row is formatted as it arrives, and only its text and sort key are kept.

mod layout;
mod order;
mod text;

pub use layout::{Layout, Style};
pub use order::Order;
pub use text::{Text, print};

use crate::cli::{Opt, Outcome, works};
use std::ops::Range;

/// For the commands that print tables of accounts.
pub const TABLE_OPTIONS: &[Opt] = &[
    works("-n --noheader", "Leave out the header."),
    works("-p --parsable", "End each field with `|`."),
    works("-P --parsable2", "Put `|` between fields."),
];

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

/// A column of a table with a rule beneath its header.
pub const fn column<R>(
    names: &'static str,
    title: &'static str,
    width: i8,
    show: fn(&R, &mut Text),
) -> Field<R> {
    Field { width, ..field(' ', names, title, show) }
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
    /// Where each row begins in `keys` and in `lines`, and where the next will.
    starts: Vec<(usize, usize)>,
    /// The last row's cells, in `lines`, and the parts of its key.
    last_cells: Vec<Range<usize>>,
    last_key: Vec<Range<usize>>,
}

impl<'a, R> Listing<'a, R> {
    pub fn new(layout: &'a Layout<R>, order: &'a Order<R>) -> Self {
        let (last_cells, last_key) = (vec![0..0; layout.columns.len()], vec![0..0; order.fields().count()]);
        let starts = vec![(0, 0)];
        Self { layout, order, lines: Text::default(), keys: Vec::new(), starts, last_cells, last_key }
    }

    pub fn add(&mut self, row: &R) {
        self.add_like_last(row, |_| false);
    }

    /// The fields that `is_same` picks are copied from the last row, which is quicker than showing them.
    pub fn add_like_last(&mut self, row: &R, is_same: impl Fn(&Field<R>) -> bool) {
        let Self { layout, order, lines, keys, .. } = self;
        for (part, last) in order.parts().iter().zip(&mut self.last_key) {
            if is_same(part.field) {
                keys.extend_from_within(last.clone());
            } else {
                let start = keys.len();
                part.write(row, lines, keys);
                *last = start..keys.len();
            }
        }
        let mut cells = self.last_cells.iter_mut();
        layout.write_line(lines, |column, lines| match cells.next() {
            Some(last) if is_same(column.field) => lines.repeat(last.clone()),
            last => {
                let start = lines.len();
                layout.write_cell(column, row, lines);
                last.into_iter().for_each(|last| *last = start..lines.len());
            }
        });
        self.starts.push((keys.len(), lines.len()));
    }

    /// Prints `text`, and then the rows. Those with equal keys keep their order.
    pub fn print(self, text: &mut Text) -> Outcome {
        let starts = &self.starts;
        let mut rows: Vec<usize> = (0..starts.len() - 1).collect();
        rows.sort_by_key(|&row| &self.keys[starts[row].0..starts[row + 1].0]);
        for row in rows {
            text.raw(&self.lines.as_str()[starts[row].1..starts[row + 1].1]);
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
    fn a_row_like_the_last_is_listed_as_it_would_be_alone() {
        let layout = Layout::from_letters("<%.4j|%n|%2j>", FIELDS).unwrap();
        let order = Order::parse("j,-n", FIELDS).unwrap();
        let (mut plain, mut copied) = (Listing::new(&layout, &order), Listing::new(&layout, &order));
        for (row, is_like) in [(("été", 1), false), (("été", 20), true), (("b", 3), false), (("b", 4), true)]
        {
            plain.add(&row);
            copied.add_like_last(&row, |field| is_like && field.letter == 'j');
        }
        assert_eq!(copied.lines.as_str(), "< été|1|ét>\n< été|20|ét>\n<   b|3|b >\n<   b|4|b >\n");
        assert_eq!((copied.keys, copied.starts), (plain.keys, plain.starts));
    }

    #[test]
    fn keys_sort_numbers_in_text_by_value_and_either_way() {
        let sorted = |list| {
            let order = Order::parse(list, FIELDS).unwrap();
            let mut rows = [("n10", 1), ("n9", 1), ("n", 1), ("n9", 2)];
            rows.sort_by_cached_key(|row| {
                let mut key = Vec::new();
                order.parts().iter().for_each(|part| part.write(row, &mut Text::default(), &mut key));
                key
            });
            rows
        };
        assert_eq!(sorted("j,-n"), [("n", 1), ("n9", 2), ("n9", 1), ("n10", 1)]);
        assert_eq!(sorted("-Name"), [("n10", 1), ("n9", 1), ("n9", 2), ("n", 1)]);
    }
}
