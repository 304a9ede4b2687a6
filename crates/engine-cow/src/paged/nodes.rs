//! Finds a node wherever it is: among the writer's changes, in the cache, or in the file.

use super::cache::Cache;
use super::dirty::Dirty;
use super::file::PageFile;
use super::node::Node;
use super::page::PageRef;
use nvstore_engine_core::{Result, Scratch};

#[derive(Clone, Copy)]
pub struct Nodes<'a> {
    pub file: &'a PageFile,
    pub cache: &'a Cache,
    /// `None` for a tree that is all in the file.
    pub dirty: Option<&'a Dirty>,
}

impl Nodes<'_> {
    /// Runs `read` on the node at `at`, which must be at `level`.
    #[inline]
    pub fn read<T>(
        self,
        at: PageRef,
        level: u8,
        read: impl FnOnce(Node) -> Result<T>,
    ) -> Result<T> {
        let read = |node: Node| {
            if node.level() != level {
                return Err(self.file.damaged(at.page, "is at the wrong level"));
            }
            read(node)
        };
        if let Some((dirty, slot)) = self.dirty.zip(at.slot()) {
            return read(dirty.node(slot));
        }
        self.cache.read(at, read).unwrap_or_else(|read| {
            Scratch::lend(|buffer| {
                let node = Node::load(self.file, at, buffer)?;
                self.cache.admit(at, node.page())?;
                read(node)
            })
        })
    }
}
