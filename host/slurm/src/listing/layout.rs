//! The three format languages: `%.8j` letters, `Name:.8` names, and accounting's `JobName%8`.

use super::{Field, Text};
use crate::cli::{Failure, Given, say};
use crate::spelling::{items, strip_prefix_in_any_case};

const MAX_WIDTH: usize = 10_000;
const NAMED_WIDTH: usize = 20;

pub struct Layout<R: 'static> {
    prefix: String,
    pub columns: Vec<Column<R>>,
    /// The header has a rule beneath it, and a cell that is cut ends with `+`.
    ruled: bool,
}

pub struct Column<R: 'static> {
    pub field: &'static Field<R>,
    pub title: &'static str,
    /// 0 is as wide as the value.
    width: usize,
    /// As wide as its widest value.
    stretches: bool,
    right: bool,
    suffix: String,
}

#[derive(Clone, Copy)]
pub enum Style<'a> {
    Aligned,
    Delimited { delimiter: &'a str, trailing: bool },
}

impl<'a> Style<'a> {
    pub fn of(given: &'a Given) -> Self {
        given.last_of(&["parsable", "parsable2"]).map_or(Self::Aligned, |entry| Self::Delimited {
            delimiter: given.get("delimiter").unwrap_or("|"),
            trailing: entry.name == "parsable",
        })
    }
}

impl<R> Column<R> {
    fn new(field: &'static Field<R>, width: usize, right: bool, suffix: &str) -> Self {
        Self { field, title: field.title, width, stretches: false, right, suffix: suffix.into() }
    }

    /// A value that is cut ends with `mark`.
    fn write(&self, text: &mut Text, mark: &str, value: impl FnOnce(&mut Text)) {
        let start = text.len();
        value(text);
        if self.width > 0 {
            text.fit(start, self.width, self.right, mark);
        }
        text.raw(&self.suffix);
    }
}

/// `[.][WIDTH]`, and what follows.
fn take_width(text: &str) -> Result<(bool, usize, &str), Failure> {
    let digits = text.trim_start_matches(['.', '-']);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = match &digits[..digits.len() - rest.len()] {
        "" => 0,
        number => number.parse().unwrap_or(usize::MAX),
    };
    if width > MAX_WIDTH {
        return Err(
            Failure::error("Invalid field width").because(format!("a field is at most {MAX_WIDTH} wide"))
        );
    }
    Ok((text.starts_with('.'), width, rest))
}

impl<R> Layout<R> {
    fn empty() -> Self {
        Self { prefix: String::new(), columns: Vec::new(), ruled: false }
    }

    /// From `--format` or `--Format`, or else from the letters of `default`.
    pub fn chosen(given: &Given, default: &str, fields: &'static [Field<R>]) -> Result<Self, Failure> {
        match given.last_of(&["format", "Format"]) {
            Some(entry) if entry.name == "Format" => Self::from_names(&entry.value, fields),
            entry => Self::from_letters(entry.map_or(default, |entry| &entry.value), fields),
        }
    }

    fn literal(&mut self, text: &str) {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix).push_str(text);
    }

    /// Slurm goes on without a field that it does not know, and scripts lean on that.
    fn add(&mut self, field: Option<&'static Field<R>>, called: &str, width: usize, right: bool) {
        match field {
            Some(field) => self.columns.push(Column::new(field, width, right, "")),
            None => say(format_args!("error: Invalid format specification: {called}")),
        }
    }

    /// Every field with a letter: the small letters, then the capitals.
    fn add_all(&mut self, fields: &'static [Field<R>]) {
        let lettered =
            ('a'..='z').chain('A'..='Z').filter_map(|c| fields.iter().find(|field| field.letter == c));
        for (at, field) in lettered.enumerate() {
            self.literal(if at == 0 { "" } else { "|" });
            self.add(Some(field), "", 0, false);
        }
    }

    pub fn from_letters(format: &str, fields: &'static [Field<R>]) -> Result<Self, Failure> {
        let (mut layout, mut rest) = (Self::empty(), format);
        if format.eq_ignore_ascii_case("%all") {
            layout.add_all(fields);
            return Ok(layout);
        }
        while let Some((before, spec)) = rest.split_once('%') {
            layout.literal(before);
            let (right, width, after) = take_width(spec.trim_start_matches('#'))?;
            let (letter, after) = after.split_at(after.chars().next().map_or(0, char::len_utf8));
            rest = after;
            if letter == "%" {
                layout.literal("%");
                continue;
            }
            let field = fields.iter().find(|field| field.letter != ' ' && letter.starts_with(field.letter));
            layout.add(field, letter, width, right);
            if let (Some(column), Some(_)) = (layout.columns.last_mut(), field) {
                column.stretches = spec.starts_with('#');
            }
        }
        layout.literal(rest);
        Ok(layout)
    }

    pub fn from_names(format: &str, fields: &'static [Field<R>]) -> Result<Self, Failure> {
        let mut layout = Self::empty();
        for item in format.split(',').filter(|item| !item.is_empty()) {
            let (name, (right, width, suffix)) = match item.split_once(':') {
                Some((name, spec)) => (name.trim(), take_width(spec)?),
                None => (item.trim(), (false, NAMED_WIDTH, "")),
            };
            if name.eq_ignore_ascii_case("all") {
                layout.add_all(fields);
            } else {
                layout.add(fields.iter().find(|field| field.is_named(name)), name, width, right);
                layout.literal(suffix);
            }
        }
        Ok(layout)
    }

    /// A name may be cut short, and then means the first field that begins so.
    pub fn table(format: &str, fields: &'static [Field<R>], style: Style) -> Result<Self, Failure> {
        let mut layout = Self { ruled: matches!(style, Style::Aligned), ..Self::empty() };
        for item in items(format).flat_map(str::split_whitespace) {
            let (name, spec) = item.split_once('%').unwrap_or((item, ""));
            let begins =
                |field: &&Field<R>| !name.is_empty() && strip_prefix_in_any_case(field.names, name).is_some();
            let named =
                fields.iter().find(|field| field.is_named(name)).or_else(|| fields.iter().find(begins));
            let chosen = match named {
                _ if name.eq_ignore_ascii_case("all") => fields,
                Some(field) => std::slice::from_ref(field),
                None => return Err(Failure::error(format!("Invalid field requested: \"{name}\""))),
            };
            let (_, width, _) = take_width(spec)?;
            layout.columns.extend(chosen.iter().map(|field| match style {
                Style::Delimited { delimiter, .. } => Column::new(field, 0, false, delimiter),
                Style::Aligned if width > 0 => Column::new(field, width, !spec.starts_with('-'), " "),
                Style::Aligned => Column::new(field, field.width.unsigned_abs().into(), field.width > 0, " "),
            }));
        }
        if let (Style::Delimited { trailing: false, .. }, Some(last)) = (style, layout.columns.last_mut()) {
            last.suffix.clear();
        }
        Ok(layout)
    }

    /// Whether it shows any of these fields.
    pub fn shows(&self, names: &[&str]) -> bool {
        self.columns.iter().any(|column| names.iter().any(|name| column.field.is_named(name)))
    }

    /// Widens each `%#` column to its title and its widest value.
    pub fn stretch(&mut self, rows: &[R]) {
        let mut scratch = Text::default();
        for column in self.columns.iter_mut().filter(|column| column.stretches) {
            let widths = rows.iter().map(|row| {
                scratch.truncate(0);
                column.field.show(row, &mut scratch);
                scratch.len()
            });
            column.width = widths.fold(column.title.len(), usize::max);
        }
    }

    pub fn write_header(&self, text: &mut Text) {
        self.write_line(text, |column, text| column.write(text, "", |text| text.str(column.title)));
        if self.ruled {
            self.write_line(text, |column, text| {
                column.write(text, "", |text| text.raw(&"-".repeat(column.width)))
            });
        }
    }

    /// Adds the rows to `text` in the order given, under a header unless `--noheader` says not, and prints it.
    pub fn print<'a>(
        &self,
        given: &Given,
        mut text: Text,
        rows: impl IntoIterator<Item = &'a R>,
    ) -> crate::cli::Outcome {
        if !given.has("noheader") {
            self.write_header(&mut text);
        }
        for row in rows {
            self.write_row(row, &mut text);
            text.print_if_full()?;
        }
        text.print()
    }

    pub fn write_row(&self, row: &R, text: &mut Text) {
        self.write_line(text, |column, text| self.write_cell(column, row, text));
    }

    pub(super) fn write_cell(&self, column: &Column<R>, row: &R, text: &mut Text) {
        column.write(text, if self.ruled { "+" } else { "" }, |text| column.field.show(row, text));
    }

    pub(super) fn write_line(&self, text: &mut Text, mut cell: impl FnMut(&Column<R>, &mut Text)) {
        text.raw(&self.prefix);
        self.columns.iter().for_each(|column| cell(column, text));
        text.raw("\n");
    }
}
