//! One allocation for all values that are equal.

use ahash::HashSet;
use std::hash::Hash;
use std::sync::Arc;

pub struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    /// Those that nobody holds are dropped whenever the table would have to grow.
    pub fn share(&mut self, value: &T, own: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.0.get(value).cloned().unwrap_or_else(|| {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|shared| Arc::strong_count(shared) > 1);
                self.0.reserve(self.0.len());
            }
            let shared = own();
            self.0.insert(shared.clone());
            shared
        })
    }
}
