//! Finds a node wherever it is: among the writer's changes, in the cache, or in the file.

use super::cache::Cache;
use super::dirty::Dirty;
use super::file::PageFile;
use super::node::Node;
use super::page::PageRef;
use nvstore_engine_core::{Result, Scratch};

/// Past this many bytes of a node, the processor's own prefetcher keeps up.
const PREFETCHED: usize = 4096;

#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    pub file: &'a PageFile,
    pub cache: &'a Cache,
    /// `None` for a tree that is all in the file.
    pub dirty: Option<&'a Dirty>,
}

impl Nodes<'_> {
    /// Runs `read` on the node at `at`, which must be at `level`.
    #[inline(always)]
    pub fn read<T>(
        self,
        at: PageRef,
        level: u8,
        read: impl FnOnce(Node) -> Result<T>,
    ) -> Result<T> {
        let (cached, mut buffer);
        let node = if let Some((dirty, slot)) = self.dirty.zip(at.slot()) {
            dirty.node(slot)
        } else if let Some(found) = self.cache.get(at) {
            cached = found;
            cached.node()
        } else {
            buffer = Scratch::default();
            self.load(at, &mut buffer)?
        };
        if node.level() != level {
            return Err(self.file.damaged(at.page, "is at the wrong level"));
        }
        read(node)
    }

    /// Hints that all of a node will be read soon.
    #[inline]
    pub fn prefetch(self, at: PageRef) {
        self.cache.get(at).inspect(|cached| cached.prefetch(PREFETCHED));
    }

    #[cold]
    fn load<'b>(self, at: PageRef, buffer: &'b mut Vec<u8>) -> Result<Node<'b>> {
        let node = Node::load(self.file, at, buffer)?;
        self.cache.admit(at, node)?;
        Ok(node)
    }
}
