//! The node that watches the others and leads recovery: the first in the list, or with a
//! coordinator the first that is up.
//!
//! Leaving a node out is safe because fewer than the degree are ever missing. So any commit of an
//! older view needs a node that has been frozen. The coordinator orders the views.

use super::{Shared, cause_of, unexpected};
use crate::message::{Call, Plan, Recovery, Reply, Report, Request, Standing};
use crate::page::PageId;
use crate::view::{Epoch, NodeId, Nodes, View, Wish};
use crate::{Error, Result};
use futures_util::future::try_join_all;
use nvstore_net::Revision;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::time::{Instant, sleep};

const KEY: &str = "view";

/// A node is left out after this many failure timeouts of silence.
const GRACE: u32 = 2;

/// What the coordinator holds.
#[derive(Default, Serialize, Deserialize)]
struct Agreed {
    /// The newest attempt. Making one keeps every earlier one from being completed.
    claimed: Epoch,
    view: Option<View>,
}

impl Shared {
    fn is_dispatcher(&self) -> bool {
        // Each waits a little longer than the one before it, which then takes over first.
        let patience = self.config.failure_timeout + 2 * self.tick() * u32::from(self.me.0);
        self.me.0 == 0 || self.coordinator.is_some() && self.state().led_at.elapsed() > patience
    }

    pub(super) fn stand(&self, dispatcher: NodeId, awaited: Option<String>) -> Reply {
        let mut state = self.state();
        if dispatcher < self.me {
            (state.led_at, state.awaited) = (Instant::now(), awaited);
        }
        Reply::Standing(Box::new(state.standing()))
    }

    pub(super) async fn poll(self: Arc<Self>, node: NodeId) {
        loop {
            if self.is_dispatcher() {
                let (request, asked) =
                    (Request::Poll(self.state().awaited.clone()), Instant::now());
                let standing = match self
                    .send(node, &Call { epoch: Epoch(0), from: self.me, request })
                    .await
                {
                    Ok(Reply::Standing(standing)) if standing.node == node => Ok(*standing),
                    Ok(_) => Err(format!(
                        "{} has another place in its own list of nodes",
                        self.name(node)
                    )),
                    Err(error) => Err(cause_of(&error)),
                };
                let standings = &mut self.state().standings;
                let since =
                    if let Some(Err((since, _))) = standings.get(&node) { *since } else { asked };
                standings.insert(node, standing.map_err(|cause| (since, cause)));
            } else {
                self.state().standings.clear();
            }
            sleep(self.tick()).await;
        }
    }

    pub(super) async fn dispatch(self: Arc<Self>) {
        loop {
            sleep(self.tick() / 2).await;
            if self.is_dispatcher() && self.state().standings.len() == self.config.nodes.len() {
                let outcome = self.dispatch_once().await;
                self.state().awaited = outcome.err().map(|error| cause_of(&error));
            }
        }
    }

    async fn dispatch_once(&self) -> Result<()> {
        let standings = self.state().standings.clone();
        let present = Vec::from_iter(standings.values().flatten().cloned());
        let newest = present.iter().filter_map(|it| it.view.as_ref()).max_by_key(|view| view.epoch);
        let members = newest.map_or(self.all_nodes().collect(), View::nodes);
        let mut absent = standings
            .iter()
            .filter_map(|(&node, it)| it.as_ref().err().filter(|_| members.contains(node)));
        let is_settled =
            |it: &Standing| it.is_ready && Some(it.promised) == newest.map(|view| view.epoch);
        let is_granted = |wish| {
            newest.is_some_and(|view| {
                let mut next = view.clone();
                next.grant(wish).is_err() || next == *view
            })
        };
        let is_quiet = present.iter().all(|it| is_settled(it) && it.wishes.iter().all(is_granted));

        let may_leave_out = |since: &Instant| {
            self.coordinator.is_some() && since.elapsed() > GRACE * self.config.failure_timeout
        };
        if let Some((_, cause)) = absent.clone().find(|(since, _)| !may_leave_out(since)) {
            return Err(Error::Unavailable(cause.clone()));
        }
        match absent.next() {
            None if is_quiet => return Ok(()),
            // They may have gone on without this node, whose pages would then be old.
            Some((_, cause)) => self.leave(self.epoch(), &Error::Unavailable(cause.clone())),
            None => {}
        }
        let outcome = self.change_view(&present).await;
        // What the nodes said before is outdated.
        self.state().standings.retain(|_, standing| standing.is_err());
        outcome
    }

    fn epoch(&self) -> Epoch {
        self.state().epoch()
    }

    async fn change_view(&self, polled: &[Standing]) -> Result<()> {
        let (agreed, revision) = self.agreed().await?;
        // First from what is known, so as not to stop a cluster for a view that cannot be.
        self.next_view(agreed.view.as_ref(), polled, Epoch(0))?;
        let epoch =
            Epoch(polled.iter().map(|it| it.promised).fold(agreed.claimed, Epoch::max).0 + 1);
        let agreed = Agreed { claimed: epoch, ..agreed };
        self.agree(&agreed, revision).await?;
        let (now, revision) = self.agreed().await?;
        if self.coordinator.is_some() && now.claimed != epoch {
            return Err(overtaken());
        }

        let nodes = Nodes::from_iter(polled.iter().map(|it| it.node));
        let report = |reply| {
            if let Reply::Report(report) = reply { Ok(*report) } else { Err(unexpected(reply)) }
        };
        let reports = self.on_each(epoch, nodes, Recovery::Freeze).await?.into_iter().map(report);
        let mut reports = reports.collect::<Result<Vec<Report>>>()?;
        let standings = Vec::from_iter(reports.iter().map(|report| report.standing.clone()));
        let (view, trusted) = self.next_view(agreed.view.as_ref(), &standings, epoch)?;
        reports.retain(|report| trusted.contains(report.standing.node));
        self.on_each(
            epoch,
            nodes.iter().filter(|&node| !trusted.contains(node)).collect(),
            Recovery::Clear,
        )
        .await?;

        // Every node keeps every record before any is redone, in case this recovery is cut short too.
        let records = BTreeMap::from_iter(
            reports
                .iter()
                .flat_map(|it| it.records.iter().map(|&serial| (serial, it.standing.node))),
        );
        let mut redone = BTreeSet::new();
        for (serial, keeper) in records {
            let reply = self.step(epoch, keeper, Recovery::Record(serial)).await?;
            let Reply::Record(record) = reply else { return Err(unexpected(reply)) };
            redone.extend(record.edits.iter().map(|edit| record.dataset.page(edit.number)));
            self.on_each(epoch, nodes, Recovery::Keep(serial, record)).await?;
        }
        self.on_each(epoch, nodes, Recovery::Install(plan(view.clone(), &reports, &redone)))
            .await?;
        self.on_each(epoch, nodes, Recovery::Rebuild).await?;
        self.agree(&Agreed { claimed: epoch, view: Some(view) }, revision).await?;
        self.on_each(epoch, nodes, Recovery::Activate).await.map(drop)
    }

    async fn on_each(&self, epoch: Epoch, nodes: Nodes, step: Recovery) -> Result<Vec<Reply>> {
        let finish = async |node| loop {
            match self.step(epoch, node, step.clone()).await? {
                Reply::Later => {}
                reply => return Ok(reply),
            }
        };
        try_join_all(nodes.iter().map(finish)).await
    }

    /// The view of these nodes, and those of them whose pages count.
    fn next_view(
        &self,
        agreed: Option<&View>,
        present: &[Standing],
        epoch: Epoch,
    ) -> Result<(View, Nodes)> {
        let known = present.iter().filter_map(|it| it.view.as_ref()).chain(agreed);
        let founded =
            View { cluster: present.first().map_or(0, |it| it.incarnation), ..View::default() };
        let last = known.clone().max_by_key(|view| view.epoch).unwrap_or(&founded);
        if known.clone().any(|view| view.cluster != last.cluster) {
            return Err(Error::Unavailable(
                "the nodes' directories, or etcd, are of different clusters".into(),
            ));
        } else if last.members.len() > self.config.nodes.len() {
            return Err(Error::Unavailable(format!(
                "{} lists fewer nodes than the cluster has",
                self.name(self.me)
            )));
        }
        let standing = |node: NodeId| present.iter().find(|it| it.node == node);
        let trusted =
            Nodes::from_iter(last.nodes().iter().filter(|&node| {
                standing(node).map(|it| it.incarnation) == last.members[node.index()]
            }));
        let missing = last.nodes().len() - trusted.len();
        let members =
            self.all_nodes().map(|node| standing(node).map(|it| it.incarnation)).collect();
        let mut view = View { epoch, members, ..last.clone() };

        let absent = Vec::from_iter(self.all_nodes().filter(|&node| standing(node).is_none()));
        let mut degrees = last.datasets.iter().map(|spec| spec.degree());
        // Only the coordinator can tell that no newer view has gone on without these nodes.
        let is_certain = agreed.is_some_and(|agreed| agreed.epoch == last.epoch);
        let has_lost_a_member = absent.iter().any(|&node| last.nodes().contains(node));
        let is_needed = |degree| has_lost_a_member && missing >= degree || present.len() < degree;
        if !absent.is_empty() && (!is_certain || degrees.any(is_needed)) {
            let names = Vec::from_iter(absent.iter().map(|&node| self.name(node))).join(", ");
            return Err(Error::Unavailable(format!(
                "{names} cannot be reached, and cannot be done without"
            )));
        }
        // The directories may only be unmounted, and going on would erase them when they come back.
        let is_abandoned = |name: &String| {
            present.iter().any(|it| it.wishes.contains(&Wish::Abandon(name.clone())))
        };
        view.datasets.retain(|spec| missing < spec.degree() || !is_abandoned(&spec.name));
        if let Some(spec) = view.datasets.iter().find(|spec| missing >= spec.degree()) {
            let empty = last.nodes().iter().filter(|&node| !trusted.contains(node));
            let names = Vec::from_iter(empty.map(|node| self.name(node))).join(", ");
            return Err(Error::Unavailable(format!(
                "the dataset {:?} needs the memory that {names} had; bring back the directories, or abandon it",
                spec.name
            )));
        }
        // The node that wished for the impossible finds that out for itself.
        present.iter().flat_map(|it| &it.wishes).for_each(|wish| _ = view.grant(wish));
        Ok((view, trusted))
    }

    async fn agreed(&self) -> Result<(Agreed, Option<Revision>)> {
        let Some(coordinator) = &self.coordinator else { return Ok(Default::default()) };
        let Some(entry) = coordinator.get(KEY).await? else { return Ok(Default::default()) };
        let malformed = |cause| Error::Unavailable(format!("etcd's view is malformed: {cause}"));
        Ok((serde_json::from_slice(&entry.value).map_err(malformed)?, Some(entry.revision)))
    }

    async fn agree(&self, agreed: &Agreed, revision: Option<Revision>) -> Result<()> {
        let Some(coordinator) = &self.coordinator else { return Ok(()) };
        let text = serde_json::to_vec(agreed).expect("it is plain data");
        coordinator.swap(KEY, revision, &text).await?.then_some(()).ok_or_else(overtaken)
    }
}

/// A chunk stays with its owner, or goes to the node with most of its pages. Empty ones go round.
fn plan(view: View, reports: &[Report], redone: &BTreeSet<PageId>) -> Plan {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for report in reports {
        for &(dataset, chunk, count, is_own) in &report.chunks {
            found.entry((dataset, chunk)).or_default().push((is_own, count, report.standing.node));
        }
    }
    let members = Vec::from_iter(view.nodes().iter());
    let chunks = view.datasets.iter().map(|spec| {
        let place = |chunk: u32| {
            let (usual, found) = (
                members[chunk as usize % members.len()],
                found.get(&(spec.id, chunk)).map_or(&[][..], Vec::as_slice),
            );
            let best =
                found.iter().max_by_key(|&&(is_own, count, node)| (is_own, count, node == usual));
            let (owner, pages) = (best.map_or(usual, |&(.., node)| node), spec.pages_of(chunk));
            let has_redo =
                redone.range(spec.id.page(pages.start)..spec.id.page(pages.end)).next().is_some();
            (owner, found.iter().map(|&(.., node)| node).chain(has_redo.then_some(owner)).collect())
        };
        (0..spec.chunks()).map(place).collect()
    });
    Plan { chunks: chunks.collect(), view }
}

fn overtaken() -> Error {
    Error::Unavailable("another recovery has begun".into())
}
