//! `--sort`, as keys that compare byte by byte.

use super::{Field, Text};
use crate::spelling::{Cause, items};

pub struct Order<R: 'static>(Vec<Part<R>>);

pub struct Part<R: 'static> {
    pub field: &'static Field<R>,
    falling: bool,
}

impl<R> Order<R> {
    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.0.iter().map(|part| part.field)
    }

    /// `P,t,-p`. A field is a letter or a long name, and a run of letters is each of them.
    pub fn parse(list: &str, fields: &'static [Field<R>]) -> Result<Self, Cause> {
        let mut keys = Vec::new();
        for item in items(list) {
            let (name, falling) = (item.trim_start_matches(['+', '-']), item.starts_with('-'));
            if let Some(field) = fields.iter().find(|field| name.len() > 1 && field.is_named(name)) {
                keys.push(Part { field, falling });
                continue;
            }
            for letter in name.trim_start_matches('%').chars() {
                let field = fields.iter().find(|field| field.letter == letter && letter != ' ');
                keys.push(Part { field: field.ok_or_else(|| format!("{name:?} is no field"))?, falling });
            }
        }
        Ok(Self(keys))
    }

    pub fn parts(&self) -> &[Part<R>] {
        &self.0
    }
}

impl<R> Part<R> {
    /// Adds to a row's key. `scratch` is left as it was.
    pub fn write(&self, row: &R, scratch: &mut Text, key: &mut Vec<u8>) {
        let (start, mark) = (key.len(), scratch.len());
        if let Some(rank) = self.field.rank {
            key.extend_from_slice(&rank(row).to_be_bytes());
        } else {
            self.field.show(row, scratch);
            write_natural(&scratch.as_str().as_bytes()[mark..], key);
            scratch.truncate(mark);
        }
        if self.falling {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// Each number is led by its length, so that 9 comes before 10.
fn write_natural(text: &[u8], key: &mut Vec<u8>) {
    for run in text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend_from_slice(run);
    }
    key.push(0);
}
