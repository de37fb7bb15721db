//! A set of nodes, as a bitmap of their indices.

/// A set of node indices. It never ends in an empty word, so equal sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn from_words(mut words: Vec<u64>) -> Self {
        while words.last() == Some(&0) {
            words.pop();
        }
        Self(words)
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn contains(&self, node: u32) -> bool {
        self.0.get(node as usize / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    /// How many members come before this one.
    pub fn position(&self, node: u32) -> Option<usize> {
        let (before, word) = (self.0.get(..node as usize / 64)?, self.0.get(node as usize / 64)?);
        let below = word & ((1 << (node % 64)) - 1);
        self.contains(node)
            .then(|| before.iter().chain([&below]).map(|word| word.count_ones() as usize).sum())
    }

    pub fn insert(&mut self, node: u32) {
        let at = node as usize / 64;
        if self.0.len() <= at {
            self.0.resize(at + 1, 0);
        }
        self.0[at] |= 1 << (node % 64);
    }

    pub fn remove(&mut self, node: u32) {
        if let Some(word) = self.0.get_mut(node as usize / 64) {
            *word &= !(1 << (node % 64));
            *self = Self::from_words(std::mem::take(&mut self.0));
        }
    }

    pub fn set(&mut self, node: u32, present: bool) {
        if present { self.insert(node) } else { self.remove(node) }
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_words(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect())
    }

    pub fn union(mut self, other: &Self) -> Self {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a |= b);
        self
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a & !b == 0)
    }

    /// The members, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        members(self.0.iter().copied())
    }

    /// The members of both, in rising order.
    pub fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        members(self.0.iter().zip(&other.0).map(|(a, b)| a & b))
    }
}

fn members(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u32> {
    words.zip(0u32..).flat_map(|(word, at)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| at * 64 + rest.trailing_zeros())
    })
}

impl FromIterator<u32> for NodeSet {
    fn from_iter<I: IntoIterator<Item = u32>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_cross_word_boundaries_and_removal_keeps_equality() {
        let mut set: NodeSet = [200, 0, 63, 64].into_iter().collect();
        assert_eq!(set.iter().collect::<Vec<_>>(), [0, 63, 64, 200]);
        assert_eq!(
            [0, 1, 64, 200, 999].map(|node| set.position(node)),
            [Some(0), None, Some(2), Some(3), None]
        );
        set.remove(200);
        assert_eq!(set, [0, 63, 64].into_iter().collect());
        let low: NodeSet = [63].into_iter().collect();
        assert!(low.is_subset(&set) && !set.is_subset(&low));
        assert_eq!(set.intersection(&low), low);
    }
}
