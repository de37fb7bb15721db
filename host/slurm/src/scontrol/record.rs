//! Records of `Key=value` pairs, on several lines or on one.

use crate::listing::Text;
use std::fmt::Display;

pub struct Records {
    pub text: Text,
    pub details: bool,
    one_line: bool,
    /// What goes before the next pair.
    gap: &'static str,
}

impl Records {
    pub fn new(one_line: bool, details: bool) -> Self {
        Self { text: Text::default(), details, one_line, gap: "" }
    }

    pub fn pair(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.text.raw(std::mem::replace(&mut self.gap, " "));
        self.text.put(format_args!("{key}={value}"));
        self
    }

    pub fn pair_if(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.pair(key, value),
            None => self,
        }
    }

    /// Pairs whose values never vary here, for the tools that look for them.
    pub fn constant(&mut self, pairs: &'static str) -> &mut Self {
        self.text.raw(std::mem::replace(&mut self.gap, " "));
        self.text.raw(pairs);
        self
    }

    /// The next pair, if there is one, begins a line.
    pub fn line(&mut self) -> &mut Self {
        if !self.one_line {
            self.gap = "\n   ";
        }
        self
    }

    pub fn end(&mut self) {
        let several_lines = !self.one_line;
        self.end_line();
        self.text.raw(if several_lines { "\n" } else { "" });
    }

    /// Ends a record that no blank line follows.
    pub fn end_line(&mut self) {
        self.text.raw("\n");
        self.gap = "";
    }
}
