//! Pages, their versions, and changes to them.

use crate::view::{DatasetId, Epoch, NodeId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The most bytes of pages in one commit, and in one message.
pub const BATCH: usize = 2 << 20;

/// Changes that are nearer than this go as one.
const WORD: usize = 8;

/// Counts the commits to a page. A page at zero is all zeros, and is stored nowhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
pub struct Version(pub u64);

/// What a node's copy of a page is to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageState {
    /// A replica that the program is not using. These are evicted first.
    Redundant,
    /// Mapped, write-protected, and a replica too.
    Committed,
    /// Written since the last commit. The committed bytes are kept beside it, and never evicted.
    Dirty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PageId {
    pub dataset: DatasetId,
    pub number: u32,
}

/// A whole page.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page {
    pub number: u32,
    pub version: Version,
    /// Empty at version zero.
    pub bytes: ByteBuf,
}

/// What turns one version of a page into the next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edit {
    pub(crate) number: u32,
    pub(crate) base: Version,
    pub(crate) runs: Vec<(u32, ByteBuf)>,
}

/// Names a commit, a claim on pages, or a redo record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial {
    pub epoch: Epoch,
    pub origin: NodeId,
    pub number: u64,
}

/// All edits of a commit. That it exists is the decision to commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub dataset: DatasetId,
    pub edits: Vec<Edit>,
}

impl Version {
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

impl DatasetId {
    pub fn page(self, number: u32) -> PageId {
        PageId { dataset: self, number }
    }
}

impl Edit {
    /// The words in which `new` differs from `old`, which is version `base` of page `number`.
    pub fn between(number: u32, base: Version, old: &[u8], new: &[u8]) -> Option<Self> {
        let mut runs: Vec<(u32, ByteBuf)> = Vec::new();
        let (old, new) = (old.as_chunks::<WORD>().0, new.as_chunks::<WORD>().0);
        for (index, (_, word)) in
            old.iter().zip(new).enumerate().filter(|(_, (old, new))| old != new)
        {
            match runs
                .last_mut()
                .map(|(start, bytes)| ((*start as usize + bytes.len()) / WORD, bytes))
            {
                Some((end, bytes)) if index <= end + 1 => {
                    bytes.extend_from_slice(new[end..=index].as_flattened())
                }
                _ => runs.push(((index * WORD) as u32, ByteBuf::from(*word))),
            }
        }
        (!runs.is_empty()).then_some(Self { number, base, runs })
    }

    pub(crate) fn len(&self) -> usize {
        self.runs.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub(crate) fn fits(&self, page_size: usize) -> bool {
        self.runs.iter().all(|(start, bytes)| *start as usize + bytes.len() <= page_size)
    }

    pub(crate) fn apply(&self, page: &mut [u8]) {
        for (start, bytes) in &self.runs {
            page[*start as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_rebuilds_the_page_from_few_bytes() {
        let (old, mut new) = ([1; 256], [1; 256]);
        assert!(Edit::between(0, Version(0), &old, &new).is_none());
        [0, 17, 100, 255].into_iter().for_each(|at| new[at] = 2);
        let (edit, mut rebuilt) = (Edit::between(0, Version(0), &old, &new).unwrap(), old);
        edit.apply(&mut rebuilt);
        assert_eq!((rebuilt, edit.runs.len(), edit.len()), (new, 3, 40));
    }
}
