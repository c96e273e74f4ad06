//! What the process keeps on a program's behalf, because the MQI's structures have no room for it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Holds the latest entries: at least `weight_least` of them by weight, and about twice that at most.
pub struct Remembered<K, V> {
    weight_least: usize,
    generations: Mutex<Generations<K, V>>,
}

struct Generations<K, V> {
    newer: BTreeMap<K, V>,
    older: BTreeMap<K, V>,
    newer_weight: usize,
}

impl<K: Ord, V: Clone> Remembered<K, V> {
    pub const fn new(weight_least: usize) -> Self {
        let empty = Generations { newer: BTreeMap::new(), older: BTreeMap::new(), newer_weight: 0 };
        Self { weight_least, generations: Mutex::new(empty) }
    }

    fn lock(&self) -> MutexGuard<'_, Generations<K, V>> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        let Generations { newer, older, .. } = &*self.lock();
        newer.is_empty() && older.is_empty()
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let Generations { newer, older, .. } = &*self.lock();
        newer.get(key).or(older.get(key)).cloned()
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        let Generations { newer, older, newer_weight } = &mut *self.lock();
        if *newer_weight >= self.weight_least {
            (*older, *newer_weight) = (std::mem::take(newer), 0);
        }
        newer.insert(key, value);
        *newer_weight += weight;
    }

    pub fn remove(&self, key: &K) {
        let Generations { newer, older, .. } = &mut *self.lock();
        newer.remove(key);
        older.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_are_kept_and_the_rest_forgotten() {
        let remembered = Remembered::new(30);
        (0..100).for_each(|key| remembered.insert(key, (), 10));
        let kept: Vec<_> = (0..100).filter(|key| remembered.get(key).is_some()).collect();
        assert_eq!(kept, [96, 97, 98, 99]);
    }
}
