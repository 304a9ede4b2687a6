//! One node's steps towards a new view.

use super::state::{Phase, Round, Set, Span};
use super::{Shared, State, unexpected};
use crate::message::{Call, Owner, Plan, Recovery, Reply, Report, Request};
use crate::page::{BATCH, Edit, PageId, Version};
use crate::store::Changes;
use crate::view::{DatasetId, Epoch, NodeId, Nodes, Spec};
use crate::{Error, Result};
use futures_util::future::try_join_all;
use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};

/// Each request does this much, so that none takes as long as a failure.
const SPANS_AT_ONCE: usize = 8;
const DROPPED_AT_ONCE: usize = 4096;

impl State {
    fn report(&self) -> Report {
        let mut chunks = Vec::new();
        for spec in &self.store.meta.known {
            let owners = self.round.sets.get(&spec.id).map(|set| &set.owners);
            let is_own = |chunk: u32| {
                owners
                    .and_then(|owners| owners.get(chunk as usize))
                    .is_some_and(|owner| owner.node == self.me)
            };
            let mut counts = BTreeMap::new();
            self.store.stored(spec.id, 0..spec.pages()).for_each(|(number, _)| {
                *counts.entry(number / spec.chunk_pages()).or_insert(0) += 1
            });
            chunks.extend(
                counts.into_iter().map(|(chunk, count)| (spec.id, chunk, count, is_own(chunk))),
            );
        }
        Report {
            standing: self.standing(),
            records: self.store.records.iter().copied().collect(),
            chunks,
        }
    }

    fn install(&mut self, Plan { view, chunks }: &Plan) -> Result<()> {
        // This recovery may not complete, so a dataset that it removes stays known while it has pages.
        let lingers = |old: &&Spec| {
            view.datasets.iter().all(|spec| spec.id != old.id)
                && self.store.stored(old.id, 0..old.pages()).next().is_some()
        };
        let known =
            self.store.meta.known.iter().filter(lingers).chain(&view.datasets).cloned().collect();
        self.store.save(|meta| meta.known = known)?;
        self.round = Round { members: view.nodes(), ..Round::default() };
        self.store.held.retain(|_, held| held.version.0 > 0);
        let mut spans = Vec::new();
        for (spec, chunks) in view.datasets.iter().cloned().map(Arc::new).zip(chunks) {
            let own = (0..)
                .zip(chunks)
                .filter(|(_, (owner, present))| *owner == self.me && present.len() > 0);
            for (pages, &(_, present)) in own.map(|(chunk, place)| (spec.pages_of(chunk), place)) {
                let step = BATCH / spec.page_size();
                let span = |start: u32| Span {
                    spec: spec.clone(),
                    numbers: start..pages.end.min(start + step as u32),
                    present,
                };
                spans.extend(pages.clone().step_by(step).map(span));
            }
            let (owners, (traffic, moving)) = (
                chunks.iter().map(|&(node, _)| Owner { node, moves: 0 }).collect(),
                Default::default(),
            );
            self.round.sets.insert(spec.id, Set { spec, owners, traffic, moving });
        }
        self.phase = Phase::Installed(view.clone(), spans);
        Ok(())
    }

    /// Drops some pages of datasets that are gone.
    pub(super) fn drop_removed(&mut self) -> Result<()> {
        let mut next = 0;
        while let [PageId { dataset, .. }] = self.store.pages_of(next..=u32::MAX, 1)[..] {
            if !self.round.sets.contains_key(&dataset) {
                return self
                    .store
                    .drop_pages(&self.store.pages_of(dataset.0..=dataset.0, DROPPED_AT_ONCE));
            }
            next = dataset.0 + 1;
        }
        Ok(())
    }
}

impl Shared {
    /// The state, if this node is still on its way to that view.
    fn towards(&self, epoch: Epoch) -> Result<MutexGuard<'_, State>> {
        let state =
            Some(self.state()).filter(|state| state.epoch() == epoch && state.is_recovering);
        state.ok_or_else(|| Error::Unavailable("another recovery has begun".into()))
    }

    pub(super) async fn step(&self, epoch: Epoch, to: NodeId, step: Recovery) -> Result<Reply> {
        self.send(to, &Call { epoch, from: self.me, request: Request::Recover(step) }).await
    }

    pub(super) async fn recover(&self, epoch: Epoch, step: &Recovery) -> Result<Reply> {
        if let Recovery::Rebuild = step {
            return self.rebuild_some(epoch).await;
        } else if let Recovery::Activate = step {
            return self.activate(epoch).map(|()| Reply::Done);
        }
        let mut state =
            if let Recovery::Freeze = step { self.freeze(epoch)? } else { self.towards(epoch)? };
        Ok(match step {
            Recovery::Freeze => Reply::Report(Box::new(state.report())),
            Recovery::Clear => {
                let pages = state.store.pages_of(0..=u32::MAX, DROPPED_AT_ONCE);
                state.store.drop_pages(&pages).and_then(|()| state.store.drop_records())?;
                if pages.is_empty() { Reply::Done } else { Reply::Later }
            }
            Recovery::Record(serial) => Reply::Record(state.store.record(*serial)?),
            Recovery::Keep(serial, record) => {
                state.store.keep(*serial, record).map(|()| Reply::Done)?
            }
            Recovery::Install(plan) => {
                state.install(plan)?;
                state.round.redo = state.store.edits_in_records()?;
                Reply::Done
            }
            Recovery::Inventory(dataset, numbers) => {
                Reply::Versions(state.store.stored(*dataset, numbers.clone()).collect())
            }
            Recovery::Read(dataset, numbers) => {
                let spec = state.spec(*dataset)?;
                Reply::Pages(
                    state.pages(&spec, &numbers[..numbers.len().min(BATCH / spec.page_size())])?,
                )
            }
            Recovery::Restore(dataset, pages) => {
                let spec = state.spec(*dataset)?;
                state.take_pages(&spec, pages, u64::MAX)?
            }
            Recovery::Rebuild | Recovery::Activate => unreachable!("they have been answered"),
        })
    }

    /// From here on no message of an earlier view changes this node, so its report stays true.
    fn freeze(&self, epoch: Epoch) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if epoch <= state.epoch() {
            return Err(Error::Unavailable("another recovery has begun".into()));
        }
        state.phase = Phase::Frozen("it is recovering".into());
        self.changed.notify_waiters();
        state.store.save(|meta| meta.promised = epoch)?;
        state.is_recovering = true;
        Ok(state)
    }

    /// Starts to work in a view that has been installed here, now that it is known to be complete.
    pub(super) fn activate(&self, epoch: Epoch) -> Result<()> {
        let mut state = self.state();
        if let (Phase::Installed(view, _), true) = (&state.phase, state.epoch() == epoch) {
            let view = Some(view.clone());
            state.store.save(|meta| meta.view = view)?;
            state.store.drop_records()?;
            (state.phase, state.is_recovering, state.awaited) = (Phase::Ready, false, None);
            state.round.redo.clear();
            self.changed.notify_waiters();
        }
        Ok(())
    }

    async fn rebuild_some(&self, epoch: Epoch) -> Result<Reply> {
        let spans = match &mut self.towards(epoch)?.phase {
            Phase::Installed(_, spans) => {
                spans.split_off(spans.len().saturating_sub(SPANS_AT_ONCE))
            }
            _ => return Err(Error::Unavailable("no view has been installed".into())),
        };
        try_join_all(spans.iter().map(|span| self.rebuild(epoch, span))).await?;
        Ok(if spans.is_empty() { Reply::Done } else { Reply::Later })
    }

    /// Brings the newest version of each page here, finishes the commits that have records, and then
    /// brings every copy up to date and makes as many more as the degree needs.
    async fn rebuild(&self, epoch: Epoch, Span { spec, numbers, present }: &Span) -> Result<()> {
        let ask = |node| self.step(epoch, node, Recovery::Inventory(spec.id, numbers.clone()));
        let mut copies = BTreeMap::<u32, Vec<(Version, NodeId)>>::new();
        for (node, reply) in present.iter().zip(try_join_all(present.iter().map(ask)).await?) {
            let Reply::Versions(versions) = reply else { return Err(unexpected(reply)) };
            versions.into_iter().for_each(|(number, version)| {
                copies.entry(number).or_default().push((version, node))
            });
        }

        let mut wanted = BTreeMap::<NodeId, Vec<u32>>::new();
        for (&number, copies) in &copies {
            let newest = copies.iter().max_by_key(|&&(version, node)| (version, node == self.me));
            newest
                .filter(|(_, node)| *node != self.me)
                .into_iter()
                .for_each(|&(_, node)| wanted.entry(node).or_default().push(number));
        }
        let read = |(node, numbers)| self.step(epoch, node, Recovery::Read(spec.id, numbers));
        for reply in try_join_all(wanted.into_iter().map(read)).await? {
            let Reply::Pages(pages) = reply else { return Err(unexpected(reply)) };
            self.towards(epoch)?.take_pages(spec, &pages, u64::MAX)?;
        }

        let behind = self.towards(epoch)?.finish_span(spec, numbers.clone(), &copies)?;
        for (node, numbers) in behind {
            let pages = self.towards(epoch)?.pages(spec, &numbers)?;
            self.step(epoch, node, Recovery::Restore(spec.id, pages)).await?;
        }
        Ok(())
    }
}

impl State {
    /// Redoes and counts holders. Returns the pages that each other node has to be sent.
    fn finish_span(
        &mut self,
        spec: &Spec,
        numbers: std::ops::Range<u32>,
        copies: &BTreeMap<u32, Vec<(Version, NodeId)>>,
    ) -> Result<BTreeMap<NodeId, Vec<u32>>> {
        let key = |dataset: DatasetId, number| (dataset.page(number), Version(0));
        let redo = self.round.redo.range(key(spec.id, numbers.start)..key(spec.id, numbers.end));
        let edits = Vec::<&Edit>::from_iter(redo.map(|(_, edit)| edit));
        // One at a time and in order, since each may be the base of the next.
        edits.chunks(1).try_for_each(|edits| {
            self.store.change(spec, Changes { edits, ..Changes::default() }).map(drop)
        })?;

        let mut behind = BTreeMap::<NodeId, Vec<u32>>::new();
        for (number, version) in Vec::from_iter(self.store.stored(spec.id, numbers)) {
            let copies = copies.get(&number).map_or(&[][..], Vec::as_slice);
            let others = Nodes::from_iter(
                copies.iter().map(|&(_, node)| node).filter(|&node| node != self.me),
            );
            self.round.holders.insert(spec.id.page(number), others);
            let lacking =
                self.top_up(spec, number).iter().filter(|&node| !copies.contains(&(version, node)));
            lacking.for_each(|node| behind.entry(node).or_default().push(number));
        }
        Ok(behind)
    }
}
