//! Names datasets, and has the nodes wait for each other.

use super::{Service, Shared, State, unexpected};
use crate::message::{Call, Reply, Request};
use crate::page::{PageState, Version};
use crate::view::{Epoch, NodeId, Shape, Spec, View, Wish};
use crate::{Error, Result};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use tokio::time::Instant;

/// The most names of barriers in one view.
const MOST_BARRIERS: usize = 4096;

/// A dataset in one view. Once the cluster has recovered into another, its calls give
/// [`Error::Conflict`]: versions that were read before mean nothing after.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(crate) spec: Arc<Spec>,
    pub(super) epoch: Epoch,
}

impl Handle {
    /// With its degree and address.
    pub fn shape(&self) -> Shape {
        self.spec.shape
    }

    /// The version of a page that is stored here, if any is.
    pub fn stored(&self, number: u32) -> Option<Version> {
        Some(self.shared.state().store.version(self.spec.id.page(number)))
            .filter(|version| version.0 > 0)
    }

    pub(crate) fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.shared.state();
        if state.is_ready() && state.epoch() == self.epoch {
            Ok(state)
        } else {
            Err(Error::Conflict)
        }
    }

    /// The same dataset in the present view, for which it waits.
    pub(crate) async fn renewed(&self) -> Result<Self> {
        let renewed = self.shared.open(&self.spec.name).await?;
        if renewed.spec.id == self.spec.id {
            Ok(renewed)
        } else {
            Err(Error::UnknownDataset(self.spec.name.clone()))
        }
    }

    /// A page, if it is here. Its new state is set in the same step, so that no change is missed.
    pub(crate) fn read_here(
        &self,
        number: u32,
        new_state: Option<PageState>,
    ) -> Result<Option<(Version, Vec<u8>)>> {
        let (mut state, id) = (self.state()?, self.spec.id.page(number));
        if !state.store.held.contains_key(&id) {
            return state.set(id.dataset)?.owner_of(number).map(|_| None);
        }
        new_state.into_iter().for_each(|new| state.store.mark(id, new));
        let page = state.store.page(id)?;
        let mut bytes = page.bytes.into_vec();
        bytes.resize(self.spec.page_size(), 0);
        Ok(Some((page.version, bytes)))
    }

    /// Changes the state whatever the view, for a mapping that is letting go of pages.
    pub(crate) fn any_state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }
}

impl Service {
    /// As [`Node::create`](crate::Node::create).
    pub async fn create(&self, name: &str, shape: Shape) -> Result<()> {
        let is_granted = |view: &View| match view.named(name) {
            Some(spec) if spec.satisfies(shape) => Ok(true),
            Some(spec) => Err(Error::invalid(format_args!(
                "{name:?} exists with another shape, of {} bytes at degree {}; use that, or remove it",
                spec.shape.size,
                spec.degree()
            ))),
            None => view.clone().grant(&Wish::Create(name.into(), shape)).map(|()| false),
        };
        self.shared.wish(Wish::Create(name.into(), shape), is_granted).await
    }

    /// As [`Node::remove`](crate::Node::remove).
    pub async fn remove(&self, name: &str) -> Result<()> {
        let id = self.shared.find(name).await?.0.id;
        self.shared
            .wish(Wish::Remove(id), |view| Ok(view.datasets.iter().all(|spec| spec.id != id)))
            .await
    }

    /// As [`Node::abandon`](crate::Node::abandon).
    pub async fn abandon(&self, names: &[&str]) -> Result<()> {
        let wishes = Vec::from_iter(names.iter().map(|&name| Wish::Abandon(name.into())));
        self.shared.state().wishes.extend(wishes.iter().cloned());
        let outcome = self.shared.ready(self.shared.deadline()).await;
        self.shared.state().wishes.retain(|wish| !wishes.contains(wish));
        outcome.map(drop)
    }

    /// A dataset in the present view, for which it waits.
    pub async fn open(&self, name: &str) -> Result<Handle> {
        self.shared.open(name).await
    }

    /// As [`Node::barrier`](crate::Node::barrier).
    pub async fn barrier(&self, name: &str, step: u64, limit: Duration) -> Result<()> {
        nvstore_net::settings::ensure_name("the barrier", name)?;
        let (shared, start) = (&self.shared, Instant::now());
        loop {
            let epoch =
                shared.ready(start + limit.min(Duration::from_secs(u32::MAX.into()))).await?;
            let keeper = shared.state().round.members.iter().next().unwrap_or(shared.me);
            let call = Call {
                epoch,
                from: shared.me,
                request: Request::Barrier { name: name.into(), step },
            };
            match shared.send(keeper, &call).await {
                Ok(Reply::Except(missing)) if missing.is_empty() => return Ok(()),
                Ok(Reply::Except(missing)) if start.elapsed() >= limit => {
                    let names =
                        Vec::from_iter(missing.iter().map(|&node| shared.name(NodeId(node as u8))));
                    return Err(Error::Unavailable(format!(
                        "{} did not reach step {step} of {name}",
                        names.join(", ")
                    )));
                }
                Ok(Reply::Except(_)) => {}
                Ok(Reply::Conflict) => {
                    return Err(Error::invalid(format_args!(
                        "there are {MOST_BARRIERS} barriers already"
                    )));
                }
                Ok(other) => return Err(unexpected(other)),
                Err(cause) => shared.leave(epoch, &cause),
            }
        }
    }
}

impl Shared {
    async fn find(&self, name: &str) -> Result<(Arc<Spec>, Epoch)> {
        let deadline = self.deadline();
        loop {
            let epoch = self.ready(deadline).await?;
            let Ok(state) = self.within(epoch) else { continue };
            let set = state.round.sets.values().find(|set| set.spec.name == name);
            return set
                .map(|set| (set.spec.clone(), epoch))
                .ok_or_else(|| Error::UnknownDataset(name.into()));
        }
    }

    async fn open(self: &Arc<Self>, name: &str) -> Result<Handle> {
        let (spec, epoch) = self.find(name).await?;
        Ok(Handle { shared: self.clone(), spec, epoch })
    }

    /// Shows the dispatcher a wish until a view grants it.
    async fn wish(&self, wish: Wish, is_granted: impl Fn(&View) -> Result<bool>) -> Result<()> {
        let mut is_shown = false;
        let mut test = || {
            let mut state = self.state();
            let granted = is_granted(state.store.meta.view.as_ref().filter(|_| state.is_ready())?);
            if matches!(granted, Ok(false)) && !std::mem::replace(&mut is_shown, true) {
                state.wishes.push(wish.clone());
            }
            granted.map(|is_granted| is_granted.then_some(())).transpose()
        };
        let outcome = self.until(self.config.patience, &mut test).await;
        let mut state = self.state();
        let shown = state.wishes.iter().position(|other| *other == wish).filter(|_| is_shown);
        shown.into_iter().for_each(|at| drop(state.wishes.remove(at)));
        let obstacle = state.obstacle().or(state.awaited.clone());
        outcome.unwrap_or(Err(Error::Unavailable(
            obstacle.unwrap_or("the dispatcher has not answered".into()),
        )))
    }

    /// Answers with the nodes that have not come, once there are none or a moment has passed.
    pub(super) async fn hold_at_barrier(
        &self,
        epoch: Epoch,
        from: NodeId,
        name: &str,
        step: u64,
    ) -> Result<Reply> {
        self.activate(epoch)?;
        {
            let barriers = &mut self.within(epoch)?.round.barriers;
            if barriers.len() == MOST_BARRIERS && !barriers.contains_key(name) {
                return Ok(Reply::Conflict);
            }
            let reached = barriers.entry(name.into()).or_default().entry(from).or_default();
            *reached = step.max(*reached);
        }
        self.changed.notify_waiters();
        let missing = || {
            let state = self.within(epoch)?;
            let is_behind = |node: &NodeId| {
                state.round.barriers[name].get(node).is_none_or(|&reached| reached < step)
            };
            Ok(Vec::from_iter(self.all_nodes().filter(is_behind).map(|node| node.0.into())))
        };
        let is_over = |missing: &Result<Vec<u32>>| missing.as_ref().map_or(true, Vec::is_empty);
        let outcome =
            self.until(self.config.failure_timeout / 2, || Some(missing()).filter(is_over)).await;
        outcome.unwrap_or_else(missing).map(Reply::Except)
    }
}
