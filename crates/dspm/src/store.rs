//! A node's persistent memory: its pages, the redo records that it keeps, and its view.
//!
//! They are records of an ordinary `nvm-inp` store, so each change here is atomic and takes one fence.

use crate::page::{Edit, Page, PageId, PageState, Record, Serial, Version};
use crate::view::{DatasetId, Epoch, NodeId, Spec, View};
use crate::{Error, Result};
use nvstore::{Db, WriteTx};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

const FORMAT: u32 = 1;
const META: &[u8] = b"m";
const PAGE: u8 = b'p';
const RECORD: u8 = b'r';

/// About as many as cost what fetching the page again would.
const UNUSED_EDITS: u32 = 4;

/// A page's value starts with its version.
const VERSION: usize = size_of::<u64>();

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Meta {
    format: u32,
    name: String,
    node: NodeId,
    /// Random for each store that was ever made.
    pub incarnation: u64,
    /// No message of an earlier epoch changes anything here.
    pub promised: Epoch,
    /// The last that it knows to have been completed.
    pub view: Option<View>,
    /// The datasets that it may have pages of. A recovery brings those before its view is saved.
    pub known: Vec<Spec>,
}

#[derive(Debug, Clone, Copy)]
pub struct Held {
    pub version: Version,
    pub state: PageState,
    /// When it last came or was mapped, by a count of such events.
    pub used: u64,
    /// The edits that it has had since then.
    edits: u32,
}

/// What one atomic step does.
#[derive(Default)]
pub struct Changes<'a> {
    /// Each is left out unless the page is at its base.
    pub edits: &'a [&'a Edit],
    /// Each is left out unless it is newer.
    pub pages: &'a [Page],
    pub keep: Option<(Serial, &'a Record)>,
    /// Drops the earlier records of the same epoch and origin.
    pub finished_below: Option<Serial>,
}

pub struct Store {
    db: Db,
    pub meta: Meta,
    /// At version zero, a page that is only known to be current.
    pub held: BTreeMap<PageId, Held>,
    pub records: BTreeSet<Serial>,
    /// Pages that are mapped, and have changed or gone since.
    pub outdated: BTreeSet<PageId>,
    /// Pages that are sent edit after edit, and are not being read.
    pub unwanted: BTreeSet<PageId>,
    uses: u64,
}

impl Store {
    pub fn open(db: Db, name: &str, node: NodeId, entropy: u64) -> Result<Self> {
        let meta = match db.get(META)? {
            Some(text) => serde_json::from_slice::<Meta>(&text).map_err(|_| foreign())?,
            None if db.iter().next().is_some() || !db.table_names()?.is_empty() => {
                return Err(foreign());
            }
            None => Meta {
                format: FORMAT,
                name: name.into(),
                node,
                incarnation: entropy,
                promised: Epoch(0),
                view: None,
                known: Vec::new(),
            },
        };
        if meta.format != FORMAT {
            return Err(
                nvstore::Error::Unsupported(format!("a node in format {}", meta.format)).into()
            );
        } else if (&*meta.name, meta.node) != (name, node) {
            let (name, place) = (&meta.name, meta.node.0 + 1);
            return Err(Error::invalid(format_args!(
                "the directory is that of {name}, as node {place} of the list"
            )));
        }
        let (mut held, mut records) = (BTreeMap::new(), BTreeSet::new());
        db.scan([PAGE], usize::MAX, |key, value| match (key.split_first(), value.first_chunk()) {
            (Some((&PAGE, key)), Some(&version)) => {
                let version = Version(u64::from_le_bytes(version));
                held.extend(decode(key).ok().map(|page: PageId| {
                    (page, Held { version, state: PageState::Redundant, used: 0, edits: 0 })
                }));
            }
            _ => records.extend(decode::<Serial>(&key[1..])),
        })?;
        let mut store = Self {
            db,
            meta,
            held,
            records,
            outdated: BTreeSet::new(),
            unwanted: BTreeSet::new(),
            uses: 0,
        };
        store.save(|_| {}).map(|()| store)
    }

    pub fn save(&mut self, change: impl FnOnce(&mut Meta)) -> Result<()> {
        let mut meta = self.meta.clone();
        change(&mut meta);
        self.db.put(META, serde_json::to_vec(&meta).expect("it is plain data"))?;
        self.meta = meta;
        Ok(())
    }

    pub fn version(&self, page: PageId) -> Version {
        self.held.get(&page).map_or(Version(0), |held| held.version)
    }

    /// The pages in a range that are stored here.
    pub fn stored(
        &self,
        dataset: DatasetId,
        numbers: Range<u32>,
    ) -> impl Iterator<Item = (u32, Version)> {
        let held = self
            .held
            .range(dataset.page(numbers.start)..dataset.page(numbers.end.max(numbers.start)));
        held.map(|(page, held)| (page.number, held.version)).filter(|(_, version)| version.0 > 0)
    }

    pub fn page(&self, page: PageId) -> Result<Page> {
        let (version, mut bytes) = (self.version(page), Vec::new());
        if version.0 > 0 {
            self.db.get_into(key(PAGE, &page), &mut bytes)?;
            bytes.drain(..VERSION.min(bytes.len()));
        }
        Ok(Page { number: page.number, version, bytes: bytes.into() })
    }

    pub fn record(&self, serial: Serial) -> Result<Record> {
        decode(&self.db.get(key(RECORD, &serial))?.unwrap_or_default())
    }

    pub fn keep(&mut self, serial: Serial, record: &Record) -> Result<()> {
        self.db.put(key(RECORD, &serial), encode(Vec::new(), record))?;
        self.records.insert(serial);
        Ok(())
    }

    pub fn edits_in_records(&self) -> Result<BTreeMap<(PageId, Version), Edit>> {
        let mut all = BTreeMap::new();
        for &serial in &self.records {
            let Record { dataset, edits } = self.record(serial)?;
            all.extend(
                edits.into_iter().map(|edit| ((dataset.page(edit.number), edit.base), edit)),
            );
        }
        Ok(all)
    }

    pub fn mark(&mut self, page: PageId, state: PageState) {
        self.uses += 1;
        if let Some(held) = self.held.get_mut(&page) {
            (held.state, held.used, held.edits) = (state, self.uses, 0);
        }
    }

    /// Returns the pages that lack the base of their edit.
    pub fn change(&mut self, spec: &Spec, changes: Changes) -> Result<Vec<u32>> {
        let is_sound =
            |page: &Page| page.bytes.len() == if page.version.0 > 0 { spec.page_size() } else { 0 };
        if !changes.pages.iter().all(is_sound)
            || !changes.edits.iter().all(|edit| edit.fits(spec.page_size()))
        {
            return Err(Error::invalid("a page or an edit has the wrong size"));
        }
        let version = |number| self.version(spec.id.page(number));
        let edits =
            Vec::from_iter(changes.edits.iter().filter(|edit| version(edit.number) == edit.base));
        let lacking = changes
            .edits
            .iter()
            .filter(|edit| version(edit.number) < edit.base)
            .map(|edit| edit.number)
            .collect();
        let is_news = |page: &&Page| {
            self.held.get(&spec.id.page(page.number)).is_none_or(|held| held.version < page.version)
        };
        let pages = Vec::from_iter(changes.pages.iter().filter(is_news));
        let finished =
            changes.finished_below.map(|end| self.records.range(Serial { number: 0, ..end }..end));
        let finished = Vec::from_iter(finished.into_iter().flatten().copied());
        self.db.write(|tx| {
            edits.iter().try_for_each(|edit| apply(tx, spec, edit))?;
            for page in pages.iter().filter(|page| page.version.0 > 0) {
                tx.put(
                    key(PAGE, &spec.id.page(page.number)),
                    [&page.version.0.to_le_bytes()[..], &page.bytes].concat(),
                )?;
            }
            finished.iter().try_for_each(|serial| tx.delete(key(RECORD, serial)).map(drop))?;
            changes.keep.iter().try_for_each(|(serial, record)| {
                tx.put(key(RECORD, serial), encode(Vec::new(), record))
            })
        })?;

        finished.iter().for_each(|serial| _ = self.records.remove(serial));
        self.records.extend(changes.keep.map(|(serial, _)| serial));
        let edited = edits.iter().map(|edit| (edit.number, edit.base.next()));
        for (number, version) in edited.chain(pages.iter().map(|page| (page.number, page.version)))
        {
            self.uses += 1;
            let fresh = Held { version, state: PageState::Redundant, used: self.uses, edits: 0 };
            let held = self.held.entry(spec.id.page(number)).or_insert(fresh);
            (held.version, held.edits) = (version, held.edits.saturating_add(1));
            if held.edits >= UNUSED_EDITS && held.edits.is_power_of_two() {
                self.unwanted.insert(spec.id.page(number));
            }
            self.outdated
                .extend((held.state != PageState::Redundant).then_some(spec.id.page(number)));
        }
        Ok(lacking)
    }

    pub fn drop_pages(&mut self, pages: &[PageId]) -> Result<()> {
        self.db
            .write(|tx| pages.iter().try_for_each(|page| tx.delete(key(PAGE, page)).map(drop)))?;
        for &page in pages {
            let was_mapped =
                self.held.remove(&page).is_some_and(|held| held.state != PageState::Redundant);
            self.outdated.extend(was_mapped.then_some(page));
        }
        Ok(())
    }

    /// Up to `limit` of the pages of these datasets.
    pub fn pages_of(&self, datasets: RangeInclusive<u32>, limit: usize) -> Vec<PageId> {
        let (first, last) =
            (DatasetId(*datasets.start()).page(0), DatasetId(*datasets.end()).page(u32::MAX));
        self.held.range(first..=last).map(|(&page, _)| page).take(limit).collect()
    }

    pub fn drop_records(&mut self) -> Result<()> {
        self.db.write(|tx| {
            self.records.iter().try_for_each(|serial| tx.delete(key(RECORD, serial)).map(drop))
        })?;
        self.records.clear();
        Ok(())
    }
}

fn apply(tx: &mut WriteTx, spec: &Spec, edit: &Edit) -> nvstore::Result<()> {
    let (key, version) = (key(PAGE, &spec.id.page(edit.number)), edit.base.next().0.to_le_bytes());
    if edit.base.0 == 0 {
        let mut value = version.to_vec();
        value.resize(VERSION + spec.page_size(), 0);
        edit.apply(&mut value[VERSION..]);
        return tx.put(key, value);
    }
    tx.patch(&key, 0, version)?;
    edit.runs
        .iter()
        .try_for_each(|(start, bytes)| tx.patch(&key, VERSION + *start as usize, bytes).map(drop))
}

fn key(kind: u8, name: &impl Serialize) -> Vec<u8> {
    encode(vec![kind], name)
}

fn encode(start: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, start).expect("it is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| nvstore::Error::corrupt(format_args!("a redo record: {cause}")).into())
}

fn foreign() -> Error {
    Error::invalid("the directory holds a store that is not a node's")
}
