//! Says which volumes there are, and where.
//!
//! It is two copies on one tier, overwritten in turn, so that a move needs no new space there. Every
//! tier has a mark, by which a catalog of another set, or an old copy of this one, is known.

use super::Shelf;
use super::sealed::Sealed;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const COPIES: [&str; 2] = ["tiers.catalog", "tiers.spare"];
const MARK: &str = "tiers.mark";

/// The file by which a store that is not on tiers is known.
const PLAIN_STORE: &str = "nvstore";

pub const DATA: &str = "volume";
pub const BITMAP: &str = "moved";

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    pub tier: String,
    pub moving_to: Option<String>,
    /// Whether the source may lack a write.
    pub has_redirected: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mark {
    set: u64,
    /// Counts the catalog's changes.
    generation: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    mark: Mark,
    last_id: u64,
    entries: BTreeMap<String, Entry>,
}

pub struct Catalog {
    copies: [Sealed; 2],
    marks: Vec<Sealed>,
    longest_tier: usize,
    contents: Contents,
    /// Whether the files may differ from `contents`.
    is_in_doubt: bool,
}

impl Catalog {
    /// Finds it on whichever tier has it, or makes it on the first.
    pub fn open(tiers: &[Shelf]) -> Result<Self> {
        let mut found = Vec::new();
        for tier in tiers {
            let copies =
                [Sealed::read(&tier.storage, COPIES[0])?, Sealed::read(&tier.storage, COPIES[1])?];
            let sound = copies.into_iter().enumerate().find_map(|(index, it)| Some((index, it?)));
            found.extend(sound.map(|(index, contents): (usize, Contents)| (tier, index, contents)));
        }
        let mark = found.first().map(|(.., contents)| contents.mark);
        tiers.iter().try_for_each(|tier| ensure_belongs(tier, mark))?;
        if let [(one, ..), (other, ..), ..] = found[..] {
            return Err(Error::Invalid(format!(
                "the tiers {:?} and {:?} both have a catalog",
                one.name, other.name
            )));
        }
        let (home, sound, contents) = found.pop().unwrap_or_else(|| {
            let mark = Mark { set: tiers[0].storage.entropy(), generation: 0 };
            (&tiers[0], 0, Contents { mark, last_id: 0, entries: BTreeMap::new() })
        });
        let mut copies =
            [Sealed::open(&home.storage, COPIES[0])?, Sealed::open(&home.storage, COPIES[1])?];
        // A process may have died before this copy was durable, or before the other was the same.
        copies[sound].sync()?;
        copies[1 - sound].write(&contents)?;
        let marks =
            tiers.iter().map(|tier| Sealed::open(&tier.storage, MARK)).collect::<Result<_>>()?;
        let longest_tier = tiers.iter().map(|tier| tier.name.len()).max().unwrap_or(0);
        let mut catalog = Self { copies, marks, longest_tier, contents, is_in_doubt: false };
        catalog.change(|_| ()).map(|()| catalog)
    }

    pub fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.contents.entries
    }

    pub fn ensure_certain(&self) -> Result<()> {
        if self.is_in_doubt { Err(Error::Poisoned) } else { Ok(()) }
    }

    /// Durable with the next change.
    pub fn new_id(&mut self) -> u64 {
        self.contents.last_id += 1;
        self.contents.last_id
    }

    pub fn file_name(&self, id: u64, kind: &str) -> String {
        format!("{:016x}-{id}.{kind}", self.contents.mark.set)
    }

    /// Makes a change, atomically and durably.
    pub fn change<T>(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Entry>) -> T) -> Result<T> {
        self.ensure_certain()?;
        let mut next = self.contents.clone();
        let answer = edit(&mut next.entries);
        next.mark.generation += 1;
        // Enough for every volume to be moving between the tiers with the longest names.
        let most = next.entries.keys().map(|name| name.len() + 2 * self.longest_tier + 48).sum();
        self.copies.iter_mut().try_for_each(|copy| copy.reserve(most))?;
        self.is_in_doubt = true;
        self.copies.iter_mut().try_for_each(|copy| copy.write(&next)).map_err(Error::in_doubt)?;
        // A tier that fails must not keep its volumes from leaving it.
        self.marks.iter_mut().for_each(|mark| _ = mark.write(&next.mark));
        (self.contents, self.is_in_doubt) = (next, false);
        Ok(answer)
    }

    /// Removes the files of this set that no entry refers to.
    pub fn sweep(&self, tiers: &[Shelf]) -> Result<()> {
        let mut used = BTreeSet::new();
        for Entry { id, tier, moving_to, .. } in self.entries().values() {
            used.insert((tier, self.file_name(*id, DATA)));
            used.extend(
                moving_to
                    .iter()
                    .flat_map(|to| [DATA, BITMAP].map(|kind| (to, self.file_name(*id, kind)))),
            );
        }
        for tier in tiers {
            for name in tier.storage.list()? {
                if set_of(&name) == Some(self.contents.mark.set)
                    && !used.contains(&(&tier.name, name.clone()))
                {
                    tier.storage.remove(&name)?;
                }
            }
        }
        Ok(())
    }
}

fn ensure_belongs(tier: &Shelf, catalog: Option<Mark>) -> Result<()> {
    let (names, own) = (tier.storage.list()?, Sealed::read::<Mark>(&tier.storage, MARK)?);
    let mut sets = names.iter().filter_map(|name| set_of(name)).chain(own.map(|own| own.set));
    let fault = match catalog {
        _ if names.iter().any(|name| name == PLAIN_STORE) => "holds a store that is not on tiers",
        None if sets.next().is_some() => {
            "has been used, but no tier given has a sound tiers.catalog"
        }
        Some(catalog) if sets.any(|set| set != catalog.set) => "belongs to another set of volumes",
        Some(catalog) if own.is_some_and(|own| own.generation > catalog.generation) => {
            "is newer than the catalog, whose tier must be an old copy"
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("the tier {:?} {fault}", tier.name)))
}

fn set_of(file_name: &str) -> Option<u64> {
    let (stem, _) = file_name.rsplit_once('.').filter(|(_, kind)| [DATA, BITMAP].contains(kind))?;
    let (set, id) = stem.split_once('-').filter(|(set, _)| set.len() == 16)?;
    id.parse::<u64>().and(u64::from_str_radix(set, 16)).ok()
}
