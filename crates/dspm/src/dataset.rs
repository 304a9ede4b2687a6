//! A dataset that is mapped into this process.

use crate::faults::Mapping;
use crate::page::{Edit, PageId, PageState, Version};
use crate::pager::Pager;
use crate::{Commit, Error, Grant, Handle, Memory, Mode, Result, Shape};
use nvstore_net::{Driver, lock};
use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Shared persistent memory.
///
/// Other nodes' commits show at the start of each call here, and never during one. Stores stay in
/// this process until [`commit`](Dataset::commit). After any error or panic they have been dropped,
/// and what was acquired has been released.
pub struct Dataset {
    memory: Memory,
    /// What the open transaction has read, if there is one.
    reads: Option<BTreeMap<u32, Version>>,
    grant: Grant,
    /// Whether a user's closure has begun and not returned.
    is_interrupted: bool,
    server: Option<JoinHandle<()>>,
}

impl Dataset {
    pub(crate) fn map(handle: Handle, driver: Arc<Driver>) -> Result<Self> {
        let (spec, own) = (handle.spec.clone(), rustix::param::page_size());
        if !spec.page_size().is_multiple_of(own) {
            let (name, its) = (&spec.name, spec.page_size());
            return Err(Error::invalid(format_args!(
                "{name:?} has pages of {its} bytes, and this machine of {own}"
            )));
        }
        let mapping = Mapping::new(spec.addresses())?;
        let pager = Arc::new(Pager::new(mapping.faults.clone(), driver, handle));
        let (serving, builder) =
            (pager.clone(), std::thread::Builder::new().name("nvstore-faults".into()));
        let server = builder
            .spawn(move || serving.serve())
            .map_err(|cause| nvstore::Error::io("start a thread", cause))?;
        let memory =
            Memory { mapping, pager, size: spec.shape.size as usize, lent: Default::default() };
        Ok(Self {
            memory,
            reads: None,
            grant: Grant::default(),
            is_interrupted: false,
            server: Some(server),
        })
    }

    /// With its degree and address.
    pub fn shape(&self) -> Shape {
        self.handle().shape()
    }

    /// What this node's copy of the page with this byte is, if it has one.
    pub fn page_state(&self, offset: usize) -> Option<PageState> {
        let (handle, number) =
            (self.handle(), u32::try_from(offset / self.memory.pager.page_size).ok()?);
        handle.any_state().store.held.get(&handle.spec.id.page(number)).map(|held| held.state)
    }

    /// Runs `work`, and gives its answer only if all that it read was so at one moment.
    /// [`Error::Conflict`] means that it was not. After [`edit`](Dataset::edit) or
    /// [`acquire`](Dataset::acquire), it is part of that transaction instead.
    pub fn read<T>(&mut self, work: impl FnOnce(&Memory) -> Result<T>) -> Result<T> {
        self.or_roll_back(Self::refresh)?;
        let is_part = self.reads.is_some();
        let answer = self.edit(|memory| work(memory))?;
        if is_part { Ok(answer) } else { self.commit().map(|()| answer) }
    }

    /// Runs `work`, whose stores wait for [`commit`](Dataset::commit).
    pub fn edit<T>(&mut self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        self.or_roll_back(|this| {
            this.refresh()?;
            this.is_interrupted = true;
            let outcome = work(&mut this.memory);
            this.is_interrupted = false;

            let (mut pages, reads) =
                (this.memory.pager.pages(), this.reads.get_or_insert_default());
            for numbers in lock(&this.memory.lent).drain(..) {
                pages
                    .mapped
                    .range(numbers)
                    .for_each(|(&number, &version)| _ = reads.entry(number).or_insert(version));
            }
            if let Some(failure) = pages.failure.take() {
                drop(pages);
                return this.unmap_all().and(Err(failure));
            }
            drop(pages);
            if matches!(outcome, Err(Error::Invalid(_) | Error::Store(_))) {
                // It may have failed only because it saw part of another node's commit.
                let reads = this.reads.take().unwrap_or_default();
                this.send(Commit { reads, edits: Vec::new() })?;
            }
            outcome
        })
    }

    /// [`edit`](Dataset::edit) and then [`commit`](Dataset::commit).
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Memory) -> Result<T>) -> Result<T> {
        let answer = self.edit(work)?;
        self.commit().map(|()| answer)
    }

    /// Makes the stores durable, atomic and visible everywhere, and releases what was acquired. Up to
    /// 2 MiB of pages can have changed.
    pub fn commit(&mut self) -> Result<()> {
        self.or_roll_back(|this| {
            if this.is_interrupted {
                return Err(Error::invalid("a panic has ended the transaction"));
            }
            let (pager, bytes) = (this.memory.pager.clone(), this.memory.mapping.bytes());
            let edits = {
                let pages = pager.pages();
                let edit = |(&number, twin): (&u32, &Vec<u8>)| {
                    Edit::between(
                        number,
                        pages.mapped[&number],
                        twin,
                        &bytes[pager.bytes_of(number)],
                    )
                };
                Vec::from_iter(pages.twins.iter().filter_map(edit))
            };
            let edited = Vec::from_iter(edits.iter().map(|edit| (edit.number, edit.base.next())));
            let is_guarded = this.shape().mode == Mode::SingleWriter && !this.grant.is_empty();
            let reads = this.reads.take().filter(|_| !is_guarded).unwrap_or_default();
            this.send(Commit { reads, edits })?;

            let mut pages = pager.pages();
            pages.mapped.extend(edited);
            for number in take(&mut pages.twins).into_keys() {
                let (store, page) =
                    (&mut pages.handle.any_state().store, pages.handle.spec.id.page(number));
                store.mark(page, PageState::Committed);
                store.outdated.insert(page);
                pager.faults.protect(pager.bytes_of(number))?;
            }
            Ok(())
        })
    }

    /// Drops the stores, and releases what was acquired.
    pub fn rollback(&mut self) -> Result<()> {
        (self.reads, self.is_interrupted) = (None, false);
        lock(&self.memory.lent).clear();
        let (has_failed, dirty) = {
            let mut pages = self.memory.pager.pages();
            (pages.failure.take().is_some(), Vec::from_iter(pages.twins.keys().copied()))
        };
        if has_failed { self.unmap_all() } else { self.unmap(&dirty) }?;
        if self.grant.is_empty() {
            self.grant = Grant::default();
            return Ok(());
        }
        let (handle, grant) = (self.handle(), take(&mut self.grant));
        // If the release fails, the view ends, and the locks with it.
        _ = self.memory.pager.driver.block_on(handle.release(grant));
        Ok(())
    }

    /// With a single writer, takes the right to write the pages of these bytes until the next commit.
    /// It waits for nobody: pages that another node has give [`Error::Conflict`].
    pub fn acquire(&mut self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<()> {
        self.or_roll_back(|this| {
            let numbers = ranges
                .into_iter()
                .map(|bytes| this.numbers_of(bytes))
                .collect::<Result<Vec<_>>>()?;
            let handle = this.refresh().map(|()| this.handle())?;
            this.reads.get_or_insert_default();
            this.memory
                .pager
                .driver
                .block_on(handle.acquire(&mut this.grant, numbers.into_iter().flatten()))
        })
    }

    /// Brings the pages of these bytes to this node, many to a message, and maps them.
    pub fn fetch(&mut self, bytes: Range<usize>) -> Result<()> {
        self.or_roll_back(|this| {
            let (mut numbers, pager) = (this.numbers_of(bytes)?, this.memory.pager.clone());
            this.refresh()?;
            pager.driver.block_on(this.handle().fetch(numbers.clone()))?;
            numbers
                .try_for_each(|number| pager.provide(&mut pager.pages(), number, false).map(drop))
        })
    }

    fn numbers_of(&self, bytes: Range<usize>) -> Result<Range<u32>> {
        let bytes = self.memory.bytes_at(bytes.start, bytes.end.checked_sub(bytes.start))?;
        Ok(self.memory.pager.numbers_of(&bytes))
    }

    fn handle(&self) -> Handle {
        self.memory.pager.pages().handle.clone()
    }

    fn send(&mut self, commit: Commit) -> Result<()> {
        let (handle, grant) = (self.handle(), take(&mut self.grant));
        if commit.edits.is_empty() && commit.reads.len() <= 1 && grant.is_empty() {
            return Ok(());
        }
        self.memory.pager.driver.block_on(handle.commit(commit, grant))
    }

    fn or_roll_back<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|_| {
            // The first error is the one to report.
            _ = self.rollback();
            // The caller is about to pause, and its rival needs this node's answers.
            self.memory.pager.driver.rouse();
        })
    }

    /// Unmaps the clean pages that others have changed. After a recovery that is all of them.
    fn refresh(&mut self) -> Result<()> {
        if self.is_interrupted {
            self.rollback()?;
        }
        let pager = self.memory.pager.clone();
        let pages = pager.pages();
        let (id, handle) = (pages.handle.spec.id, pages.handle.clone());
        let Ok(mut state) = handle.state() else {
            drop(pages);
            self.unmap_all()?;
            let renewed = pager.driver.block_on(handle.renewed())?;
            pager.pages().handle = renewed;
            return if self.reads.is_some() { Err(Error::Conflict) } else { Ok(()) };
        };
        let store = &mut state.store;
        let clean = store.outdated.extract_if(id.page(0)..=id.page(u32::MAX), |page| {
            !pages.twins.contains_key(&page.number)
        });
        // A page that was evicted and has come back is redundant, so its next change would go unnoted.
        let current = |page| {
            store
                .held
                .get(&page)
                .filter(|held| held.state != PageState::Redundant)
                .map(|held| &held.version)
        };
        let is_old = |&page: &PageId| current(page) != pages.mapped.get(&page.number);
        let old = Vec::from_iter(clean.filter(is_old).map(|page| page.number));
        drop((state, pages));
        self.unmap(&old)
    }

    fn unmap(&mut self, numbers: &[u32]) -> Result<()> {
        let Memory { pager, mapping, .. } = &mut self.memory;
        let pages = &mut *pager.pages();
        for &number in numbers {
            pages.mapped.remove(&number);
            pages.twins.remove(&number);
            pages
                .handle
                .any_state()
                .store
                .mark(pages.handle.spec.id.page(number), PageState::Redundant);
        }
        let mut runs = numbers.chunk_by(|one, next| one + 1 == *next);
        runs.try_for_each(|run| {
            mapping.discard(pager.bytes_of(run[0]).start..pager.bytes_of(run[run.len() - 1]).end)
        })
    }

    /// With the zeros that failed faults were given.
    fn unmap_all(&mut self) -> Result<()> {
        let mapped = Vec::from_iter(self.memory.pager.pages().mapped.keys().copied());
        self.unmap(&mapped)?;
        let all = 0..self.memory.mapping.bytes().len();
        self.memory.mapping.discard(all)
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        // The mapping goes whatever these give.
        _ = self.rollback().and_then(|()| self.unmap_all());
        self.memory.pager.faults.stop();
        _ = self.server.take().map(JoinHandle::join);
    }
}
