//! Pages that the file calls free and that this process must not use: those that snapshots see,
//! or those at the end of a file that is shrinking, but never both.
//!
//! They are listed in a stack of their own, which is never popped. To the next process it is a
//! stack like any other, so a crash leaks nothing and leaves nothing to recover.

use super::{FreeList, reserve};
use crate::paged::file::PageFile;
use crate::paged::page::{PageId, PageRef};
use nvstore_engine_core::{Pin, Result, Snapshots};

#[derive(Default)]
pub struct Aside {
    pub snapshots: Snapshots<PageId>,
    /// How many held pages the durable master calls free.
    pub synced_held: usize,
    /// While the file shrinks: the first page that is to go, and the free pages from there on.
    pub ceiling: Option<u32>,
    pub parked: Vec<PageId>,
    /// From the bottom up. They list the first whole batches of [`Aside::pages`].
    pub list_pages: Vec<PageRef>,
}

impl Aside {
    #[inline]
    pub fn pages(&self) -> &[PageId] {
        if self.ceiling.is_some() { &self.parked } else { self.snapshots.held() }
    }

    /// Takes the pages that are to be cut off out of `free`.
    #[inline]
    pub fn park(&mut self, free: &mut Vec<PageId>) {
        if let Some(ceiling) = self.ceiling {
            self.parked.extend(free.extract_if(.., |page| page.number() >= ceiling));
        }
    }
}

impl FreeList {
    /// Everything has been synced, here and in `unpin`.
    pub fn pin(&mut self) -> Pin {
        self.stop_shrinking();
        self.aside.snapshots.pin(self.synced.into())
    }

    pub fn unpin(&mut self, pin: Pin, file: &PageFile) -> Result<()> {
        let ready = self.ready.len();
        let unchanged = self.aside.snapshots.unpin(pin, &mut self.ready)?;
        self.released += (self.ready.len() - ready) as u64;
        self.drop_list_pages(unchanged / file.size.free_batch());
        self.mark_durable();
        Ok(())
    }

    /// Notes that the master last saved is durable.
    #[inline]
    pub fn mark_durable(&mut self) {
        self.aside.synced_held = self.aside.snapshots.held().len();
    }

    /// After a reset, takes the pages that snapshots see off the list again.
    pub fn withhold_again(&mut self, file: &PageFile) -> Result<()> {
        let mut held = self.aside.snapshots.held().to_vec();
        if !held.is_empty() {
            held.sort_unstable();
            self.unstack_down_to(0, file)?;
            self.ready.retain(|page| held.binary_search(page).is_err());
        }
        Ok(())
    }

    /// Whether the file is far longer than its contents, and nothing stands in the way of a cut.
    #[inline]
    pub fn is_wasteful(&self, file: &PageFile, slack: u64) -> bool {
        let used = self.pages_in_use(file);
        let least = used + used / 4 + slack;
        let pages = u64::from(file.pages());
        pages > least && pages > least + 2 * reserve(file) && self.aside.snapshots.is_empty()
    }

    /// From now on allocates low pages only, the lowest first. Everything has been synced.
    pub fn start_shrinking(&mut self, file: &PageFile, slack: u64) -> Result<()> {
        let used = self.pages_in_use(file);
        let ceiling = used + used / 16 + slack / 2 + reserve(file);
        if ceiling < self.frontier.into() {
            self.unstack_down_to(0, file)?;
            self.ready.sort_unstable_by(|a, b| b.cmp(a));
        }
        self.aside.ceiling = Some(ceiling.min(self.frontier.into()) as u32);
        self.aside.park(&mut self.ready);
        Ok(())
    }

    /// The first page that is to be cut off, while the file shrinks.
    #[inline]
    pub fn ceiling(&self) -> Option<u32> {
        self.aside.ceiling
    }

    /// Whether any page above the ceiling is not parked.
    pub fn has_pages_to_move(&self) -> bool {
        self.ceiling()
            .is_some_and(|ceiling| (self.frontier - ceiling) as usize > self.aside.parked.len())
    }

    /// Forgets the free pages at the end, and returns how many the file should keep. Everything
    /// has been synced.
    pub fn finish_shrinking(&mut self, file: &PageFile) -> u32 {
        self.aside.parked.sort_unstable();
        while self.aside.parked.pop_if(|last| last.number() + 1 == self.frontier).is_some() {
            self.frontier -= 1;
        }
        self.stop_shrinking();
        let missing = reserve(file).saturating_sub(self.listed());
        (u64::from(self.frontier) + missing).min(file.pages().into()) as u32
    }

    pub fn stop_shrinking(&mut self) {
        if self.aside.ceiling.take().is_some() {
            self.ready.splice(..0, std::mem::take(&mut self.aside.parked));
            self.drop_list_pages(0);
        }
    }

    /// Keeps the bottom `kept` list pages. The durable master needs the others until the next.
    fn drop_list_pages(&mut self, kept: usize) {
        let list_pages = &mut self.aside.list_pages;
        self.after_sync.extend(list_pages.drain(kept.min(list_pages.len())..).map(|at| at.page));
    }
}
