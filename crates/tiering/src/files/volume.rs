//! One volume: its file, and while it moves a second file and a bitmap.
//!
//! The source's length is the volume's. A bit becomes durable only after its block has, and the
//! catalog names the destination only after every block is durable there.

use super::bitmap::Bitmap;
use super::catalog::{BITMAP, DATA, Entry};
use super::{Shared, VolumeStatus, lock};
use crate::{BLOCK, Error, Meter, Result};
use nvstore_emulator::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Blocks in one read and write of a copy.
const WINDOW: u64 = 256;

pub struct Volume {
    pub id: u64,
    pub meter: Mutex<Meter>,
    pub shared: Arc<Shared>,
    state: RwLock<State>,
}

struct State {
    tier: usize,
    file: File,
    /// Whether `file` has changed since its last sync.
    is_dirty: bool,
    /// Whether it has lost its name. Open handles still work, and it moves no further.
    is_deleted: bool,
    moving: Option<Moving>,
}

struct Moving {
    tier: usize,
    file: File,
    bitmap: Bitmap,
    has_redirected: bool,
}

impl Volume {
    pub fn new(shared: &Arc<Shared>, id: u64, tier: usize, file: File) -> Self {
        let state =
            RwLock::new(State { tier, file, is_dirty: true, is_deleted: false, moving: None });
        Self { id, meter: Mutex::default(), shared: shared.clone(), state }
    }

    pub fn open(shared: &Arc<Shared>, entry: &Entry) -> Result<Self> {
        let tier = shared.tier(&entry.tier)?;
        let [data, bits] =
            [DATA, BITMAP].map(|kind| lock(&shared.catalog).file_name(entry.id, kind));
        let source = &shared.tiers[tier].storage;
        if !source.exists(&data)? {
            return Err(Error::Invalid(format!("the tier {:?} lacks the file {data}", entry.tier)));
        }
        let volume = Self::new(shared, entry.id, tier, source.open_file(&data)?);
        let Some(name) = &entry.moving_to else { return Ok(volume) };
        match shared.tier(name) {
            Ok(to) if shared.tiers[to].storage.exists(&data)? => {
                let (mut file, mut state) =
                    (shared.tiers[to].storage.open_file(&data)?, volume.writing());
                if file.len() != state.file.len() {
                    state.file.sync()?;
                    file.resize(state.file.len())?;
                    file.sync()?;
                }
                let bitmap = Bitmap::open(shared.tiers[to].storage.open_file(&bits)?)?;
                state.moving =
                    Some(Moving { tier: to, file, bitmap, has_redirected: entry.has_redirected });
            }
            _ if !entry.has_redirected => volume.enter(tier, None, false)?,
            _ => {
                return Err(Error::Invalid(format!(
                    "a volume was moving to the tier {name:?}, whose file {data} has its latest writes; \
                     give that tier"
                )));
            }
        }
        Ok(volume)
    }

    pub fn len(&self) -> u64 {
        self.reading().file.len()
    }

    pub fn tier(&self) -> usize {
        self.reading().tier
    }

    pub fn is_deleted(&self) -> bool {
        self.reading().is_deleted
    }

    /// Where it is going, and the blocks that are left.
    pub fn progress(&self) -> Option<(usize, u64)> {
        self.reading().moving.as_ref().map(|moving| (moving.tier, moving.bitmap.migration.left()))
    }

    pub fn status(&self, name: String) -> VolumeStatus {
        let tier = |index: usize| self.shared.tiers[index].name.clone();
        let moving = self.progress().map(|(to, left)| (tier(to), left));
        VolumeStatus { name, len: self.len(), tier: tier(self.tier()), moving }
    }

    pub fn read(&self, mut offset: u64, mut into: &mut [u8]) -> Result<()> {
        let state = self.reading();
        let Some(moving) = &state.moving else { return state.file.read(offset, into) };
        while !into.is_empty() {
            let (run, has_moved) = moving.bitmap.migration.run(blocks_of(offset, into.len()));
            let (part, rest) =
                into.split_at_mut(into.len().min((run.end * BLOCK - offset) as usize));
            if has_moved { &moving.file } else { &state.file }.read(offset, part)?;
            (offset, into) = (run.end * BLOCK, rest);
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.change(|state| state.write(offset, bytes))
    }

    pub fn resize(&self, len: u64) -> Result<()> {
        self.change(|state| state.resize(len))
    }

    pub fn sync(&self) -> Result<()> {
        let mut state = self.writing();
        lock(&self.shared.catalog).ensure_certain()?;
        if self.ensure_destination(&state).is_err() {
            self.take_back(&mut state)?;
        }
        state.sync()
    }

    pub fn begin_move(&self, to: usize) -> Result<()> {
        let mut state = self.writing();
        match &state.moving {
            _ if state.is_deleted => return Ok(()),
            Some(moving) if moving.tier == to => return Ok(()),
            Some(moving) => {
                let tier = &self.shared.tiers[moving.tier].name;
                return Err(Error::Invalid(format!("the volume is already moving to {tier:?}")));
            }
            None if state.tier == to => return Ok(()),
            None => lock(&self.shared.catalog).ensure_certain()?,
        }
        // A shorter length that was not yet durable would leave blocks that the bitmap lacks.
        state.sync()?;
        let (destination, len) = (&self.shared.tiers[to].storage, state.file.len());
        let prepare = || {
            let mut file = destination.create_file(&self.file_name(DATA))?;
            file.resize(len)?;
            let bitmap = Bitmap::create(
                destination.create_file(&self.file_name(BITMAP))?,
                len.div_ceil(BLOCK),
            )?;
            destination.sync_names()?;
            Ok(Moving { tier: to, file, bitmap, has_redirected: false })
        };
        let moving = prepare().inspect_err(|_| self.discard(to, &[DATA, BITMAP]));
        let moving = moving.map_err(|cause| self.stopped(to, &cause))?;
        self.enter(state.tier, Some(to), false)?;
        state.moving = Some(moving);
        Ok(())
    }

    /// Says whether the move is over.
    pub fn copy(&self, blocks: u64) -> Result<bool> {
        let mut state = self.writing();
        let to = state.moving.as_ref().map(|moving| moving.tier);
        let Some(to) = to.filter(|_| !state.is_deleted) else { return Ok(true) };
        if let Err(cause) = self.ensure_destination(&state).and_then(|()| state.copy(blocks)) {
            return self.take_back(&mut state).and(Err(self.stopped(to, &cause)));
        }
        state.sync()?;
        if state.moving.as_ref().is_some_and(|moving| moving.bitmap.migration.left() > 0) {
            return Ok(false);
        }
        self.enter(to, None, false)?;
        self.discard(state.tier, &[DATA]);
        self.discard(to, &[BITMAP]);
        let Moving { tier, file, .. } = state.moving.take().expect("it was moving");
        (state.tier, state.file) = (tier, file);
        Ok(true)
    }

    pub fn cancel_move(&self) -> Result<()> {
        self.take_back(&mut self.writing())
    }

    /// Removes the files of a volume that has left the catalog.
    pub fn delete(&self) {
        let mut state = self.writing();
        state.is_deleted = true;
        self.discard(state.tier, &[DATA]);
        state.moving.iter().for_each(|moving| self.discard(moving.tier, &[DATA, BITMAP]));
    }

    /// Its open file would go on taking writes, and lose them on closing.
    fn ensure_destination(&self, state: &State) -> Result<()> {
        let Some(moving) = state.moving.as_ref().filter(|_| !state.is_deleted) else {
            return Ok(());
        };
        let is_there = self.shared.tiers[moving.tier].storage.exists(&self.file_name(DATA))?;
        is_there.then_some(()).ok_or_else(|| Error::Invalid("its file has gone".into()))
    }

    /// A destination that fills up ends the move, and not the application's write.
    fn change(&self, change: impl Fn(&mut State) -> Result<()>) -> Result<()> {
        let mut state = self.writing();
        let source = state.tier;
        if let Some(moving) = state.moving.as_mut().filter(|moving| !moving.has_redirected) {
            self.enter(source, Some(moving.tier), true)?;
            moving.has_redirected = true;
        }
        match change(&mut state) {
            Err(Error::Full) if state.moving.is_some() => {
                self.take_back(&mut state).and_then(|()| change(&mut state))
            }
            outcome => outcome,
        }
    }

    fn take_back(&self, state: &mut State) -> Result<()> {
        let State { tier, file, moving: Some(moving), .. } = state else { return Ok(()) };
        let mut rest = 0..if moving.has_redirected { file.len().div_ceil(BLOCK) } else { 0 };
        while !rest.is_empty() {
            let (run, has_moved) =
                moving.bitmap.migration.run(rest.start..rest.end.min(rest.start + WINDOW));
            rest.start = run.end;
            if has_moved {
                transfer(&moving.file, file, run)?;
            }
        }
        file.sync()?;
        self.enter(*tier, None, false)?;
        self.discard(moving.tier, &[DATA, BITMAP]);
        state.moving = None;
        Ok(())
    }

    fn enter(&self, tier: usize, moving_to: Option<usize>, has_redirected: bool) -> Result<()> {
        let name = |tier: usize| self.shared.tiers[tier].name.clone();
        let entry =
            Entry { id: self.id, tier: name(tier), moving_to: moving_to.map(name), has_redirected };
        lock(&self.shared.catalog).change(|entries| {
            entries
                .values_mut()
                .filter(|old| old.id == self.id)
                .for_each(|old| *old = entry.clone());
        })
    }

    /// What cannot be removed now is swept up at the next opening.
    fn discard(&self, tier: usize, kinds: &[&str]) {
        for kind in kinds {
            _ = self.shared.tiers[tier].storage.remove(&self.file_name(kind));
        }
    }

    fn stopped(&self, to: usize, cause: &Error) -> Error {
        let cause =
            if let Error::Full = cause { "there is no room".into() } else { cause.to_string() };
        let tier = &self.shared.tiers[to].name;
        Error::Unavailable(format!(
            "cannot move to {tier:?}, so the volume stays where it was: {cause}"
        ))
    }

    fn file_name(&self, kind: &str) -> String {
        lock(&self.shared.catalog).file_name(self.id, kind)
    }

    fn reading(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn writing(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        if self.moving.is_some() && end > self.file.len() {
            self.resize(end)?;
        }
        let Some(moving) = self.moving.as_mut().filter(|_| !bytes.is_empty()) else {
            self.is_dirty = true;
            return self.file.write(offset, bytes);
        };
        for edge in [offset, end].into_iter().filter(|edge| edge % BLOCK != 0) {
            moving.fetch(&self.file, edge / BLOCK..edge / BLOCK + 1)?;
        }
        moving.file.write(offset, bytes)?;
        moving.bitmap.mark(blocks_of(offset, bytes.len()));
        Ok(())
    }

    fn resize(&mut self, len: u64) -> Result<()> {
        self.is_dirty = true;
        let old = self.file.len();
        let Some(moving) = &mut self.moving else { return self.file.resize(len) };
        if len >= old {
            moving.file.resize(len)?;
            return self.file.resize(len).or_else(|cause| moving.file.resize(old).and(Err(cause)));
        }
        // In this order no crash leaves the old length without its bytes, or a new one with them.
        self.file.resize(len)?;
        self.file.sync()?;
        moving.file.resize(len)?;
        moving.file.sync()
    }

    fn sync(&mut self) -> Result<()> {
        if self.is_dirty {
            self.file.sync()?;
            self.is_dirty = false;
        }
        self.moving.as_mut().map_or(Ok(()), |it| it.file.sync().and_then(|()| it.bitmap.save()))
    }

    fn copy(&mut self, mut blocks: u64) -> Result<()> {
        let Some(moving) = &mut self.moving else { return Ok(()) };
        while let Some(window) = moving.bitmap.migration.next_window(blocks.min(WINDOW)) {
            blocks -= window.end - window.start;
            moving.fetch(&self.file, window)?;
        }
        Ok(())
    }
}

impl Moving {
    /// Copies those of these blocks that have not moved.
    fn fetch(&mut self, source: &File, mut blocks: Range<u64>) -> Result<()> {
        while let Some(run) = self.bitmap.migration.pending(&mut blocks) {
            transfer(source, &mut self.file, run.clone())?;
            self.bitmap.mark(run);
        }
        Ok(())
    }
}

fn blocks_of(offset: u64, len: usize) -> Range<u64> {
    offset / BLOCK..(offset + len as u64).div_ceil(BLOCK)
}

fn transfer(from: &File, to: &mut File, blocks: Range<u64>) -> Result<()> {
    let [start, end] = [blocks.start, blocks.end].map(|block| from.len().min(block * BLOCK));
    let mut bytes = vec![0; (end - start) as usize];
    from.read(start, &mut bytes)?;
    to.write(start, &bytes)
}
