//! Which pages are unused, and from when each may be written again.
//!
//! In the file, the master record lists up to two batches of free pages itself, and points to
//! stacks of list pages with one batch each. A steady workload takes and frees a few pages per
//! commit, and so never touches a stack. Pages from the frontier on have never been used.
//!
//! A page that the open transaction frees is reusable at once if that transaction made it, after
//! the commit if no master has seen it, and otherwise after the next sync.

use super::buffer::with_buffer;
use super::file::PageFile;
use super::master::Master;
use super::page::{PageId, PageRef, TxnId};
use nvstore_engine_core::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The file grows by an eighth, but by no more than this at once.
const MAX_GROWTH_BYTES: usize = 4 << 20;
const MIN_GROWTH_PAGES: u32 = 16;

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
    /// The last transaction that a durable master covers.
    synced: TxnId,
    max_pages: u32,
    frontier: u32,
    stacks: Vec<PageRef>,
    /// The pages that the stacks list.
    stacked: u32,
    ready: Vec<PageId>,
    after_sync: Vec<PageId>,
    txn: Changes,
}

/// What the open transaction has taken and freed.
#[derive(Default)]
struct Changes {
    taken: Vec<PageId>,
    /// Those of `taken` that it has freed again.
    spare: Vec<PageId>,
    after_commit: Vec<PageId>,
    after_sync: Vec<PageId>,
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
    }

    pub fn allocate(&mut self, file: &mut PageFile) -> Result<PageId> {
        if let Some(page) = self.txn.spare.pop() {
            return Ok(page);
        }
        let keep = if self.purpose == Purpose::Store { reserve(file) } else { 0 };
        self.ensure(file, keep + 1)?;
        let page = self.take(file)?;
        self.txn.taken.push(page);
        Ok(page)
    }

    pub fn release(&mut self, at: PageRef) {
        let list = match at.born {
            born if born == self.open => &mut self.txn.spare,
            born if born > self.synced => &mut self.txn.after_commit,
            _ => &mut self.txn.after_sync,
        };
        list.push(at.page);
    }

    /// Finds room for the list pages now, so that `save` needs none.
    pub fn prepare(&mut self, file: &mut PageFile) -> Result<()> {
        let freed = self.after_sync.len() + self.txn.after_sync.len();
        let returned = self.txn.spare.len() + self.txn.after_commit.len();
        self.ensure(file, (freed / file.size.free_batch()).saturating_sub(returned) as u64)
    }

    pub fn commit(&mut self, file: &mut PageFile) -> Result<()> {
        self.prepare(file)?;
        self.txn.taken.clear();
        self.ready.append(&mut self.txn.spare);
        self.ready.append(&mut self.txn.after_commit);
        self.after_sync.append(&mut self.txn.after_sync);
        self.open = self.open.next();
        Ok(())
    }

    pub fn rollback(&mut self) {
        self.ready.extend(self.txn.taken.drain(..).rev());
        self.txn.spare.clear();
        self.txn.after_commit.clear();
        self.txn.after_sync.clear();
    }

    /// Records the list in `master`, and in new list pages if it is too long. No page may be
    /// allocated until that master is durable.
    pub fn save(&mut self, file: &mut PageFile, master: &mut Master) -> Result<()> {
        let (batch, born) = (file.size.free_batch(), master.state.committed);
        // All are taken first, while `ready` holds only pages that the old master does not need.
        let mut homes = Vec::new();
        while self.ready.len() + self.after_sync.len() > (homes.len() + 2) * batch {
            self.ensure(file, 1)?;
            homes.push(self.take(file)?);
        }
        self.ready.append(&mut self.after_sync);
        for (&home, pages) in homes.iter().zip(self.ready.chunks_exact(batch)) {
            let next = self.stacks.pop().unwrap_or_default();
            self.stacks.push(with_buffer(|page| {
                page.clear();
                page.resize(file.size.bytes(), 0);
                let list = list_page(page, batch);
                list.next = next;
                list.batch.copy_from_slice(pages);
                file.write(home, born, page)
            })?);
            self.stacked = self.stacked.saturating_add(batch as u32);
        }
        self.ready.drain(..homes.len() * batch);
        self.synced = born;
        master.state.frontier = self.frontier.into();
        master.state.stacked = self.stacked.into();
        master.stacks.clone_from(&self.stacks);
        master.free.clone_from(&self.ready);
        Ok(())
    }

    /// The pages that are in the tree, or wait for the open transaction to end.
    pub fn pages_in_use(&self, file: &PageFile) -> u64 {
        let stacks = self.stacked as usize + self.stacked as usize / file.size.free_batch();
        let free = self.ready.len() + self.after_sync.len() + stacks;
        u64::from(self.frontier).saturating_sub(free as u64)
    }

    /// The pages that can be written now.
    fn available(&self, file: &PageFile) -> u64 {
        let untouched = file.pages() - self.frontier;
        self.ready.len() as u64 + u64::from(self.stacked) + u64::from(untouched)
    }

    /// Grows the file until `wanted` pages are available.
    fn ensure(&mut self, file: &mut PageFile, wanted: u64) -> Result<()> {
        let missing = wanted.saturating_sub(self.available(file));
        if missing == 0 {
            return Ok(());
        }
        let pages = file.pages();
        let least = u32::try_from(u64::from(pages) + missing).ok();
        let least = least.filter(|&least| least <= self.max_pages).ok_or(Error::Full)?;
        let step =
            (pages / 8).clamp(MIN_GROWTH_PAGES, (MAX_GROWTH_BYTES / file.size.bytes()) as u32);
        match file.resize(least.saturating_add(step).min(self.max_pages)) {
            Err(Error::Full) => file.resize(least)?,
            outcome => outcome?,
        }
        self.growths += 1;
        Ok(())
    }

    fn take(&mut self, file: &PageFile) -> Result<PageId> {
        if let (true, Some(&top)) = (self.ready.is_empty(), self.stacks.last()) {
            let next = read_list_page(file, top, self.frontier, &mut self.ready)?;
            self.stacks.pop();
            self.stacks.extend(next);
            self.stacked = self.stacked.saturating_sub(self.ready.len() as u32);
            self.after_sync.push(top.page);
        }
        if let Some(page) = self.ready.pop() {
            self.reuses += 1;
            return Ok(page);
        }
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

/// Appends a list page's batch to `out`, and returns the list page below it.
pub fn read_list_page(
    file: &PageFile,
    at: PageRef,
    frontier: u32,
    out: &mut Vec<PageId>,
) -> Result<Option<PageRef>> {
    with_buffer(|page| {
        file.read(at, page)?;
        let list = list_page(page, file.size.free_batch());
        if list.batch.iter().any(|page| page.number() >= frontier) {
            return Err(file.damaged(at.page, "lists a free page that was never used"));
        }
        out.extend_from_slice(&list.batch);
        Ok(Some(list.next).filter(|next| !next.is_null()))
    })
}
