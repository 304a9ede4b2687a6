//! The crash model: which of a trace's changes are durable, and which only may be.
//!
//! - Aligned 8-byte stores are atomic. A cache line keeps some prefix of its stores, whatever other
//!   lines do, until it is flushed and fenced. Non-temporal stores are unordered until a fence.
//! - File writes survive in any subset, torn at sectors, until a sync of the file or of their
//!   range. After a failed sync they stay in doubt until they are written again.
//! - Lengths and names may survive before their own sync, each alone, and must after it.

use crate::loss::Loss;
use nvstore_emulator::sim::{FileId, Image, Step, Via};
use nvstore_emulator::{LINE, SECTOR, Site};
use std::collections::{BTreeMap, BTreeSet};

use std::rc::Rc;

/// A file, for the life of a model: across renames and restarts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inode(usize);

/// A change that survives whole or not at all.
#[derive(Clone)]
pub struct Atom {
    change: Change,
    /// Whether the next fence or sync of its kind makes it durable.
    is_armed: bool,
}

#[derive(Clone)]
enum Change {
    Bytes { unit: Unit, offset: usize, bytes: Rc<[u8]>, via: Via, site: Site },
    Length { inode: Inode, len: usize },
    Name { inode: Inode, from: Option<Rc<str>>, to: Option<Rc<str>> },
}

/// A line or sector: a file, and the offset at which it starts.
pub type Unit = (Inode, usize);

impl Atom {
    /// The line or sector that it changes, if it changes bytes.
    pub fn unit(&self) -> Option<Unit> {
        match self.change {
            Change::Bytes { unit, .. } => Some(unit),
            _ => None,
        }
    }

    pub fn is_name(&self) -> bool {
        matches!(self.change, Change::Name { .. })
    }

    /// Whether it survives only with the earlier such atoms of its unit.
    pub fn is_ordered(&self) -> bool {
        matches!(self.change, Change::Bytes { via: Via::Cache, .. })
    }
}

/// The contents of a directory. A file's bytes may run past its length.
#[derive(Clone)]
struct Disk {
    names: BTreeMap<Rc<str>, Inode>,
    files: BTreeMap<Inode, (Vec<u8>, usize)>,
}

impl Disk {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Bytes { unit: (inode, _), offset, bytes, .. } => {
                let (contents, _) = self.files.entry(*inode).or_default();
                contents.resize(contents.len().max(offset + bytes.len()), 0);
                contents[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Length { inode, len } => {
                let (contents, old) = self.files.entry(*inode).or_default();
                if len < old {
                    contents.truncate(*len);
                }
                *old = *len;
            }
            Change::Name { inode, from, to } => {
                self.names.retain(|name, held| Some(name) != from.as_ref() || held != inode);
                self.names.extend(to.clone().map(|to| (to, *inode)));
            }
        }
    }

    fn into_image(mut self) -> Image {
        let file = |(name, inode): (Rc<str>, Inode)| {
            let (mut contents, len) = self.files.remove(&inode).unwrap_or_default();
            contents.resize(len, 0);
            (name.to_string(), contents)
        };
        self.names.into_iter().map(file).collect()
    }
}

/// Whether a flush, fence or sync had anything to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Useful,
    /// This many of the lines that a flush named were clean.
    CleanLines(u64),
    /// A fence or sync made nothing durable.
    OrderedNothing,
}

#[derive(Clone)]
pub struct Persistence {
    durable: Disk,
    /// In program order.
    pub pending: Vec<Atom>,
    /// What the running process sees: names, and each of its files' inode and length.
    names: BTreeMap<Rc<str>, Inode>,
    open: Vec<Inode>,
    lens: Vec<usize>,
}

impl Persistence {
    /// A directory in which all of `image` is durable.
    pub fn new(image: Image) -> Self {
        let open: Vec<_> = (0..image.len()).map(Inode).collect();
        let lens = image.values().map(Vec::len).collect();
        let names: BTreeMap<_, _> =
            image.keys().map(|name| name[..].into()).zip(open.clone()).collect();
        let files = open.iter().zip(image.into_values());
        let files = files.map(|(&inode, bytes)| (inode, (bytes.len(), bytes)));
        let files = files.map(|(inode, (len, bytes))| (inode, (bytes, len))).collect();
        Self {
            durable: Disk { names: names.clone(), files },
            pending: Vec::new(),
            names,
            open,
            lens,
        }
    }

    /// What a power cut leaves if it keeps the pending atoms for which `kept` is true.
    pub fn image(&self, kept: &[bool]) -> Image {
        let mut disk = self.durable.clone();
        for (atom, _) in self.pending.iter().zip(kept).filter(|(_, kept)| **kept) {
            disk.apply(&atom.change);
        }
        disk.into_image()
    }

    /// Leaves flushes and non-temporal stores to a thread that will never fence them.
    pub fn disown_unfenced(&mut self) {
        for atom in &mut self.pending {
            atom.is_armed &=
                !matches!(atom.change, Change::Bytes { via: Via::Cache | Via::NonTemporal, .. });
        }
    }

    /// Goes back to before the last `count` stores, but not past a change of a length or name.
    pub fn unmake_last(&mut self, count: usize) {
        let stores = self.pending.iter().rev().take(count).take_while(|atom| atom.unit().is_some());
        self.pending.truncate(self.pending.len() - stores.count());
    }

    /// Kills the process, and returns what the next one sees.
    pub fn restart(&mut self) -> Image {
        self.disown_unfenced();
        self.open = self.names.values().copied().collect();
        self.image(&vec![true; self.pending.len()])
    }

    pub fn apply(&mut self, step: &Step) -> Effect {
        match *step {
            Step::Create { ref name, .. } => {
                self.open.push(Inode(self.lens.len()));
                self.lens.push(0);
                self.relink(Inode(self.lens.len() - 1), None, Some(name));
            }
            Step::Rename { ref from, ref to } => {
                self.relink(self.names[&from[..]], Some(from), Some(to))
            }
            Step::Remove { ref name } => self.relink(self.names[&name[..]], Some(name), None),
            Step::Resize { file, len } => self.resize(self.inode(file), len),
            Step::Write { file, offset, ref bytes, via, site } => {
                self.write(self.inode(file), offset, bytes, via, site);
            }
            Step::Flush { file, offset, len, .. } => {
                return self.flush(self.inode(file), offset, len);
            }
            Step::Fence { .. } => {
                return self.persist(|change| {
                    matches!(change, Change::Bytes { via: Via::Cache | Via::NonTemporal, .. })
                });
            }
            Step::Sync { file, .. } => {
                let inode = self.inode(file);
                return self.persist(|change| {
                    is_page_of(change, inode)
                        || matches!(*change, Change::Length { inode: own, .. } if own == inode)
                });
            }
            Step::SyncRange { file, offset, len, .. } => {
                let inode = self.inode(file);
                let sectors = (inode, offset - offset % SECTOR)..(inode, offset + len);
                return self.persist(
                    |change| matches!(change, Change::Bytes { unit, .. } if sectors.contains(unit)),
                );
            }
            Step::SyncNames { .. } => {
                return self.persist(|change| matches!(change, Change::Name { .. }));
            }
            Step::SyncFailed { file } => {
                let inode = self.inode(file);
                self.pending
                    .iter_mut()
                    .for_each(|atom| atom.is_armed &= !is_page_of(&atom.change, inode));
            }
        }
        Effect::Useful
    }

    fn inode(&self, file: FileId) -> Inode {
        self.open[file.0]
    }

    fn relink(&mut self, inode: Inode, from: Option<&String>, to: Option<&String>) {
        let [from, to] = [from, to].map(|name| name.map(|name| Rc::<str>::from(&name[..])));
        self.names.retain(|name, _| Some(name) != from.as_ref());
        self.names.extend(to.clone().map(|to| (to, inode)));
        self.pending.push(Atom { change: Change::Name { inode, from, to }, is_armed: true });
    }

    fn resize(&mut self, inode: Inode, len: usize) {
        self.lens[inode.0] = len;
        self.pending.push(Atom { change: Change::Length { inode, len }, is_armed: true });
    }

    fn write(&mut self, inode: Inode, mut offset: usize, mut rest: &[u8], via: Via, site: Site) {
        if offset + rest.len() > self.lens[inode.0] {
            self.resize(inode, offset + rest.len());
        }
        let (grain, unit_size) = if via == Via::PageCache { (SECTOR, SECTOR) } else { (8, LINE) };
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.len().min(grain - offset % grain));
            let unit = (inode, offset - offset % unit_size);
            let change = Change::Bytes { unit, offset, bytes: piece.into(), via, site };
            self.pending.push(Atom { change, is_armed: via != Via::Cache });
            (offset, rest) = (offset + piece.len(), after);
        }
    }

    fn flush(&mut self, inode: Inode, offset: usize, len: usize) -> Effect {
        let lines = (inode, offset - offset % LINE)..(inode, offset + len);
        let mut dirty = BTreeSet::new();
        for atom in self.pending.iter_mut().filter(|atom| !atom.is_armed) {
            if let Some(unit) = atom.unit().filter(|unit| lines.contains(unit)) {
                atom.is_armed = true;
                dirty.insert(unit);
            }
        }
        match (offset % LINE + len).div_ceil(LINE) - dirty.len() {
            0 => Effect::Useful,
            clean => Effect::CleanLines(clean as u64),
        }
    }

    /// Makes the armed atoms that `covers` durable. A line or sector goes out whole, so they take
    /// the earlier atoms of their units with them.
    fn persist(&mut self, covers: impl Fn(&Change) -> bool) -> Effect {
        let mut units = BTreeSet::new();
        let goes = |atom: &Atom| {
            let is_covered = atom.is_armed && covers(&atom.change);
            units.extend(atom.unit().filter(|_| is_covered));
            is_covered || atom.unit().is_some_and(|unit| units.contains(&unit))
        };
        let mut going: Vec<bool> = self.pending.iter().rev().map(goes).collect();
        let effect = if going.contains(&true) { Effect::Useful } else { Effect::OrderedNothing };
        for atom in self.pending.extract_if(.., |_| going.pop() == Some(true)) {
            self.durable.apply(&atom.change);
        }
        if !self.pending.iter().any(Atom::is_name) {
            self.durable.files.retain(|inode, _| self.names.values().any(|named| named == inode));
        }
        effect
    }

    /// The changes that `kept` loses, with neighbouring bytes from one place joined.
    pub fn losses(&self, kept: &[bool]) -> Vec<Loss> {
        let name_of = |inode| {
            let named =
                self.names.iter().chain(&self.durable.names).find(|(_, held)| **held == inode);
            named.map_or("a removed file".to_owned(), |(name, _)| name.to_string())
        };
        let mut losses = Vec::new();
        for (atom, _) in self.pending.iter().zip(kept).filter(|(_, kept)| !**kept) {
            let loss = match &atom.change {
                Change::Bytes { unit, offset, bytes, site, .. } => Loss::Bytes {
                    file: name_of(unit.0),
                    range: *offset..offset + bytes.len(),
                    site,
                },
                Change::Length { inode, len } => Loss::Length { file: name_of(*inode), len: *len },
                Change::Name { from, to, .. } => {
                    let [from, to] = [from, to].map(|name| name.as_deref().map(str::to_owned));
                    Loss::Name { from, to }
                }
            };
            if !losses.iter_mut().rev().take(8).any(|earlier: &mut Loss| earlier.absorb(&loss)) {
                losses.push(loss);
            }
        }
        losses
    }
}

fn is_page_of(change: &Change, inode: Inode) -> bool {
    matches!(*change, Change::Bytes { unit, via: Via::PageCache, .. } if unit.0 == inode)
}
