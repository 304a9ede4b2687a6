//! What all nodes agree on: who they are, and which datasets there are.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Far from where Linux puts programs, heaps and other mappings.
const ADDRESSES: Range<u64> = 0x2000_0000_0000..0x4000_0000_0000;
const ALIGNMENT: u64 = 1 << 30;

const LARGEST_DATASET: u64 = 1 << 40;
const LARGEST_CHUNK: u64 = 64 << 20;
const MOST_DATASETS: usize = 256;
const MOST_CHUNKS: u64 = 1 << 16;

/// A node's place in the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u8);

/// A set of nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Nodes(u64);

/// Counts attempts to agree on a view.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize,
)]
pub struct Epoch(pub u64);

/// Is never used again for another dataset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatasetId(pub u32);

/// Who may write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Any node, at any time. A commit conflicts if a page that it read or wrote has changed.
    #[default]
    ManyWriters,
    /// The node that has acquired the page.
    SingleWriter,
}

/// What a dataset is made with, and keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Shape {
    /// Bytes, all zero at first. Only pages that are committed take room.
    pub size: u64,
    /// The nodes that hold each page. `None` is two, or one in a cluster of one.
    pub degree: Option<u8>,
    /// Who may write.
    pub mode: Mode,
    /// Bytes that have one owner.
    pub chunk_size: u64,
    /// The unit of faults, copies and conflicts.
    pub page_size: u32,
    /// Where it is mapped. `None` leaves that to the cluster.
    pub address: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub id: DatasetId,
    pub name: String,
    /// With its degree and address.
    pub shape: Shape,
}

/// A change to the list of datasets that a node is waiting for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    Create(String, Shape),
    Remove(DatasetId),
    /// To go on without this dataset, if it cannot be recovered.
    Abandon(String),
}

/// In a view every page is on as many of its members as its degree.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct View {
    /// Random for each cluster that was ever founded.
    pub cluster: u64,
    pub epoch: Epoch,
    /// For each node, the random number of its store, or `None` if it has been left out.
    pub members: Vec<Option<u64>>,
    pub datasets: Vec<Spec>,
    pub datasets_made: u32,
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Nodes {
    pub fn contains(self, node: NodeId) -> bool {
        self.0.checked_shr(node.0.into()).is_some_and(|rest| rest & 1 == 1)
    }

    pub fn set(&mut self, node: NodeId, is_in: bool) {
        self.0 = self.0 & !(1 << node.0) | u64::from(is_in) << node.0;
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = NodeId> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as u8)
            .map(NodeId)
            .filter(move |&node| self.contains(node))
    }

    /// All, going round the list from `first`.
    pub fn from(self, first: NodeId) -> impl Iterator<Item = NodeId> {
        self.iter()
            .filter(move |&node| node >= first)
            .chain(self.iter().filter(move |&node| node < first))
    }
}

impl FromIterator<NodeId> for Nodes {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        Self(nodes.into_iter().fold(0, |bits, node| bits | 1 << node.0))
    }
}

impl Shape {
    /// Many writers, chunks of 4 MiB, and this machine's pages.
    pub fn new(size: u64) -> Self {
        let page_size = rustix::param::page_size() as u32;
        Self {
            size,
            degree: None,
            mode: Mode::default(),
            chunk_size: 4 << 20,
            page_size,
            address: None,
        }
    }

    /// Sets [`Shape::degree`].
    pub fn degree(self, degree: u8) -> Self {
        Self { degree: Some(degree), ..self }
    }

    /// Sets [`Shape::mode`].
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Sets [`Shape::chunk_size`].
    pub fn chunk_size(self, chunk_size: u64) -> Self {
        Self { chunk_size, ..self }
    }

    /// Sets [`Shape::page_size`]. A machine maps only datasets whose pages are a multiple of its own.
    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }

    /// Sets [`Shape::address`].
    pub fn address(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }
}

impl Spec {
    pub fn degree(&self) -> usize {
        self.shape.degree.unwrap_or(1).into()
    }

    pub fn page_size(&self) -> usize {
        self.shape.page_size as usize
    }

    pub fn pages(&self) -> u32 {
        self.shape.size.div_ceil(self.shape.page_size.into()) as u32
    }

    pub fn chunk_pages(&self) -> u32 {
        (self.shape.chunk_size / u64::from(self.shape.page_size)) as u32
    }

    pub fn chunks(&self) -> u32 {
        self.pages().div_ceil(self.chunk_pages())
    }

    pub fn pages_of(&self, chunk: u32) -> Range<u32> {
        let start = |chunk: u32| chunk.saturating_mul(self.chunk_pages()).min(self.pages());
        start(chunk)..start(chunk.saturating_add(1))
    }

    pub fn addresses(&self) -> Range<u64> {
        let start = self.shape.address.unwrap_or(0);
        start..start + u64::from(self.pages()) * u64::from(self.shape.page_size)
    }

    /// Whether it is what a `create` with this shape asks for.
    pub fn satisfies(&self, shape: Shape) -> bool {
        let (degree, address) =
            (shape.degree.or(self.shape.degree), shape.address.or(self.shape.address));
        self.shape == Shape { degree, address, ..shape }
    }
}

impl View {
    pub fn nodes(&self) -> Nodes {
        (0..)
            .map(NodeId)
            .zip(&self.members)
            .filter_map(|(node, member)| member.map(|_| node))
            .collect()
    }

    pub fn named(&self, name: &str) -> Option<&Spec> {
        self.datasets.iter().find(|spec| spec.name == name)
    }

    pub fn grant(&mut self, wish: &Wish) -> Result<()> {
        match wish {
            Wish::Abandon(_) => {}
            Wish::Remove(id) => self.datasets.retain(|spec| spec.id != *id),
            Wish::Create(name, _) if self.named(name).is_some() => {}
            Wish::Create(name, shape) => {
                self.datasets.push(self.place(name, *shape)?);
                self.datasets_made += 1;
            }
        }
        Ok(())
    }

    fn place(&self, name: &str, mut shape: Shape) -> Result<Spec> {
        nvstore_net::settings::ensure_name("the dataset", name)?;
        let (page, nodes) = (u64::from(shape.page_size), self.nodes().len());
        let degree = usize::from(*shape.degree.get_or_insert(self.members.len().min(2) as u8));
        let refuse =
            |rule: &str| Err(Error::invalid(format_args!("cannot create {name:?}: {rule}")));
        if !(1..=nodes).contains(&degree) {
            return refuse(&format!("a degree of {degree} is impossible with {nodes} nodes"));
        } else if !page.is_power_of_two() || !(256..=64 << 10).contains(&page) {
            return refuse("a page is a power of two from 256 bytes to 64 KiB");
        } else if !(1..=LARGEST_DATASET.min(page << 31)).contains(&shape.size) {
            return refuse("a dataset is 1 byte to 1 TiB");
        } else if !shape.chunk_size.is_multiple_of(page)
            || !(page..=LARGEST_CHUNK).contains(&shape.chunk_size)
        {
            return refuse("a chunk is whole pages, and 64 MiB at most");
        }
        let chunks = self.datasets.iter().map(|spec| u64::from(spec.chunks())).sum::<u64>();
        if self.datasets.len() == MOST_DATASETS
            || chunks + shape.size.div_ceil(shape.chunk_size) > MOST_CHUNKS
        {
            return refuse(
                "a cluster has 256 datasets and 65,536 chunks at most; use larger chunks",
            );
        }
        let len = shape.size.next_multiple_of(page);
        let in_the_way = |start: u64| {
            let overlaps =
                |spec: &&Spec| spec.addresses().start < start + len && start < spec.addresses().end;
            self.datasets.iter().find(overlaps)
        };
        // Clusters start apart, so that one process can use several.
        let first = ADDRESSES.start + self.cluster % 4096 * 4 * ALIGNMENT;
        let ends =
            self.datasets.iter().map(|spec| spec.addresses().end.next_multiple_of(ALIGNMENT));
        let is_free = |&start: &u64| {
            ADDRESSES.contains(&start)
                && ADDRESSES.contains(&(start + len))
                && in_the_way(start).is_none()
        };
        shape.address = shape.address.or([first].into_iter().chain(ends).find(is_free));
        match shape.address {
            None => refuse("the address space is used up"),
            Some(start) if !start.is_multiple_of(page) || !(1 << 20..1 << 47).contains(&start) => {
                refuse("an address is a multiple of the page size, from 1 MiB to 128 TiB")
            }
            Some(start) => match in_the_way(start) {
                Some(other) => refuse(&format!("its addresses are taken by {:?}", other.name)),
                None => Ok(Spec { id: DatasetId(self.datasets_made), name: name.into(), shape }),
            },
        }
    }
}
