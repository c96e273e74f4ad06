//! A queue's lanes. A B-tree would take room for eleven, and most queues have one or two.

use alloc::vec::Vec;
use core::ops::Index;

use highbar_store::layout::LaneId;

use crate::lane::Lane;

/// In order of ID.
#[derive(Default)]
pub struct Lanes(Vec<(LaneId, Lane)>);

impl Index<&LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: &LaneId) -> &Lane {
        self.get(id).expect("lanes last as long as their queue")
    }
}

impl Lanes {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.0.reserve_exact(more);
    }

    fn search(&self, id: &LaneId) -> Result<usize, usize> {
        self.0.binary_search_by_key(id, |(id, _)| *id)
    }

    pub fn get(&self, id: &LaneId) -> Option<&Lane> {
        self.search(id).ok().map(|index| &self.0[index].1)
    }

    pub fn get_mut(&mut self, id: &LaneId) -> Option<&mut Lane> {
        self.search(id).ok().map(|index| &mut self.0[index].1)
    }

    pub fn get_or_insert_with(&mut self, id: LaneId, new: impl FnOnce() -> Lane) -> &mut Lane {
        let index = self.search(&id).unwrap_or_else(|index| {
            self.0.reserve_exact(1);
            self.0.insert(index, (id, new()));
            index
        });
        &mut self.0[index].1
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&LaneId, &Lane)> + Clone {
        self.0.iter().map(|(id, lane)| (id, lane))
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (&LaneId, &mut Lane)> {
        self.0.iter_mut().map(|(id, lane)| (&*id, lane))
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Lane> + Clone {
        self.0.iter().map(|(_, lane)| lane)
    }

    pub fn values_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Lane> {
        self.0.iter_mut().map(|(_, lane)| lane)
    }
}
