//! Puts a task's rank before each of its lines.

use crate::Stream;
use std::collections::HashSet;
use std::io::Write;

pub struct Labels {
    width: usize,
    in_mid_line: HashSet<(u32, Stream)>,
}

impl Labels {
    pub fn new(tasks: u32) -> Self {
        Self { width: tasks.saturating_sub(1).to_string().len(), in_mid_line: HashSet::new() }
    }

    pub fn apply(&mut self, rank: u32, stream: Stream, bytes: &[u8]) -> Vec<u8> {
        let mut labelled = Vec::with_capacity(bytes.len() + 64);
        let mut in_mid_line = self.in_mid_line.remove(&(rank, stream));
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !in_mid_line {
                let _ = write!(labelled, "{rank:0$}: ", self.width);
            }
            labelled.extend_from_slice(line);
            in_mid_line = !line.ends_with(b"\n");
        }
        self.in_mid_line.extend(in_mid_line.then_some((rank, stream)));
        labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_comes_in_pieces_is_labelled_once() {
        let mut labels = Labels::new(11);
        assert_eq!(labels.apply(3, Stream::Output, b"a\nb"), b" 3: a\n 3: b");
        assert_eq!(labels.apply(3, Stream::Error, b"e\n"), b" 3: e\n");
        assert_eq!(labels.apply(3, Stream::Output, b"c\n\n"), b"c\n 3: \n");
    }
}
