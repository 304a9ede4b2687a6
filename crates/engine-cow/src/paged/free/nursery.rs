//! Puts the top of a commit's path in neighbouring pages, so that one write covers it.
//!
//! Free pages are soon scattered, since a leaf stays where it lands for a long time. But the root
//! and the branches near it are replaced within a few commits. They get a small range of the file
//! to themselves, the nursery, in which runs of free pages keep coming back. It is only a
//! preference among the pages that are ready, so the file knows nothing of it.

use super::FreeList;
use crate::paged::file::PageFile;
use crate::paged::page::{PageId, PageRef, TxnId};
use nvstore_engine_core::Result;

/// The nursery takes at most this share of the file.
const FILE_SHARE: u32 = 32;
const LEAST_PAGES: u32 = 4;
const MOST_PAGES: u32 = 128;

impl FreeList {
    /// Arranges that the next allocations are neighbours: those for copies of `root` and of the
    /// nodes below it, whose `births` are given, as far down as they will be replaced soon.
    #[inline]
    pub fn place_together(
        &mut self,
        file: &mut PageFile,
        root: PageRef,
        births: impl Iterator<Item = TxnId>,
    ) -> Result<()> {
        // Only at a transaction's start: after a spill it has pages of its own to reuse.
        if !root.is_written() || root.born == self.open {
            return Ok(());
        }
        let batch = file.size.free_batch();
        let size = (file.pages() / FILE_SHARE).min(batch as u32 / 2).min(MOST_PAGES);
        // A copy is expected to live as long as its original did. Each level of the tree then
        // keeps about this many pages of the nursery.
        let young = self.open.number().saturating_sub((size / 4).into());
        let wanted = 1 + births.take_while(|born| born.number() >= young).count() as u32;
        if size < LEAST_PAGES || wanted == 1 || self.ceiling().is_some() {
            return Ok(());
        }
        self.ensure_for_purpose(file, wanted.into())?;

        let recent = self.ready.len().saturating_sub(2 * batch);
        let (mut first, mut count) = self.longest_run(recent, wanted);
        if count < wanted && self.listed() < size.into() && file.pages() - self.frontier >= size {
            self.nursery = self.frontier..self.frontier + size;
            self.ready.extend(self.nursery.clone().map(PageId::new));
            (first, count) = (self.frontier, wanted.min(size));
            self.frontier += size;
        } else if count == 0 {
            // With so much free, the root may have landed among other free pages.
            let start = root.page.number().saturating_sub(size / 2);
            self.nursery = start..start.saturating_add(size);
        }
        // They are popped in rising order, as the buffers of their nodes are.
        for page in (first..first + count).rev().map(PageId::new) {
            let position = self.ready.iter().rposition(|&ready| ready == page);
            self.ready.remove(position.expect("the run is made of ready pages"));
            self.txn.taken.push(page);
            self.txn.spare.push(page);
            self.reuses += 1;
        }
        Ok(())
    }

    /// Takes a page from outside the nursery, unless the file has no other.
    pub(super) fn take_lasting(&mut self, file: &PageFile) -> Result<PageId> {
        let nursery = if self.ceiling().is_some() { 0..0 } else { self.nursery.clone() };
        let is_outside = |page: &PageId| !nursery.contains(&page.number());
        if !self.ready.iter().rev().any(is_outside) {
            self.unstack(file)?;
        }
        match self.ready.iter().rposition(is_outside) {
            Some(position) => self.ready[position..].rotate_left(1),
            None if self.frontier < file.pages() => return self.take_untouched(file),
            None => {}
        }
        self.take(file)
    }

    /// The start and length of a run of up to `wanted` pages of the nursery, among those that
    /// are ready from position `from` on.
    fn longest_run(&self, from: usize, wanted: u32) -> (u32, u32) {
        // The place after the nursery's last page takes the marks of all pages outside it.
        let (start, len) = (self.nursery.start, self.nursery.len());
        let mut is_ready = [false; MOST_PAGES as usize + 1];
        for page in &self.ready[from..] {
            is_ready[len.min(page.number().wrapping_sub(start) as usize)] = true;
        }
        let (mut longest, mut count) = ((0, 0), 0);
        for (page, &is_ready) in self.nursery.clone().zip(&is_ready) {
            count = if is_ready { count + 1 } else { 0 };
            if count > longest.1 {
                longest = (page + 1 - count, count);
            }
            if count == wanted {
                break;
            }
        }
        longest
    }
}
