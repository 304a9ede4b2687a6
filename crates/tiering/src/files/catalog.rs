//! The one file that says which volumes there are, and where. It is replaced whole.

use super::Shelf;
use crate::{Error, Result};
use nvstore_emulator::Storage;
use nvstore_engine_core::checksum;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const NAME: &str = "tiers.catalog";
const DRAFT: &str = "tiers.draft";
const MAGIC: &[u8; 8] = b"NVTIERS\x01";

pub const DATA: &str = "volume";
pub const BITMAP: &str = "moved";

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    pub tier: String,
    pub moving_to: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    /// In the name of every file, so that no other set's is ever taken for a leftover.
    set: u64,
    next_id: u64,
    entries: BTreeMap<String, Entry>,
}

pub struct Catalog {
    home: Storage,
    contents: Contents,
    /// Whether the file may differ from `contents`.
    is_in_doubt: bool,
}

impl Catalog {
    /// Finds it on whichever tier has it, or makes it on the first.
    pub fn open(tiers: &[Shelf]) -> Result<Self> {
        let (mut homes, mut has_volumes) = (Vec::new(), false);
        for tier in tiers {
            let names = tier.storage.list()?;
            homes.extend(names.iter().any(|name| name == NAME).then_some(tier));
            has_volumes |= names.iter().any(|name| set_of(name).is_some());
        }
        match homes[..] {
            [] if has_volumes => Err(Error::Invalid(format!(
                "there are volumes, but no tier given has their {NAME}"
            ))),
            [] => {
                let home = tiers[0].storage.clone();
                let contents =
                    Contents { set: home.entropy(), next_id: 0, entries: BTreeMap::new() };
                let mut catalog = Self { home, contents, is_in_doubt: false };
                catalog.change(|_| ()).map(|()| catalog)
            }
            [home] => {
                // A process may have died before it made this durable, and files are about to go by it.
                home.storage.sync_names()?;
                Ok(Self {
                    home: home.storage.clone(),
                    contents: read(&home.storage)?,
                    is_in_doubt: false,
                })
            }
            [one, other, ..] => Err(Error::Invalid(format!(
                "the tiers {:?} and {:?} belong to different sets of volumes",
                one.name, other.name
            ))),
        }
    }

    pub fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.contents.entries
    }

    pub fn ensure_certain(&self) -> Result<()> {
        if self.is_in_doubt { Err(Error::Poisoned) } else { Ok(()) }
    }

    /// Durable with the next change.
    pub fn new_id(&mut self) -> u64 {
        self.contents.next_id += 1;
        self.contents.next_id
    }

    pub fn file_name(&self, id: u64, kind: &str) -> String {
        format!("{:016x}-{id}.{kind}", self.contents.set)
    }

    /// Makes a change, atomically and durably.
    pub fn change<T>(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Entry>) -> T) -> Result<T> {
        self.ensure_certain()?;
        let mut next = self.contents.clone();
        let answer = edit(&mut next.entries);
        let body = postcard::to_allocvec(&next).expect("the contents are plain data");
        let mut draft = self.home.create_file(DRAFT)?;
        draft.write(0, &[&MAGIC[..], &checksum(&body, 0).to_le_bytes(), &body].concat())?;
        draft.sync()?;
        self.is_in_doubt = true;
        self.home
            .rename(DRAFT, NAME)
            .and_then(|()| self.home.sync_names())
            .map_err(Error::in_doubt)?;
        (self.contents, self.is_in_doubt) = (next, false);
        Ok(answer)
    }

    /// Removes the files of this set that no entry refers to.
    pub fn sweep(&self, tiers: &[Shelf]) -> Result<()> {
        let mut used = BTreeSet::new();
        for Entry { id, tier, moving_to } in self.entries().values() {
            used.insert((tier, self.file_name(*id, DATA)));
            if let Some(to) = moving_to {
                used.extend([(to, self.file_name(*id, DATA)), (tier, self.file_name(*id, BITMAP))]);
            }
        }
        for tier in tiers {
            for name in tier.storage.list()? {
                if set_of(&name) == Some(self.contents.set)
                    && !used.contains(&(&tier.name, name.clone()))
                {
                    tier.storage.remove(&name)?;
                }
            }
        }
        Ok(())
    }
}

fn set_of(file_name: &str) -> Option<u64> {
    let (stem, _) = file_name.rsplit_once('.').filter(|(_, kind)| [DATA, BITMAP].contains(kind))?;
    let (set, id) = stem.split_once('-').filter(|(set, _)| set.len() == 16)?;
    id.parse::<u64>().and(u64::from_str_radix(set, 16)).ok()
}

fn read(home: &Storage) -> Result<Contents> {
    let file = home.open_file(NAME)?;
    let mut bytes = vec![0; file.len() as usize];
    file.read(0, &mut bytes)?;
    let rest = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let body = rest.filter(|(sum, body)| u64::from_le_bytes(**sum) == checksum(body, 0));
    body.and_then(|(_, body)| postcard::from_bytes(body).ok()).ok_or_else(|| {
        Error::corrupt(format_args!("{NAME} fails its checksum, or is of a later version"))
    })
}
