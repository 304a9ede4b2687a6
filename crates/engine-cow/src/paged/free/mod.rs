//! Which pages are unused, and from when each may be written again.
//!
//! In the file, the master record lists up to two batches of free pages itself, and points to
//! stacks of list pages with one batch each. A steady workload takes and frees a few pages per
//! commit, and so never touches a stack. Pages from the frontier on have never been used.
//!
//! A page that the open transaction frees is reusable at once if that transaction made it, after
//! the commit if no master has seen it, and otherwise after the next sync.

mod aside;
mod nursery;

use super::file::PageFile;
use super::master::Master;
use super::page::{PageId, PageRef, TxnId};
use aside::Aside;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Error, Result};
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The file grows by a sixteenth, but by no more than this at once.
const MAX_GROWTH_BYTES: usize = 4 << 20;
const MIN_GROWTH_PAGES: u32 = 16;

/// Each process that ends with pages aside leaves one more stack. Past this many they are joined.
const MAX_STACKS: usize = 8;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ListPage {
    next: PageRef,
    batch: [PageId],
}

/// What a write is for, and so whether it may use the last pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Purpose {
    #[default]
    Store,
    Delete,
}

#[derive(Default)]
pub struct FreeList {
    /// The transaction that is open, or will be next.
    pub open: TxnId,
    pub purpose: Purpose,
    pub reuses: u64,
    pub growths: u64,
    /// Pages freed since this was last reset.
    pub released: u64,
    /// The last transaction that a durable master covers.
    synced: TxnId,
    max_pages: u32,
    frontier: u32,
    stacks: Vec<PageRef>,
    /// The pages that the stacks list.
    stacked: u32,
    ready: Vec<PageId>,
    after_sync: Vec<PageId>,
    nursery: Range<u32>,
    aside: Aside,
    txn: Changes,
}

/// What the open transaction has taken and freed.
#[derive(Default)]
struct Changes {
    taken: Vec<PageId>,
    /// Those of `taken` that it has freed again, or not used yet.
    spare: Vec<PageId>,
    after_commit: Vec<PageId>,
    after_sync: Vec<PageId>,
    /// Those that a snapshot sees.
    held: Vec<PageRef>,
}

impl FreeList {
    pub fn new(master: &Master, max_pages: u32) -> Self {
        let mut list = Self { max_pages, ..Self::default() };
        list.reset(master);
        list
    }

    /// Forgets all that has happened since `master`.
    pub fn reset(&mut self, master: &Master) {
        self.synced = master.state.committed;
        self.open = self.synced.next();
        self.frontier = master.state.frontier.get();
        self.stacked = master.state.stacked.get();
        self.stacks.clone_from(&master.stacks);
        self.ready.clone_from(&master.free);
        self.after_sync.clear();
        self.txn = Changes::default();
        self.aside.snapshots.truncate(self.aside.synced_held);
        (self.aside.ceiling, self.aside.parked, self.aside.list_pages) = Default::default();
    }

    pub fn allocate(&mut self, file: &mut PageFile) -> Result<PageId> {
        if let Some(page) = self.txn.spare.pop() {
            return Ok(page);
        }
        self.ensure_for_purpose(file, 1)?;
        let page = self.take_lasting(file)?;
        self.txn.taken.push(page);
        Ok(page)
    }

    pub fn release(&mut self, at: PageRef) {
        if self.aside.snapshots.sees(at.born.into()) {
            return self.txn.held.push(at);
        }
        self.released += 1;
        let list = match at.born {
            born if born == self.open => &mut self.txn.spare,
            born if born > self.synced => &mut self.txn.after_commit,
            _ => &mut self.txn.after_sync,
        };
        list.push(at.page);
    }

    /// Finds room for the list pages now, so that `save` needs none.
    pub fn prepare(&mut self, file: &mut PageFile) -> Result<()> {
        let batch = file.size.free_batch();
        let aside = self.aside.pages().len() + self.txn.held.len();
        let unlisted = aside - self.aside.list_pages.len() * batch;
        let freed = self.after_sync.len() + self.txn.after_sync.len() + unlisted;
        let returned = self.txn.spare.len() + self.txn.after_commit.len();
        self.ensure(file, (freed / batch).saturating_sub(returned) as u64)
    }

    pub fn commit(&mut self, file: &mut PageFile) -> Result<()> {
        self.prepare(file)?;
        self.txn.taken.clear();
        self.ready.append(&mut self.txn.spare);
        self.ready.append(&mut self.txn.after_commit);
        self.after_sync.append(&mut self.txn.after_sync);
        self.txn.held.drain(..).for_each(|at| self.aside.snapshots.hold(at.page, at.born.into()));
        self.open = self.open.next();
        Ok(())
    }

    pub fn rollback(&mut self) {
        self.ready.extend(self.txn.taken.drain(..).rev());
        self.txn.spare.clear();
        self.txn.after_commit.clear();
        self.txn.after_sync.clear();
        self.txn.held.clear();
    }

    /// Records the list in `master`, and in new list pages if it is too long. No page may be
    /// allocated until that master is durable.
    pub fn save(&mut self, file: &mut PageFile, master: &mut Master) -> Result<()> {
        let (batch, born) = (file.size.free_batch(), master.state.committed);
        self.unstack_down_to(MAX_STACKS, file)?;
        self.aside.park(&mut self.after_sync);
        // All are taken first, while `ready` holds only pages that the old master does not need.
        let aside_homes = self.aside.pages().len() / batch - self.aside.list_pages.len();
        let mut homes = Vec::new();
        while homes.len() < aside_homes
            || self.ready.len() + self.after_sync.len() > (homes.len() - aside_homes + 2) * batch
        {
            self.grow(file, 1)?;
            homes.push(self.take(file)?);
        }
        let (aside_homes, homes) = homes.split_at(aside_homes);
        for &home in aside_homes {
            let next = self.aside.list_pages.last().copied().unwrap_or_default();
            let pages = &self.aside.pages()[self.aside.list_pages.len() * batch..][..batch];
            let written = write_list_page(file, home, born, next, pages)?;
            self.aside.list_pages.push(written);
        }
        self.ready.append(&mut self.after_sync);
        for (&home, pages) in homes.iter().zip(self.ready.chunks_exact(batch)) {
            let next = self.stacks.pop().unwrap_or_default();
            self.stacks.push(write_list_page(file, home, born, next, pages)?);
            self.stacked = self.stacked.saturating_add(batch as u32);
        }
        self.ready.drain(..homes.len() * batch);
        self.synced = born;
        let stacked_aside = self.aside.list_pages.len() * batch;
        master.state.frontier = self.frontier.into();
        master.state.stacked = self.stacked.saturating_add(stacked_aside as u32).into();
        master.stacks.clone_from(&self.stacks);
        master.stacks.extend(self.aside.list_pages.last());
        master.free.clone_from(&self.ready);
        master.free.extend(&self.aside.pages()[stacked_aside..]);
        Ok(())
    }

    /// The first page that has never been used.
    pub fn frontier(&self) -> u32 {
        self.frontier
    }

    /// The pages that are in the tree or a snapshot, or wait for the open transaction to end.
    #[inline]
    pub fn pages_in_use(&self, file: &PageFile) -> u64 {
        let list_pages = self.stacked >> file.size.free_batch().ilog2();
        let waiting = self.after_sync.len() + self.aside.parked.len() + list_pages as usize;
        u64::from(self.frontier).saturating_sub(self.listed() + waiting as u64)
    }

    /// The pages below the frontier that can be written now.
    #[inline]
    fn listed(&self) -> u64 {
        self.ready.len() as u64 + u64::from(self.stacked)
    }

    fn ensure_for_purpose(&mut self, file: &mut PageFile, wanted: u64) -> Result<()> {
        let keep = if self.purpose == Purpose::Store { reserve(file) } else { 0 };
        self.ensure(file, keep + wanted)
    }

    /// Makes `wanted` pages available. A store that needs its end again stops shrinking.
    fn ensure(&mut self, file: &mut PageFile, wanted: u64) -> Result<()> {
        if self.listed() < wanted {
            self.stop_shrinking();
        }
        self.grow(file, wanted)
    }

    /// Grows the file until `wanted` pages are available.
    fn grow(&mut self, file: &mut PageFile, wanted: u64) -> Result<()> {
        let untouched = file.pages() - self.frontier;
        let missing = wanted.saturating_sub(self.listed() + u64::from(untouched));
        if missing == 0 {
            return Ok(());
        }
        let pages = file.pages();
        let least = u32::try_from(u64::from(pages) + missing).ok();
        let least = least.filter(|&least| least <= self.max_pages).ok_or(Error::Full)?;
        let step =
            (pages / 16).clamp(MIN_GROWTH_PAGES, (MAX_GROWTH_BYTES / file.size.bytes()) as u32);
        match file.resize(file.rounded_down(least, step).min(self.max_pages)) {
            Err(Error::Full) => file.resize(least)?,
            outcome => outcome?,
        }
        self.growths += 1;
        Ok(())
    }

    /// Moves the batch on top of the last stack, if there is one, to `ready`.
    fn unstack(&mut self, file: &PageFile) -> Result<()> {
        let Some(&top) = self.stacks.last() else { return Ok(()) };
        let next = read_list_page(file, top, self.frontier, &mut self.ready)?;
        self.stacks.pop();
        self.stacks.extend(next);
        self.stacked = self.stacked.saturating_sub(file.size.free_batch() as u32);
        self.after_sync.push(top.page);
        Ok(())
    }

    #[inline]
    fn unstack_down_to(&mut self, stacks: usize, file: &PageFile) -> Result<()> {
        while self.stacks.len() > stacks {
            self.unstack(file)?;
        }
        Ok(())
    }

    fn take(&mut self, file: &PageFile) -> Result<PageId> {
        if self.ready.is_empty() {
            self.unstack(file)?;
        }
        if let Some(page) = self.ready.pop() {
            self.reuses += 1;
            return Ok(page);
        }
        self.take_untouched(file)
    }

    fn take_untouched(&mut self, file: &PageFile) -> Result<PageId> {
        if self.frontier == file.pages() {
            return Err(Error::corrupt("the free list is shorter than its master record says"));
        }
        self.frontier += 1;
        Ok(PageId::new(self.frontier - 1))
    }
}

/// The pages that only deletes may use: enough to copy a path with its siblings, to list every
/// page of the file as free, and in a larger store for many deletes in one transaction.
fn reserve(file: &PageFile) -> u64 {
    let pages = u64::from(file.pages());
    8 + 2 * u64::from(pages.max(1).ilog2()) + pages / file.size.free_batch() as u64 + pages / 128
}

fn list_page(page: &mut [u8], batch: usize) -> &mut ListPage {
    ListPage::mut_from_prefix_with_elems(page, batch).expect("a batch fits in a page").0
}

fn write_list_page(
    file: &mut PageFile,
    home: PageId,
    born: TxnId,
    next: PageRef,
    pages: &[PageId],
) -> Result<PageRef> {
    Scratch::lend(|page| {
        page.clear();
        page.resize(file.size.bytes(), 0);
        let list = list_page(page, pages.len());
        list.next = next;
        list.batch.copy_from_slice(pages);
        file.write(home, born, page)
    })
}

/// Appends a list page's batch to `out`, and returns the list page below it.
pub fn read_list_page(
    file: &PageFile,
    at: PageRef,
    frontier: u32,
    out: &mut Vec<PageId>,
) -> Result<Option<PageRef>> {
    Scratch::lend(|page| {
        file.read(at, page)?;
        let list = list_page(page, file.size.free_batch());
        if list.batch.iter().any(|page| page.number() >= frontier) {
            return Err(file.damaged(at.page, "lists a free page that was never used"));
        }
        out.extend_from_slice(&list.batch);
        Ok(Some(list.next).filter(|next| !next.is_null()))
    })
}
