//! Evicts pages, and moves chunks to the nodes that use them.

use super::{Shared, State, unexpected};
use crate::Result;
use crate::message::{Data, Owner, Reply};
use crate::page::{BATCH, PageId, PageState, Version};
use crate::view::{DatasetId, Epoch, NodeId, Nodes, Spec};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each tick, a chunk's traffic loses this share, so that it tells of the last few seconds.
const DECAY: u64 = 32;

/// Eviction goes on until this share of the capacity is free.
const SLACK: u64 = 8;

/// Ticks between two attempts to evict, when they are in vain.
const LONGEST_REST: u32 = 32;

impl State {
    pub fn adopt(
        &mut self,
        spec: &Spec,
        chunk: u32,
        moves: u32,
        holders: &[(u32, Nodes)],
    ) -> Result<Reply> {
        let me = self.me;
        self.set(spec.id)?.learn(chunk, Owner { node: me, moves });
        for &(number, mut holders) in holders {
            holders.set(me, false);
            self.round.holders.insert(spec.id.page(number), holders);
        }
        Ok(Reply::Done)
    }

    fn holders_of(&self, spec: &Spec, number: u32) -> Nodes {
        self.round.holders.get(&spec.id.page(number)).copied().unwrap_or_default()
    }

    /// A chunk whose busiest user would have saved more bytes, as its owner, than the move costs.
    fn worthwhile_move(&self) -> Option<(Arc<Spec>, u32, NodeId)> {
        let chunks = self
            .round
            .sets
            .values()
            .flat_map(|set| set.traffic.iter().map(move |chunk| (&set.spec, chunk)));
        { chunks }.find_map(|(spec, (&chunk, traffic))| {
            let (&user, &theirs) = traffic.iter().max_by_key(|(_, bytes)| **bytes)?;
            // Twice this node's own, so that a chunk which two use alike stays where it is.
            let benefit = theirs.checked_sub(2 * traffic.get(&self.me).unwrap_or(&0))?;
            let pages = self.store.stored(spec.id, spec.pages_of(chunk));
            let lacking =
                pages.filter(|&(number, _)| !self.holders_of(spec, number).contains(user));
            let affordable = (benefit / spec.page_size() as u64).checked_sub(2)?;
            let mut claimed =
                self.round.claims.values().flatten().map(|(page, _)| page).chain(&self.round.busy);
            let is_worthwhile = { lacking }.nth(affordable as usize).is_none()
                && !claimed.any(|page| {
                    page.dataset == spec.id && spec.pages_of(chunk).contains(&page.number)
                });
            is_worthwhile.then(|| (spec.clone(), chunk, user))
        })
    }

    /// The pages of other owners to be rid of: redundant ones first, and the longest unused.
    fn victims(&self, capacity: u64) -> BTreeMap<DatasetId, Vec<u32>> {
        let (mut victims, stored) = (BTreeMap::<_, Vec<_>>::new(), self.stored_bytes());
        if stored > capacity {
            let is_anothers = |page: &PageId| {
                self.round.sets.get(&page.dataset).is_some_and(|set| {
                    set.owner_of(page.number).is_ok_and(|owner| owner != self.me)
                })
            };
            let held = self
                .store
                .held
                .iter()
                .filter(|(page, held)| held.state != PageState::Dirty && is_anothers(page));
            let mut ranked =
                Vec::from_iter(held.map(|(&page, held)| (held.state, held.used, page)));
            ranked.sort_unstable();
            let excess = (stored - capacity + capacity / SLACK)
                .div_ceil(stored / self.store.held.len() as u64);
            ranked
                .iter()
                .take(excess as usize)
                .for_each(|(.., page)| victims.entry(page.dataset).or_default().push(page.number));
        }
        victims
    }
}

impl Shared {
    pub(super) async fn tend_pages(self: Arc<Self>) {
        let mut futile = 0u32;
        loop {
            tokio::time::sleep(self.tick()).await;
            let (epoch, evictions) = {
                let state = self.state();
                (state.epoch(), state.evictions)
            };
            // Pages are busy while their owner looks for room, so a full cluster is asked seldom.
            let may_evict =
                futile == 0 || futile.is_multiple_of(futile.next_power_of_two().min(LONGEST_REST));
            if let Err(cause) = self.tend_once(epoch, may_evict).await {
                self.leave(epoch, &cause);
            }
            let state = self.state();
            let is_stuck =
                state.stored_bytes() > self.config.capacity && state.evictions == evictions;
            futile = if is_stuck { futile.wrapping_add(1) } else { 0 };
        }
    }

    async fn tend_once(&self, epoch: Epoch, may_evict: bool) -> Result<()> {
        while self.config.migration && self.migrate_one(epoch).await? {}
        let victims = {
            let mut state = self.within(epoch)?;
            state.drop_removed()?;
            state.round.fairness.forget_expired();
            for set in state.round.sets.values_mut() {
                set.traffic
                    .values_mut()
                    .flat_map(BTreeMap::values_mut)
                    .for_each(|bytes| *bytes -= bytes.div_ceil(DECAY));
                set.traffic.retain(|_, traffic| traffic.values().any(|&bytes| bytes > 0));
            }
            let mut unwanted = BTreeMap::<_, Vec<_>>::new();
            for page in std::mem::take(&mut state.store.unwanted) {
                unwanted.entry(page.dataset).or_default().push(page.number);
            }
            unwanted.retain(|dataset, _| state.round.sets.contains_key(dataset));
            [
                (unwanted, true),
                (state.victims(if may_evict { self.config.capacity } else { u64::MAX }), false),
            ]
        };
        for (pages, if_spare) in victims {
            for (dataset, numbers) in pages {
                self.evict(epoch, dataset, numbers, if_spare).await?;
            }
        }
        Ok(())
    }

    async fn evict(
        &self,
        epoch: Epoch,
        dataset: DatasetId,
        mut numbers: Vec<u32>,
        if_spare: bool,
    ) -> Result<()> {
        let spec = self.within(epoch)?.spec(dataset)?;
        numbers.sort_unstable();
        let groups = self.within(epoch)?.set(dataset)?.by_owner(numbers, |&number| number)?;
        for (owner, numbers) in groups.into_iter().filter(|&(owner, _)| owner != self.me) {
            for batch in numbers.chunks(BATCH / spec.page_size()) {
                let reply = self
                    .ask(epoch, owner, dataset, Data::Evict { numbers: batch.into(), if_spare })
                    .await?;
                self.within(epoch)?.follow(&spec, &reply)?;
            }
        }
        Ok(())
    }

    /// Has a holder drop its copies of those pages that enough other nodes have, or can be given.
    pub(super) async fn relieve(
        &self,
        epoch: Epoch,
        from: NodeId,
        spec: &Spec,
        numbers: &[u32],
        if_spare: bool,
    ) -> Result<Reply> {
        let take = |state: &mut State| {
            let is_free = |&number: &u32| {
                !state.round.locks.contains_key(&spec.id.page(number)) && from != state.me
            };
            let free = Vec::from_iter(numbers.iter().copied().filter(is_free));
            state.round.busy.extend(free.iter().map(|&number| spec.id.page(number)));
            let described = |number| {
                (number, state.store.version(spec.id.page(number)), state.holders_of(spec, number))
            };
            Ok((Vec::from_iter(free.into_iter().map(described)), state.round.members))
        };
        let (mut pages, members) =
            match self.at_rest(epoch, spec, numbers.iter().copied(), take).await? {
                Ok(taken) => taken,
                Err(reply) => return Ok(reply),
            };
        pages.iter_mut().for_each(|(.., holders)| holders.set(from, false));
        let is_short = |&&(_, version, holders): &&(u32, Version, Nodes)| {
            version.0 > 0 && holders.len() + 1 < spec.degree()
        };
        for node in members.from(self.me).filter(|&node| node != self.me && node != from) {
            let counted_on = pages.iter().filter(|(_, version, holders)| {
                version.0 > 0 && holders.contains(node) && spec.degree() > 1
            });
            let numbers = Vec::from_iter(counted_on.map(|&(number, ..)| number));
            if !numbers.is_empty() {
                self.make_sure(epoch, spec, node, &numbers).await?;
            }
            let offered = pages
                .iter()
                .filter(is_short)
                .filter(|(.., holders)| !if_spare && !holders.contains(node));
            let offered = Vec::from_iter(offered.map(|&(number, ..)| number));
            let declined = self.put(epoch, spec, node, &offered, true).await?;
            let was_taken = |number: &u32| {
                offered.binary_search(number).is_ok() && declined.binary_search(number).is_err()
            };
            pages
                .iter_mut()
                .filter(|(number, ..)| was_taken(number))
                .for_each(|(.., holders)| holders.set(node, true));
        }
        let spare =
            Vec::from_iter(pages.iter().filter(|page| !is_short(page)).map(|&(number, ..)| number));
        let kept = match self.ask(epoch, from, spec.id, Data::Drop(spare.clone())).await? {
            Reply::Except(kept) => kept,
            other => return Err(unexpected(other)),
        };

        let mut state = self.within(epoch)?;
        for (number, _, mut holders) in pages {
            holders.set(
                from,
                spare.binary_search(&number).is_err() || kept.binary_search(&number).is_ok(),
            );
            state.round.holders.insert(spec.id.page(number), holders);
            state.round.busy.remove(&spec.id.page(number));
        }
        self.changed.notify_waiters();
        Ok(Reply::Done)
    }

    /// Sends a holder those of these pages that it turns out to lack: its fetch may not have come back.
    async fn make_sure(
        &self,
        epoch: Epoch,
        spec: &Spec,
        node: NodeId,
        numbers: &[u32],
    ) -> Result<()> {
        let versions = {
            let state = self.within(epoch)?;
            numbers
                .iter()
                .map(|&number| (number, state.store.version(spec.id.page(number))))
                .collect()
        };
        match self.ask(epoch, node, spec.id, Data::Check(versions)).await? {
            Reply::Except(lacking) => self.put(epoch, spec, node, &lacking, false).await.map(drop),
            other => Err(unexpected(other)),
        }
    }

    /// Hands over one chunk, if any is worth it. Requests for it wait meanwhile.
    async fn migrate_one(&self, epoch: Epoch) -> Result<bool> {
        let (spec, chunk, heir, moves, stored) = {
            let mut state = self.within(epoch)?;
            let Some((spec, chunk, heir)) = state.worthwhile_move() else { return Ok(false) };
            state.set(spec.id)?.moving.insert(chunk);
            let stored = Vec::from_iter(
                state.store.stored(spec.id, spec.pages_of(chunk)).map(|(number, _)| number),
            );
            let moves = state.set(spec.id)?.owners[chunk as usize].moves + 1;
            (spec, chunk, heir, moves, stored)
        };
        self.make_sure(epoch, &spec, heir, &stored).await?;
        let (first, end) =
            (spec.id.page(spec.pages_of(chunk).start), spec.id.page(spec.pages_of(chunk).end));
        let holders =
            {
                let mut state = self.within(epoch)?;
                let mut holders = BTreeMap::from_iter(
                    state
                        .round
                        .holders
                        .extract_if(first..end, |_, _| true)
                        .map(|(page, holders)| (page.number, holders)),
                );
                state.store.held.range(first..end).for_each(|(page, _)| {
                    holders.entry(page.number).or_default().set(self.me, true)
                });
                holders.into_iter().collect()
            };
        self.ask(epoch, heir, spec.id, Data::Adopt { chunk, moves, holders }).await?;

        let unused = {
            let mut state = self.within(epoch)?;
            state.migrations += 1;
            let set = state.set(spec.id)?;
            set.moving.remove(&chunk);
            set.learn(chunk, Owner { node: heir, moves });
            set.traffic.remove(&chunk);
            let unused = state
                .store
                .held
                .range(first..end)
                .filter(|(_, held)| held.state == PageState::Redundant);
            unused.map(|(page, _)| page.number).collect()
        };
        self.changed.notify_waiters();
        // Each copy that stays would be sent every commit.
        self.evict(epoch, spec.id, unused, true).await.map(|()| true)
    }
}
