//! Moves changed nodes to the file and the cache, in as few writes as their places allow.
//!
//! All nodes are sealed first, children before the parents that hold their checksums. Then they
//! are written in page order, and neighbours share a write.

use super::cache::Cache;
use super::dirty::Dirty;
use super::file::PageFile;
use super::page::{PageRef, Root, Slot};
use nvstore_engine_core::Result;

/// Longer writes save little, and their buffer would not stay in the processor's cache.
const LONGEST_WRITE: usize = 64 << 10;

/// Buffers, kept between flushes.
#[derive(Default)]
pub struct Flush {
    /// By slot: the pointer to its node in the file, or null if it is not sealed.
    sealed: Vec<PageRef>,
    order: Vec<(PageRef, Slot)>,
    /// Each parent, index and child that sealing has replaced.
    replaced: Vec<(Slot, usize, PageRef)>,
    run: Vec<u8>,
}

impl Flush {
    /// `roots` are all the trees that have changed nodes. A failure leaves them as they were.
    pub fn run<const N: usize>(
        &mut self,
        (file, cache, dirty): (&mut PageFile, &Cache, &mut Dirty),
        roots: [&mut Root; N],
    ) -> Result<()> {
        self.sealed.clear();
        self.sealed.resize(dirty.slot_limit(), PageRef::default());
        self.order.clear();
        self.replaced.clear();
        let mut nodes = roots.each_ref().map(|root| root.node);
        let outcome = nodes
            .iter_mut()
            .try_for_each(|node| self.seal(file, dirty, *node).map(|sealed| *node = sealed))
            .and_then(|()| self.write(file, cache, dirty));
        if outcome.is_err() {
            for &(parent, index, child) in &self.replaced {
                dirty.set_child(parent, index, child)?;
            }
            return outcome;
        }
        roots.into_iter().zip(nodes).for_each(|(root, node)| root.node = node);
        dirty.clear();
        Ok(())
    }

    fn seal(&mut self, file: &PageFile, dirty: &mut Dirty, at: PageRef) -> Result<PageRef> {
        let Some(slot) = at.slot() else { return Ok(at) };
        if self.sealed[slot.0].is_null() {
            let mut next = 0;
            while let Some((index, child)) = dirty.changed_child(slot, next) {
                let sealed = self.seal(file, dirty, child)?;
                self.replaced.push((slot, index, child));
                dirty.set_child(slot, index, sealed)?;
                next = index + 1;
            }
            self.sealed[slot.0] = file.pointer(at.page, at.born, dirty.node(slot).page());
            self.order.push((self.sealed[slot.0], slot));
        }
        Ok(self.sealed[slot.0])
    }

    fn write(&mut self, file: &mut PageFile, cache: &Cache, dirty: &Dirty) -> Result<()> {
        self.order.sort_unstable_by_key(|(at, _)| at.page.number());
        let longest = LONGEST_WRITE >> file.size.bytes().ilog2();
        let runs = self.order.chunk_by(|(a, _), (b, _)| b.page.number() - a.page.number() == 1);
        for run in runs.flat_map(|run| run.chunks(longest)) {
            let (first, slot) = run[0];
            let pages = if run.iter().zip(slot.0..).all(|(&(_, slot), next)| slot.0 == next) {
                dirty.pages(slot, run.len())?
            } else {
                self.run.clear();
                run.iter().for_each(|&(_, slot)| self.run.extend(dirty.node(slot).page()));
                &self.run
            };
            file.write_pages(first.page, pages)?;
            run.iter().try_for_each(|&(at, slot)| cache.admit(at, dirty.node(slot)))?;
        }
        Ok(())
    }
}
