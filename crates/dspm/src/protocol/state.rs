//! What a node knows. Only the store is durable: the rest is rebuilt for each view.

use super::fairness::Fairness;
use crate::message::{Owner, Standing};
use crate::page::{Edit, PageId, Serial, Version};
use crate::store::Store;
use crate::view::{DatasetId, Epoch, NodeId, Nodes, Spec, View, Wish};
use crate::{Error, Result};
use foldhash::{HashMap, HashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use tokio::time::Instant;

pub enum Phase {
    Ready,
    /// It takes no part in the present view, for this reason.
    Frozen(String),
    /// It has a new view, which may or may not be completed, and these spans to rebuild.
    Installed(View, Vec<Span>),
}

/// Some pages of one chunk, and the nodes that have any of that chunk.
#[derive(Clone)]
pub struct Span {
    pub spec: Arc<Spec>,
    pub numbers: Range<u32>,
    pub present: Nodes,
}

pub struct Set {
    pub spec: Arc<Spec>,
    /// For each chunk, its owner or a former one.
    pub owners: Vec<Owner>,
    /// For the chunks owned here that are in use, the bytes that each node's requests have cost.
    pub traffic: BTreeMap<u32, BTreeMap<NodeId, u64>>,
    /// Chunks that are being handed over.
    pub moving: BTreeSet<u32>,
}

/// All that ends with a view.
#[derive(Default)]
pub struct Round {
    pub members: Nodes,
    pub sets: BTreeMap<DatasetId, Set>,
    /// For each page owned here, the other nodes that have it or have been sent it.
    pub holders: BTreeMap<PageId, Nodes>,
    /// The pages of each claim, and whether each is exclusive.
    pub claims: BTreeMap<Serial, Vec<(PageId, bool)>>,
    /// How many claims share a page, or `None` if one has it alone.
    pub locks: HashMap<PageId, Option<u32>>,
    /// Pages whose copies or holders are being changed.
    pub busy: HashSet<PageId>,
    /// Whether a request has found one of them so.
    pub has_waiters: bool,
    /// How many fetches of each page are under way.
    pub fetching: HashMap<PageId, u32>,
    /// During recovery, the edits of all records, by page and base.
    pub redo: BTreeMap<(PageId, Version), Edit>,
    pub fairness: Fairness,
    pub serials: u64,
    /// This node's records that others still have to keep.
    pub unfinished: BTreeSet<u64>,
    pub barriers: BTreeMap<String, BTreeMap<NodeId, u64>>,
}

pub struct State {
    pub me: NodeId,
    pub store: Store,
    pub phase: Phase,
    /// Whether it has been frozen for the epoch that it has promised, in this process.
    pub is_recovering: bool,
    pub round: Round,
    pub wishes: Vec<Wish>,
    /// When a node earlier in the list last acted as the dispatcher.
    pub led_at: Instant,
    /// What the dispatcher is waiting for.
    pub awaited: Option<String>,
    /// If this is the dispatcher: what each node last said, or since when and why it has not.
    pub standings: BTreeMap<NodeId, Result<Standing, (Instant, String)>>,
    pub migrations: u64,
    pub evictions: u64,
}

impl State {
    pub fn epoch(&self) -> Epoch {
        self.store.meta.promised
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready)
    }

    pub fn obstacle(&self) -> Option<String> {
        match &self.phase {
            Phase::Ready => None,
            Phase::Frozen(cause) => Some(self.awaited.as_ref().unwrap_or(cause).clone()),
            Phase::Installed(..) => Some(self.awaited.clone().unwrap_or("it is recovering".into())),
        }
    }

    pub fn standing(&self) -> Standing {
        let meta = &self.store.meta;
        Standing {
            node: self.me,
            incarnation: meta.incarnation,
            promised: meta.promised,
            view: meta.view.clone(),
            is_ready: self.is_ready(),
            wishes: self.wishes.clone(),
        }
    }

    pub fn set(&mut self, dataset: DatasetId) -> Result<&mut Set> {
        self.round
            .sets
            .get_mut(&dataset)
            .ok_or_else(|| Error::invalid("the dataset has been removed"))
    }

    pub fn spec(&mut self, dataset: DatasetId) -> Result<Arc<Spec>> {
        self.set(dataset).map(|set| set.spec.clone())
    }

    pub fn serial(&mut self) -> Serial {
        self.round.serials += 1;
        Serial { epoch: self.epoch(), origin: self.me, number: self.round.serials }
    }

    /// Names a new record, and gives the first of this node's that is still needed.
    pub fn begin_record(&mut self) -> (Serial, u64) {
        let serial = self.serial();
        self.round.unfinished.insert(serial.number);
        (serial, self.round.unfinished.first().copied().unwrap_or(serial.number))
    }

    /// Bytes of pages that are stored here.
    pub fn stored_bytes(&self) -> u64 {
        let largest = self.round.sets.values().map(|set| set.spec.page_size()).max().unwrap_or(0);
        (self.store.held.len() * largest) as u64
    }

    /// The holders of a page owned here, with as many added as its degree needs.
    pub fn top_up(&mut self, spec: &Spec, number: u32) -> Nodes {
        let (me, members) = (self.me, self.round.members);
        let holders = self.round.holders.entry(spec.id.page(number)).or_default();
        for node in members.from(me).filter(|&node| node != me) {
            if holders.len() + 1 >= spec.degree() {
                break;
            }
            holders.set(node, true);
        }
        *holders
    }
}

impl Set {
    /// Only a later owner counts, so that following the chain never leads in a circle.
    pub fn learn(&mut self, chunk: u32, owner: Owner) {
        self.owners
            .get_mut(chunk as usize)
            .filter(|known| known.moves < owner.moves)
            .into_iter()
            .for_each(|known| *known = owner);
    }

    pub fn owner_of(&self, number: u32) -> Result<NodeId> {
        let owner = self
            .owners
            .get((number / self.spec.chunk_pages()) as usize)
            .filter(|_| number < self.spec.pages());
        owner.map(|owner| owner.node).ok_or_else(|| {
            Error::invalid(format_args!("{:?} has no page {number}", self.spec.name))
        })
    }

    /// Sorts things by the owners of their pages.
    pub fn by_owner<T>(
        &self,
        things: impl IntoIterator<Item = T>,
        number: impl Fn(&T) -> u32,
    ) -> Result<BTreeMap<NodeId, Vec<T>>> {
        let mut groups = BTreeMap::<_, Vec<T>>::new();
        for thing in things {
            groups.entry(self.owner_of(number(&thing))?).or_default().push(thing);
        }
        Ok(groups)
    }
}
