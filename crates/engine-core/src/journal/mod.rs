//! A write-ahead log and a manifest: the durable half of an engine that works in volatile memory.
//!
//! The store's state is a set of immutable [`DataFile`]s plus the writes logged since. An engine
//! [`record`](Journal::record)s each write and passes on `commit`, `rollback` and `sync`. To
//! shorten the log, it [`rotate`](Journal::rotate)s to a new segment, writes what came before
//! into data files at its own pace, and [`publish`](Journal::publish)es them in place of the
//! older segments. [`Recovery`] hands all of it back. The format is in `docs/format/journal.md`.
//!
//! ```
//! use nvstore_emulator::{Access, Storage};
//! use nvstore_engine_core::Config;
//! use nvstore_engine_core::journal::{Op, Recovery};
//!
//! let dir = tempfile::tempdir()?;
//! let storage = Storage::open(dir.path(), Access::ReadWrite)?;
//! let begin = || Recovery::begin(&storage, &Config::default(), *b"example\0");
//!
//! let mut journal = begin()?.replay(|_| unreachable!("the store is new"))?;
//! journal.record(Op::Put { key: b"k", value: b"v" })?;
//! journal.commit()?;
//! journal.sync()?;
//! drop(journal);
//!
//! let mut replayed = 0;
//! begin()?.replay(|_| Ok(replayed += 1))?;
//! assert_eq!(replayed, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod catalog;
mod identity;
mod manifest;
mod recovery;
mod sealed;
mod segment;

pub use batch::Op;
pub use identity::{FileId, Magic, PREAMBLE, Stamp};
pub use recovery::Recovery;
pub use sealed::{Listed, SealedFile};

use crate::{Config, Error, Footprint, Result};
use batch::Batch;
use catalog::Catalog;
use manifest::{Listing, Manifest};
use nvstore_emulator::{File, Medium};
use sealed::Shelf;
use segment::Segment;
use std::sync::Arc;

/// The least step in which the log grows: one block of a filesystem.
const MIN_STEP: u64 = 4096;

/// A step is this share of the store, from a quarter of the longest step to all of it.
const STEPS_PER_STORE: u64 = 64;

/// The step of a large store in memory: a huge page, which is made ahead of need.
const HUGE_STEP: u64 = 2 << 20;

/// A file whose contents are the engine's own, such as a checkpoint or an SSTable.
pub struct DataFile {
    /// Its number.
    pub id: FileId,
    /// What its checksums are made with.
    pub stamp: Stamp,
    /// The file.
    pub file: File,
    shelf: Arc<Shelf>,
}

/// An open log and manifest. Dropping it writes nothing.
pub struct Journal {
    catalog: Catalog,
    /// The segment being appended to. Only an empty read-only store has none.
    active: Option<Segment>,
    batch: Batch,
    step: u64,
    longest_step: u64,
    max_size: u64,
    /// Bytes in data files and in segments before the active one.
    settled_size: u64,
    /// What the engine wants held for its maintenance.
    engine_spare: u64,
    /// The longest record for which that may be spent.
    spare_ration: u64,
    short_of_space: bool,
    growths: u64,
}

impl Journal {
    fn new(catalog: Catalog, active: Option<Segment>, config: &Config) -> Self {
        let mut journal = Self {
            settled_size: settled_size(&catalog.manifest),
            catalog,
            active,
            batch: Batch::new(),
            step: MIN_STEP,
            longest_step: (config.log_size as u64).min(config.max_size / 16),
            max_size: config.max_size,
            engine_spare: 0,
            spare_ration: u64::MAX,
            short_of_space: false,
            growths: 0,
        };
        journal.fit_step();
        journal
    }

    /// Keeps the space that the log holds ahead, and for its next segment, in proportion.
    fn fit_step(&mut self) {
        let size = self.settled_size.saturating_add(self.segment_bytes());
        let step = (size / STEPS_PER_STORE).clamp(self.longest_step / 4, self.longest_step);
        let is_large = size / STEPS_PER_STORE >= HUGE_STEP / 2;
        let in_memory = self.catalog.storage.medium() != Medium::Disk;
        self.step =
            if is_large && in_memory { HUGE_STEP } else { step.max(1).next_multiple_of(MIN_STEP) };
    }

    /// Fails if the storage is read-only, or a write or sync has failed.
    #[inline]
    pub fn ensure_writable(&self) -> Result<()> {
        self.catalog.ensure_writable()
    }

    /// Adds a write to the open transaction, in memory.
    #[inline]
    pub fn record(&mut self, op: Op) -> Result<()> {
        self.ensure_writable()?;
        self.batch.push(op)
    }

    /// Like [`Journal::record`] of a put, for one that may use the space held back for deletes.
    pub fn record_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.ensure_writable()?;
        self.batch.push_note(Op::Put { key, value })
    }

    /// Prepares and ends the open transaction. After an error it is still open.
    #[inline]
    pub fn commit(&mut self) -> Result<()> {
        self.prepare().map(|()| self.batch.commit())
    }

    /// Reserves the open transaction's place in the log, so that `commit` and `sync` need no more
    /// space.
    ///
    /// This is where [`Config::max_size`] and a full disk give [`Error::Full`]. A transaction that
    /// only deletes may pass `max_size`, and may use the half step that the log keeps ahead.
    #[inline]
    pub fn prepare(&mut self) -> Result<()> {
        if !self.batch.has_open() {
            return Ok(());
        }
        let record_len = self.batch.record_len();
        let needed = self.active()?.len_to_hold(record_len);
        let reserved = self.reserve(needed + self.step / 2);
        self.short_of_space = matches!(reserved, Err(Error::Full));
        if !self.short_of_space || self.batch.open_adds_data() {
            reserved?;
        } else if needed > self.active()?.len() {
            let active = self.active.as_mut().ok_or(Error::ReadOnly)?;
            let mut grow = || active.grow(needed.next_multiple_of(MIN_STEP));
            match record_len as u64 <= self.spare_ration {
                true => self.catalog.spending_spare(|_| grow())?,
                false => grow()?,
            }
        }
        Ok(())
    }

    /// Makes the active segment at least `len` bytes long, and the spare space whole.
    fn reserve(&mut self, len: u64) -> Result<()> {
        let now = self.active()?.len();
        let len = match len > now {
            true if self.step == HUGE_STEP => len.next_multiple_of(HUGE_STEP),
            true => len.max(now + self.step).next_multiple_of(MIN_STEP),
            false => now,
        };
        let spare = self.wanted_spare();
        if self.settled_size.saturating_add(len + spare) > self.max_size {
            return Err(Error::Full);
        }
        if !(spare..=spare + spare / 4).contains(&self.catalog.spare_len()) {
            self.catalog.resize_spare(spare)?;
        }
        if len > now {
            self.active()?.grow(len)?;
            self.growths += 1;
            self.fit_step();
            let next = len + HUGE_STEP;
            if self.step == HUGE_STEP && self.settled_size + next + spare <= self.max_size {
                self.active()?.expect_len(next);
            }
        }
        Ok(())
    }

    fn wanted_spare(&self) -> u64 {
        self.engine_spare + self.step + 2 * MIN_STEP
    }

    /// Gives back the spare space that is not wanted, or retakes most of what there is room for.
    /// Otherwise another program could fill that before the next commit.
    pub fn fit_spare(&mut self) -> Result<()> {
        const ATTEMPTS: u64 = 8;
        let Some(active) = self.active.as_ref().filter(|_| self.ensure_writable().is_ok()) else {
            return Ok(());
        };
        let (held, wanted) = (self.catalog.spare_len(), self.wanted_spare());
        if held >= wanted {
            return self.catalog.resize_spare(wanted);
        }
        let allowed = self.max_size.saturating_sub(self.settled_size.saturating_add(active.len()));
        let lack = wanted.min(allowed).saturating_sub(held);
        let lens = (0..ATTEMPTS).map(|attempt| held + lack - lack / ATTEMPTS * attempt);
        let mut outcomes = lens.map(|len| self.catalog.resize_spare(len));
        outcomes.find(|outcome| !matches!(outcome, Err(Error::Full))).unwrap_or(Ok(()))
    }

    /// Forgets the open transaction. Those committed before it stay.
    pub fn rollback(&mut self) {
        self.batch.rollback();
    }

    /// Makes the committed transactions durable, as one record, with one write and one sync. It
    /// never gives [`Error::Full`], and after any error the journal refuses writes.
    #[inline]
    pub fn sync(&mut self) -> Result<()> {
        if self.batch.has_open() {
            return Err(Error::Invalid("cannot sync while a transaction is open".into()));
        }
        if !self.batch.has_committed() {
            return Ok(());
        }
        self.ensure_writable()?;
        let active = self.active.as_mut().ok_or(Error::ReadOnly)?;
        self.batch.drain(|record| active.append(record)).map_err(|error| self.poison(error))
    }

    /// Refuses all further writes, because `error` has left the log and the engine's memory
    /// possibly at odds. Returns the error to report.
    #[cold]
    pub fn poison(&mut self, error: Error) -> Error {
        self.catalog.poison();
        error.in_doubt()
    }

    /// Whether there is no open transaction and nothing to sync.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.batch.has_open() && !self.batch.has_committed()
    }

    /// Syncs, then starts a new segment and returns its number, for [`Journal::publish`]. After
    /// [`Error::Full`] the old segment carries on.
    pub fn rotate(&mut self) -> Result<FileId> {
        self.sync()?;
        self.ensure_writable()?;
        let mut next = self.sealed_manifest();
        let (id, len) = (self.catalog.allot(FileId::segment_name), self.step);
        let stamp = next.stamp(id);
        let create = |storage: &_| Segment::create(storage, id, stamp, len);
        let created = self.catalog.spending_spare(create).and_then(|segment| {
            next.segments.push(segment.seal());
            self.replace_manifest(next).map(|()| segment)
        });
        self.active = Some(created.inspect_err(|_| self.catalog.remove(id.segment_name()))?);
        Ok(id)
    }

    /// The segment of the last rotation, if those before it are still in the log.
    pub fn unpublished_rotation(&self) -> Option<FileId> {
        let [_, .., last] = self.catalog.manifest.segments[..] else { return None };
        Some(FileId(last.id.get()))
    }

    /// Makes an empty data file. It is an orphan, removed at the next open, until published.
    pub fn create_file(&mut self) -> Result<DataFile> {
        self.ensure_writable()?;
        let id = self.catalog.allot(FileId::data_name);
        let file = self.catalog.spending_spare(|storage| storage.create_file(&id.data_name()))?;
        Ok(DataFile {
            id,
            stamp: self.catalog.manifest.stamp(id),
            file,
            shelf: self.catalog.shelf.clone(),
        })
    }

    /// Removes a data file that was never published.
    pub fn discard(&mut self, id: FileId) {
        self.catalog.remove(id.data_name());
    }

    /// Atomically and durably makes `files`, which the caller has synced, the store's data files
    /// and `payload` their description. With `log_from`, the segments before that one leave the
    /// log. Files and segments that have left are removed. After [`Error::Full`] nothing changed.
    pub fn publish(
        &mut self,
        files: impl IntoIterator<Item = impl Into<Listed>>,
        payload: &[u8],
        log_from: Option<FileId>,
    ) -> Result<()> {
        let listing = |Listed(id, len)| Listing { id: id.0.into(), len: len.into() };
        let mut next = self.sealed_manifest();
        next.files = files.into_iter().map(Into::into).map(listing).collect();
        next.payload = payload.to_vec();
        if let Some(first) = log_from {
            let kept = next.segments.iter().position(|seal| seal.id == first.0);
            next.segments.drain(..kept.expect("`log_from` is a live segment"));
        }
        self.replace_manifest(next)
    }

    /// Syncs and seals the log, so that later damage to its end cannot pass for a torn write.
    pub fn close(&mut self) -> Result<()> {
        self.sync()?;
        let next = self.sealed_manifest();
        if self.catalog.is_read_only() || next == self.catalog.manifest {
            return Ok(());
        }
        self.replace_manifest(next)
    }

    /// Sets how much disk space is held for the engine's maintenance, beyond what a rotation and
    /// a manifest need. It counts towards `max_size`, and only deletes commit without it.
    pub fn want_spare(&mut self, bytes: u64) {
        self.engine_spare = bytes.min(u64::MAX / 4);
    }

    /// Keeps the spare space from deletes that would make one record longer than this.
    pub fn ration_spare(&mut self, bytes: u64) {
        self.spare_ration = bytes;
    }

    /// Runs `work`, such as a write to a data file. If the disk is full, gives up the spare space
    /// and runs it once more.
    pub fn spending_spare<T>(&mut self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        self.catalog.spending_spare(|_| work())
    }

    /// Whether the last commit was refused for lack of space, or passed only as a delete. The
    /// engine should then free what it can without waiting for its usual thresholds.
    #[inline]
    pub fn is_short_of_space(&self) -> bool {
        self.short_of_space
    }

    /// Bytes of records since the last rotation.
    #[inline]
    pub fn segment_bytes(&self) -> u64 {
        self.active.as_ref().map_or(0, Segment::used)
    }

    /// Bytes of records that recovery would replay.
    pub fn log_bytes(&self) -> u64 {
        let earlier = self.catalog.manifest.segments.iter().rev().skip(1);
        earlier.map(|seal| seal.end.get() - PREAMBLE as u64).sum::<u64>() + self.segment_bytes()
    }

    /// How often the log has grown by a step or more since it was opened.
    pub fn growths(&self) -> u64 {
        self.growths
    }

    /// The space that the log and the spare take. Data files are the engine's to count.
    pub fn footprint(&self) -> Footprint {
        let earlier = self.catalog.manifest.segments.iter().rev().skip(1);
        let active = self.active.as_ref().map_or(0, Segment::len);
        let log = earlier.map(|seal| seal.len.get()).sum::<u64>() + active;
        Footprint { log, other: self.catalog.spare_len(), ..Footprint::default() }
    }

    /// Verifies the manifest and every log record, and that no file is missing or leaked.
    pub fn check(&self) -> Result<()> {
        self.catalog.check()?;
        let manifest = self.sealed_manifest();
        manifest.segments.iter().try_for_each(|&seal| {
            let stamp = manifest.stamp(FileId(seal.id.get()));
            Segment::replay(&self.catalog.storage, seal, stamp, &mut |_| Ok(())).map(drop)
        })
    }

    #[inline]
    fn active(&mut self) -> Result<&mut Segment> {
        self.active.as_mut().ok_or(Error::ReadOnly)
    }

    /// The manifest, with a seal over everything that has been synced.
    fn sealed_manifest(&self) -> Manifest {
        let mut manifest = self.catalog.manifest.clone();
        if let (Some(last), Some(active)) = (manifest.segments.last_mut(), &self.active) {
            *last = active.seal();
        }
        manifest
    }

    fn replace_manifest(&mut self, next: Manifest) -> Result<()> {
        self.catalog.replace(next)?;
        self.settled_size = settled_size(&self.catalog.manifest);
        self.fit_step();
        Ok(())
    }
}

fn settled_size(manifest: &Manifest) -> u64 {
    let earlier = manifest.segments.iter().rev().skip(1).map(|seal| seal.len.get());
    earlier.chain(manifest.files.iter().map(|file| file.len.get())).fold(0, u64::saturating_add)
}
