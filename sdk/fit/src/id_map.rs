//! A map for job ids, which come in runs.

use std::collections::BTreeMap;

/// Ordered, and with next to no memory beyond its values, where a hash table would take up to twice that.
#[derive(Clone, Debug)]
pub struct IdMap<T> {
    pages: BTreeMap<u32, Page<T>>,
    len: usize,
}

/// The values of 64 consecutive ids, with a bit for each that has one.
#[derive(Clone, Debug)]
struct Page<T> {
    present: u64,
    values: Vec<T>,
}

impl<T> Page<T> {
    /// The id's place among the values, or the one that it would take.
    fn find(&self, id: u32) -> Result<usize, usize> {
        let bit = 1 << (id % 64);
        let at = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit == 0 { Err(at) } else { Ok(at) }
    }
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self { pages: BTreeMap::new(), len: 0 }
    }
}

impl<T> IdMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, id: u32) -> Option<&T> {
        let page = self.pages.get(&(id / 64))?;
        page.values.get(page.find(id).ok()?)
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        let page = self.pages.get_mut(&(id / 64))?;
        let at = page.find(id).ok()?;
        page.values.get_mut(at)
    }

    /// Gives the value that was there.
    pub fn insert(&mut self, id: u32, value: T) -> Option<T> {
        let page = self.pages.entry(id / 64).or_insert(Page { present: 0, values: Vec::new() });
        match page.find(id) {
            Ok(at) => return Some(std::mem::replace(&mut page.values[at], value)),
            Err(at) => page.values.insert(at, value),
        }
        page.present |= 1 << (id % 64);
        self.len += 1;
        None
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let page = self.pages.get_mut(&(id / 64))?;
        let value = page.values.remove(page.find(id).ok()?);
        page.present &= !(1 << (id % 64));
        if page.present == 0 {
            self.pages.remove(&(id / 64));
        } else if page.values.len() * 8 <= page.values.capacity() {
            page.values.shrink_to_fit();
        }
        self.len -= 1;
        Some(value)
    }

    /// In rising order of id.
    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.pages.values().flat_map(|page| &page.values)
    }

    /// From this id on, in rising order.
    pub fn iter_from(&self, first: u32) -> impl Iterator<Item = (u32, &T)> + Clone {
        let pages = self.pages.range(first / 64..).flat_map(|(&number, page)| {
            let rests = std::iter::successors(Some(page.present), |rest| Some(rest & rest.wrapping_sub(1)));
            page.values
                .iter()
                .zip(rests)
                .map(move |(value, rest)| (number * 64 + rest.trailing_zeros(), value))
        });
        pages.skip_while(move |&(id, _)| id < first)
    }
}

impl<T> FromIterator<(u32, T)> for IdMap<T> {
    fn from_iter<I: IntoIterator<Item = (u32, T)>>(pairs: I) -> Self {
        let mut map = Self::default();
        pairs.into_iter().for_each(|(id, value)| drop(map.insert(id, value)));
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_an_ordered_map_across_pages_and_at_the_last_id() {
        let (mut map, mut model) = (IdMap::default(), BTreeMap::new());
        for step in 0..5000u32 {
            let id = (step * step % 307).wrapping_sub(100);
            match step % 3 {
                0 => assert_eq!(map.remove(id), model.remove(&id)),
                _ => assert_eq!(map.insert(id, step), model.insert(id, step)),
            }
            assert_eq!((map.len(), map.get(id ^ 1)), (model.len(), model.get(&(id ^ 1))));
            assert!(map.iter_from(id).eq(model.range(id..).map(|(&id, value)| (id, value))));
        }
        assert!(map.values().eq(model.values()));
    }
}
