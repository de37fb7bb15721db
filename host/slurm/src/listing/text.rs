//! A buffer of output. Whatever goes into it has its control characters replaced, unless it is `raw`.

use crate::cli::{Failure, Outcome};
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};

/// As much as a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;
const SPACES: &str = "                                ";

#[derive(Default)]
pub struct Text(String);

/// A reader that has gone away, as `head` does, ends the command quietly.
pub fn print(bytes: &[u8]) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::Exit(0),
        _ => Failure::error(format!("Cannot write the output: {error}")),
    })
}

/// Controls, and the marks that turn the direction of the text after them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

impl Text {
    pub fn of_line(line: impl Display) -> Self {
        let mut text = Self::default();
        text.line(line);
        text
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Only for the command's own text, and for what the caller put in a format.
    pub fn raw(&mut self, text: &str) {
        self.0.push_str(text);
    }

    /// Adds a part of what it holds.
    pub fn repeat(&mut self, part: std::ops::Range<usize>) {
        self.0.extend_from_within(part);
    }

    pub fn str(&mut self, text: &str) {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return self.raw(text);
        }
        self.0.extend(text.chars().map(|c| if is_unsafe(c) { '?' } else { c }));
    }

    pub fn number(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    pub fn put(&mut self, value: impl Display) {
        let _ = write!(self, "{value}");
    }

    pub fn line(&mut self, line: impl Display) {
        self.put(line);
        self.0.push('\n');
    }

    /// Pads or cuts all from `start` on to `width` characters. A cut ends with `mark`.
    pub fn fit(&mut self, start: usize, width: usize, right: bool, mark: &str) {
        let cell = &self.0[start..];
        let length = if cell.is_ascii() { cell.len() } else { cell.chars().count() };
        if length > width {
            let end = cell.char_indices().nth(width - mark.len()).map_or(cell.len(), |(at, _)| at);
            self.0.truncate(start + end);
            return self.raw(mark);
        }
        let mut missing = width - length;
        while missing > 0 {
            let spaces = &SPACES[..missing.min(SPACES.len())];
            self.0.insert_str(if right { start } else { self.0.len() }, spaces);
            missing -= spaces.len();
        }
    }

    /// Prints it and empties it.
    pub fn print(&mut self) -> Outcome {
        print(self.0.as_bytes())?;
        self.0.clear();
        Ok(())
    }

    pub fn print_if_full(&mut self) -> Outcome {
        if self.0.len() >= CHUNK_BYTES { self.print() } else { Ok(()) }
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.str(text);
        Ok(())
    }
}
