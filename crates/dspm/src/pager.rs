//! Which pages of a dataset are mapped, at which versions, and which have been written.

use crate::faults::{Fault, Faults};
use crate::page::{PageState, Version};
use crate::{Error, Handle, Result};
use nvstore_net::{Driver, brief_polls, lock};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Pager {
    pub faults: Arc<Faults>,
    pub driver: Arc<Driver>,
    pub page_size: usize,
    pages: Mutex<Pages>,
}

pub struct Pages {
    pub handle: Handle,
    pub mapped: BTreeMap<u32, Version>,
    /// The committed bytes of each dirty page.
    pub twins: BTreeMap<u32, Vec<u8>>,
    /// Why a page could not be had. A load cannot fail, so it and all later ones were given zeros.
    pub failure: Option<Error>,
}

impl Pager {
    pub fn new(faults: Arc<Faults>, driver: Arc<Driver>, handle: Handle) -> Self {
        let page_size = handle.spec.page_size();
        let pages =
            Pages { handle, mapped: BTreeMap::new(), twins: BTreeMap::new(), failure: None };
        Self { faults, driver, page_size, pages: Mutex::new(pages) }
    }

    pub fn pages(&self) -> MutexGuard<'_, Pages> {
        lock(&self.pages)
    }

    pub fn bytes_of(&self, number: u32) -> Range<usize> {
        number as usize * self.page_size..(number as usize + 1) * self.page_size
    }

    pub fn numbers_of(&self, bytes: &Range<usize>) -> Range<u32> {
        let first = (bytes.start / self.page_size) as u32;
        first..if bytes.is_empty() { first } else { bytes.end.div_ceil(self.page_size) as u32 }
    }

    /// The work of the fault thread.
    pub fn serve(&self) {
        while let Some(first) = self.faults.next() {
            self.resolve(first);
            // Faults come in bursts.
            let next = || brief_polls()?.find_map(|()| self.faults.waiting());
            while let Some(fault) = next() {
                self.driver.carry_on();
                self.resolve(fault);
            }
            self.driver.rouse();
        }
    }

    fn resolve(&self, fault: Fault) {
        let (number, mut pages) = ((fault.offset / self.page_size) as u32, self.pages());
        let outcome = match pages.failure {
            None => self.provide(&mut pages, number, fault.is_write),
            Some(_) => Err(Error::Conflict),
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => _ = self.faults.wake(self.bytes_of(number)),
            Err(cause) => {
                pages.failure.get_or_insert(cause);
                // Whichever of these applies lets the thread go on.
                _ = self.faults.fill(self.bytes_of(number).start, &vec![0; self.page_size], false);
                _ = self.faults.copy_and_unprotect(self.bytes_of(number));
            }
        }
    }

    /// Makes a page readable or writable, and says whether there was anything to do.
    pub fn provide(&self, pages: &mut Pages, number: u32, is_write: bool) -> Result<bool> {
        let state = if is_write { PageState::Dirty } else { PageState::Committed };
        if pages.mapped.contains_key(&number) {
            if !is_write || pages.twins.contains_key(&number) {
                return Ok(false);
            }
            pages.handle.any_state().store.mark(pages.handle.spec.id.page(number), state);
            pages.twins.insert(number, self.faults.copy_and_unprotect(self.bytes_of(number))?);
            return Ok(true);
        }
        let (version, bytes) = loop {
            match pages.handle.read_here(number, Some(state))? {
                Some(page) => break page,
                None => self.driver.block_on_answer(pages.handle.fetch(number..number + 1))?,
            }
        };
        self.faults.fill(self.bytes_of(number).start, &bytes, !is_write)?;
        pages.mapped.insert(number, version);
        pages.twins.extend(is_write.then_some((number, bytes)));
        Ok(true)
    }
}
