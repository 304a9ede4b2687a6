//! The part of a node towards the owners of the pages that it has copies of.

use super::State;
use crate::Result;
use crate::message::{Push, Reply};
use crate::page::{Page, PageState, Serial, Version};
use crate::store::Changes;
use crate::view::Spec;

impl State {
    /// Makes some edits and keeps the record, in one atomic step.
    pub fn take_push(
        &mut self,
        spec: &Spec,
        Push { record, numbers, keep }: &Push,
    ) -> Result<Reply> {
        let edits = Vec::from_iter(
            record.edits.iter().filter(|edit| numbers.binary_search(&edit.number).is_ok()),
        );
        let finished_below = keep.map(|(serial, number)| Serial { number, ..serial });
        let keep = keep.map(|(serial, _)| (serial, record));
        self.store
            .change(spec, Changes { edits: &edits, keep, finished_below, ..Changes::default() })
            .map(Reply::Except)
    }

    pub fn lacking(&self, spec: &Spec, versions: &[(u32, Version)]) -> Reply {
        let lacking = versions
            .iter()
            .filter(|&&(number, version)| self.store.version(spec.id.page(number)) < version);
        Reply::Except(lacking.map(|&(number, _)| number).collect())
    }

    /// Stores whole pages, unless that would pass `limit`.
    pub fn take_pages(&mut self, spec: &Spec, pages: &[Page], limit: u64) -> Result<Reply> {
        if self.stored_bytes() + (pages.len() * spec.page_size()) as u64 > limit {
            return Ok(Reply::Except(pages.iter().map(|page| page.number).collect()));
        }
        self.store.change(spec, Changes { pages, ..Changes::default() }).map(Reply::Except)
    }

    /// Drops pages, but for those that are dirty or that a fetch may be about to bring back.
    pub fn give_up(&mut self, spec: &Spec, numbers: &[u32]) -> Result<Reply> {
        let is_needed = |&number: &u32| {
            let page = spec.id.page(number);
            self.round.fetching.contains_key(&page)
                || self.store.held.get(&page).is_some_and(|held| held.state == PageState::Dirty)
        };
        let (kept, dropped): (Vec<u32>, Vec<u32>) = numbers.iter().copied().partition(is_needed);
        self.store
            .drop_pages(&Vec::from_iter(dropped.iter().map(|&number| spec.id.page(number))))?;
        self.evictions += dropped.len() as u64;
        Ok(Reply::Except(kept))
    }
}
