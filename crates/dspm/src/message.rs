//! What nodes ask of each other. Each request has one reply.

use crate::page::{Edit, Page, Record, Serial, Version};
use crate::view::{DatasetId, Epoch, NodeId, Nodes, Shape, View, Wish};
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub epoch: Epoch,
    pub from: NodeId,
    pub request: Request,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// From the dispatcher, with what keeps it from making a view.
    Poll(Option<String>),
    Recover(Recovery),
    Data(DatasetId, Data),
    Barrier {
        name: String,
        step: u64,
    },
}

/// The steps towards a new view, in order, and then what owners ask of each other during `Rebuild`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Recovery {
    Freeze,
    /// To a node that was not in the last view. Repeated until it is done.
    Clear,
    Record(Serial),
    Keep(Serial, Record),
    Install(Plan),
    /// Repeated until it is done.
    Rebuild,
    Activate,
    Inventory(DatasetId, Range<u32>),
    Read(DatasetId, Vec<u32>),
    Restore(DatasetId, Vec<Page>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Data {
    /// To an owner, which then keeps the asker's copies up to date.
    Fetch(Vec<u32>),
    /// To an owner: phase 1 if there is a claim, and phase 2 if there are edits. The claim ends with
    /// the edits, even if there are none.
    Commit { serial: Serial, claim: Option<Claim>, edits: Option<Vec<Edit>>, is_whole: bool },
    /// To a holder or a keeper.
    Push(Push),
    /// Asks a holder which of these versions it lacks.
    Check(Vec<(u32, Version)>),
    /// To a node that lacks these pages. With `if_room`, it may decline.
    Put { pages: Vec<Page>, if_room: bool },
    /// To an owner, from a node that would be rid of these. With `if_spare`, no new copy is made.
    Evict { numbers: Vec<u32>, if_spare: bool },
    /// The owner's answer to that, as a request of its own.
    Drop(Vec<u32>),
    /// To a node that has every page of a chunk, and now owns it.
    Adopt { chunk: u32, moves: u32, holders: Vec<(u32, Nodes)> },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    pub node: NodeId,
    /// How often the chunk had moved in this view when it came there.
    pub moves: u32,
}

/// Pages to lock, each at the version that it must have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Claim {
    pub shared: Vec<(u32, Version)>,
    pub exclusive: Vec<(u32, Option<Version>)>,
    /// If the committer has met only conflicts of late, how far into the view that began.
    pub grievance: Option<std::time::Duration>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Push {
    pub record: Record,
    /// The pages whose edits this node is to make.
    pub numbers: Vec<u32>,
    /// The name to keep the record by, and the first of its origin's that is still needed.
    pub keep: Option<(Serial, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Ask again.
    Later,
    Conflict,
    Moved {
        chunk: u32,
        owner: Owner,
    },
    Pages(Vec<Page>),
    /// The pages of a request that this node lacks, or still has.
    Except(Vec<u32>),
    Versions(Vec<(u32, Version)>),
    Record(Record),
    Standing(Box<Standing>),
    Report(Box<Report>),
    Status(Box<Status>),
    Failed(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub node: NodeId,
    pub incarnation: u64,
    pub promised: Epoch,
    pub view: Option<View>,
    pub is_ready: bool,
    pub wishes: Vec<Wish>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub standing: Standing,
    pub records: Vec<Serial>,
    /// Each chunk that it has pages of, how many, and whether it believes that it owns it.
    pub chunks: Vec<(DatasetId, u32, u32, bool)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub view: View,
    /// For each chunk of each dataset, its owner and the nodes that have pages of it.
    pub chunks: Vec<Vec<(NodeId, Nodes)>>,
}

/// What a node says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub name: String,
    /// That of the last view that it was in.
    pub epoch: u64,
    /// The names of the nodes in that view.
    pub members: Vec<String>,
    /// The name and shape of each dataset, and how many of its pages are stored here.
    pub datasets: Vec<(String, Shape, u64)>,
    /// Why it is not serving, if it is not.
    pub obstacle: Option<String>,
    /// Chunks that it owns.
    pub chunks: u64,
    /// Chunks that it has handed to other nodes.
    pub migrations: u64,
    /// Pages that it has evicted.
    pub evictions: u64,
    /// Frames that it has sent, but for heartbeats and recovery.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
}
