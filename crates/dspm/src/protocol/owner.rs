//! The part of a node towards those that read and commit the pages of its chunks.

use super::{Shared, State, unexpected};
use crate::message::{Claim, Data, Push, Reply};
use crate::page::{BATCH, Edit, Page, Record, Serial};
use crate::view::{Epoch, NodeId, Spec};
use crate::{Error, Result};
use futures_util::future::try_join_all;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// About what a request and its reply cost beside their pages.
const OVERHEAD: usize = 128;

/// What an owner's edits are of their commit.
pub enum Portion<'a> {
    /// All of it. Nobody keeps its record yet, so that goes with them.
    Whole,
    /// The committer's own, which come first. They take this record to the degree.
    First(&'a Push),
    /// Some of one whose record is at the degree.
    Later,
}

impl State {
    /// The reply to a request for pages that have moved, or `Later` if they are being worked on.
    fn hindrance(
        &mut self,
        spec: &Spec,
        numbers: impl Iterator<Item = u32> + Clone,
    ) -> Result<Option<Reply>> {
        let (me, mut is_moving) = (self.me, false);
        let set = self.set(spec.id)?;
        for number in numbers.clone() {
            let chunk = number / spec.chunk_pages();
            if set.owner_of(number)? != me {
                return Ok(Some(Reply::Moved { chunk, owner: set.owners[chunk as usize] }));
            }
            is_moving |= set.moving.contains(&chunk);
        }
        let is_busy = { numbers }.any(|number| self.round.busy.contains(&spec.id.page(number)));
        self.round.has_waiters |= is_busy;
        Ok((is_moving || is_busy).then_some(Reply::Later))
    }

    fn count_traffic(
        &mut self,
        spec: &Spec,
        from: NodeId,
        number: u32,
        bytes: usize,
    ) -> Result<()> {
        let chunk = self.set(spec.id)?.traffic.entry(number / spec.chunk_pages()).or_default();
        *chunk.entry(from).or_default() += (bytes + OVERHEAD) as u64;
        Ok(())
    }

    fn lock(&mut self, spec: &Spec, serial: Serial, claim: &Claim, turn: Duration) -> Reply {
        let shared = claim
            .shared
            .iter()
            .map(|&(number, version)| (spec.id.page(number), Some(version), false));
        let wanted = shared.chain(
            claim.exclusive.iter().map(|&(number, version)| (spec.id.page(number), version, true)),
        );
        if let Some(since) = claim.grievance {
            wanted.clone().for_each(|(page, ..)| {
                self.round.fairness.reserve(page, serial.origin, since, turn)
            });
        }
        for (page, version, is_exclusive) in wanted.clone() {
            let is_taken = self
                .round
                .locks
                .get(&page)
                .is_some_and(|sharers| is_exclusive || sharers.is_none());
            if is_taken
                || is_exclusive && self.round.fairness.is_anothers(page, serial.origin)
                || version.is_some_and(|version| version != self.store.version(page))
            {
                return Reply::Conflict;
            }
        }
        let pages = self.round.claims.entry(serial).or_default();
        for (page, _, is_exclusive) in wanted {
            let sharers = self.round.locks.entry(page).or_insert(Some(0));
            *sharers = sharers.filter(|_| !is_exclusive).map(|count| count + 1);
            pages.push((page, is_exclusive));
        }
        Reply::Done
    }

    fn unlock(&mut self, serial: Serial, has_had_its_turn: bool) {
        for (page, _) in self.round.claims.remove(&serial).unwrap_or_default() {
            if has_had_its_turn {
                self.round.fairness.end(page, serial.origin);
            }
            if let Some(Some(sharers @ 2..)) = self.round.locks.remove(&page) {
                self.round.locks.insert(page, Some(sharers - 1));
            }
        }
    }
}

impl Shared {
    /// Does `work` once these pages are owned here and at rest, or gives the reply that says why not.
    pub(super) async fn at_rest<T>(
        &self,
        epoch: Epoch,
        spec: &Spec,
        numbers: impl Iterator<Item = u32> + Clone,
        mut work: impl FnMut(&mut State) -> Result<T>,
    ) -> Result<Result<T, Reply>> {
        let mut attempt = || {
            let mut state = self.within(epoch)?;
            match state.hindrance(spec, numbers.clone())? {
                Some(Reply::Later) => Ok(None),
                Some(moved) => Ok(Some(Err(moved))),
                None => work(&mut state).map(|done| Some(Ok(done))),
            }
        };
        let outcome = self.until(self.config.failure_timeout / 2, || attempt().transpose()).await;
        outcome.unwrap_or(Ok(Err(Reply::Later)))
    }

    /// No copy is made in the middle of a commit: it would have part of that, and not its record.
    pub(super) async fn lend(
        &self,
        epoch: Epoch,
        from: NodeId,
        spec: &Spec,
        numbers: &[u32],
    ) -> Result<Reply> {
        if numbers.len() * spec.page_size() > BATCH {
            return Err(Error::invalid("a fetch is too large"));
        }
        let lend = |state: &mut State| {
            let lend_one = |&number: &u32| {
                let page = state.store.page(spec.id.page(number))?;
                if from != state.me {
                    state.round.holders.entry(spec.id.page(number)).or_default().set(from, true);
                }
                state.count_traffic(spec, from, number, page.bytes.len()).map(|()| page)
            };
            numbers.iter().map(lend_one).collect::<Result<Vec<Page>>>()
        };
        Ok(self
            .at_rest(epoch, spec, numbers.iter().copied(), lend)
            .await?
            .map_or_else(|reply| reply, Reply::Pages))
    }

    /// Phase 1.
    pub(super) async fn claim(
        &self,
        epoch: Epoch,
        spec: &Spec,
        serial: Serial,
        claim: &Claim,
    ) -> Result<Reply> {
        let numbers = Vec::from_iter(
            claim
                .shared
                .iter()
                .map(|read| read.0)
                .chain(claim.exclusive.iter().map(|write| write.0)),
        );
        let outcome = self
            .at_rest(epoch, spec, numbers.iter().copied(), |state| {
                Ok(state.lock(spec, serial, claim, self.tick() / 2))
            })
            .await?;
        Ok(outcome.unwrap_or_else(|reply| reply))
    }

    /// Phase 2: makes the edits here and on every holder, and ends the claim.
    pub(super) async fn apply(
        &self,
        epoch: Epoch,
        spec: &Spec,
        serial: Serial,
        edits: &[Edit],
        portion: Portion<'_>,
    ) -> Result<Reply> {
        let mut targets = BTreeMap::<NodeId, Vec<u32>>::new();
        let mut own = match portion {
            Portion::First(whole) => whole.clone(),
            _ => Push {
                record: Record { dataset: spec.id, edits: edits.into() },
                numbers: Vec::new(),
                keep: None,
            },
        };
        let is_whole = matches!(portion, Portion::Whole);
        {
            let mut state = self.within(epoch)?;
            for edit in edits {
                let page = spec.id.page(edit.number);
                let is_claimed = state.round.locks.get(&page) == Some(&None)
                    && state.round.claims.contains_key(&serial);
                if !is_claimed
                    || state.store.version(page) != edit.base
                    || own.numbers.last() >= Some(&edit.number)
                {
                    return Err(Error::invalid("an edit is to a page that was not claimed"));
                }
                own.numbers.push(edit.number);
                state
                    .top_up(spec, edit.number)
                    .iter()
                    .for_each(|node| targets.entry(node).or_default().push(edit.number));
                state.count_traffic(spec, serial.origin, edit.number, edit.len())?;
                state.round.busy.insert(page);
            }
            if is_whole && edits.len() > 1 && !targets.is_empty() {
                own.keep = Some(state.begin_record());
            }
            if !edits.is_empty() {
                state.take_push(spec, &own)?;
            }
        }
        let all = &own.record.edits;
        let push = |(node, numbers): (NodeId, Vec<u32>), keep: Option<_>| {
            let is_sent =
                |edit: &&Edit| keep.is_some() || numbers.binary_search(&edit.number).is_ok();
            let record =
                Record { dataset: spec.id, edits: all.iter().filter(is_sent).cloned().collect() };
            self.push(epoch, spec, node, Push { record, numbers, keep })
        };
        // Once the record is at the degree, the other holders need only their own pages' edits.
        let mut first = Vec::from_iter(targets);
        first.sort_by_key(|(_, numbers)| Reverse(numbers.len()));
        let needing_all = first.partition_point(|(_, numbers)| numbers.len() == all.len());
        let keepers = own.keep.map_or(0, |_| needing_all.max(spec.degree() - 1).min(first.len()));
        let others = first.split_off(keepers);
        try_join_all(first.into_iter().map(|target| push(target, own.keep))).await?;
        try_join_all(others.into_iter().map(|target| push(target, None))).await?;

        let is_awaited = {
            let mut state = self.within(epoch)?;
            edits.iter().for_each(|edit| _ = state.round.busy.remove(&spec.id.page(edit.number)));
            if let Some((record, _)) = own.keep.filter(|_| is_whole) {
                state.round.unfinished.remove(&record.number);
            }
            state.unlock(serial, is_whole || !edits.is_empty());
            std::mem::take(&mut state.round.has_waiters)
        };
        self.changed.notify_waiters();
        if is_awaited {
            // Or this node's own next commit would always come before them.
            tokio::task::yield_now().await;
        }
        Ok(Reply::Done)
    }

    /// A holder whose fetch has not come back yet lacks the base, and is sent the page.
    pub(super) async fn push(
        &self,
        epoch: Epoch,
        spec: &Spec,
        to: NodeId,
        push: Push,
    ) -> Result<()> {
        match self.ask(epoch, to, spec.id, Data::Push(push)).await? {
            Reply::Except(lacking) => self.put(epoch, spec, to, &lacking, false).await.map(drop),
            other => Err(unexpected(other)),
        }
    }

    /// Sends whole pages, and returns those that there was no room for.
    pub(super) async fn put(
        &self,
        epoch: Epoch,
        spec: &Spec,
        to: NodeId,
        numbers: &[u32],
        if_room: bool,
    ) -> Result<Vec<u32>> {
        let mut declined = Vec::new();
        for batch in numbers.chunks(BATCH / spec.page_size()) {
            let pages = self.within(epoch)?.pages(spec, batch)?;
            match self.ask(epoch, to, spec.id, Data::Put { pages, if_room }).await? {
                Reply::Except(numbers) => declined.extend(numbers),
                other => return Err(unexpected(other)),
            }
        }
        Ok(declined)
    }
}

impl State {
    pub fn pages(&self, spec: &Spec, numbers: &[u32]) -> Result<Vec<Page>> {
        numbers.iter().map(|&number| self.store.page(spec.id.page(number))).collect()
    }
}
