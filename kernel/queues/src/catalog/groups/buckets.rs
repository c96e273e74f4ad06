//! A map by bucket. Each grouped message is looked up several times, so a large one has no search.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

/// With this many entries the index is a table of 64 KB, until half of them have gone.
const TABLE_ENTRIES_MIN: usize = 2048;
const BUCKETS: usize = 1 << 15;
const ABSENT: u16 = u16::MAX;

/// Where each bucket's entry is.
enum Index {
    Tree(BTreeMap<u16, u16>),
    Table(Vec<u16>),
}

impl Index {
    #[inline]
    fn get(&self, bucket: u16) -> Option<usize> {
        let at = match self {
            Self::Tree(tree) => *tree.get(&bucket)?,
            Self::Table(table) => table[usize::from(bucket)],
        };
        (at != ABSENT).then_some(at.into())
    }

    fn set(&mut self, bucket: u16, at: u16) {
        match self {
            Self::Tree(tree) if at == ABSENT => _ = tree.remove(&bucket),
            Self::Tree(tree) => _ = tree.insert(bucket, at),
            Self::Table(table) => table[usize::from(bucket)] = at,
        }
    }
}

pub struct Buckets<T> {
    entries: Vec<(u16, T)>,
    index: Index,
}

impl<T: Default> Buckets<T> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), index: Index::Tree(BTreeMap::new()) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(u16, T)> {
        self.entries.iter()
    }

    #[inline]
    pub fn get(&self, bucket: u16) -> Option<&T> {
        self.index.get(bucket).map(|at| &self.entries[at].1)
    }

    #[inline]
    pub fn get_mut(&mut self, bucket: u16) -> Option<&mut T> {
        self.index.get(bucket).map(|at| &mut self.entries[at].1)
    }

    #[inline]
    pub fn get_or_default(&mut self, bucket: u16) -> &mut T {
        let at = self.index.get(bucket).unwrap_or_else(|| {
            self.index.set(bucket, self.entries.len() as u16);
            self.entries.push((bucket, T::default()));
            self.review_index();
            self.entries.len() - 1
        });
        &mut self.entries[at].1
    }

    pub fn remove(&mut self, bucket: u16) {
        let Some(at) = self.index.get(bucket) else { return };
        self.entries.swap_remove(at);
        self.index.set(bucket, ABSENT);
        if let Some((moved, _)) = self.entries.get(at) {
            self.index.set(*moved, at as u16);
        }
        if self.entries.len() + 4 < self.entries.capacity() / 3 {
            self.entries.shrink_to(self.entries.len() * 3 / 2);
        }
        self.review_index();
    }

    fn review_index(&mut self) {
        let count = self.entries.len();
        self.index = match self.index {
            Index::Tree(_) if count >= TABLE_ENTRIES_MIN => {
                Index::Table(alloc::vec![ABSENT; BUCKETS])
            }
            Index::Table(_) if count < TABLE_ENTRIES_MIN / 2 => Index::Tree(BTreeMap::new()),
            _ => return,
        };
        (0..).zip(&self.entries).for_each(|(at, (bucket, _))| self.index.set(*bucket, at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_entries_as_it_grows_and_shrinks() {
        let (mut map, buckets) = (Buckets::<u16>::new(), (1..=32_767).step_by(7));
        buckets.clone().for_each(|bucket| *map.get_or_default(bucket) = bucket);
        assert!(matches!(map.index, Index::Table(_)));
        buckets.clone().filter(|it| it % 100 != 0).for_each(|bucket| map.remove(bucket));
        assert!(matches!(map.index, Index::Tree(_)) && map.entries.capacity() < 200);
        for bucket in buckets {
            assert_eq!(map.get(bucket), Some(&bucket).filter(|it| *it % 100 == 0));
        }
    }
}
