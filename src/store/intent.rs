//! Makes a commit that spans partitions atomic.
//!
//! Each partition reserves its space, and the writes are made durable in one file. Then each
//! commits its share together with a *mark*: the commit's number and members. Opening replays the
//! file into the members whose mark is older. No other write can come between, because the
//! commit holds every lock.

use super::meta::{MAX_PARTITIONS, partition_of};
use super::overlay::Overlay;
use super::partition::State;
use crate::key::MARK_KEY;
use crate::{Error, Result};
use nvstore_emulator::{Access, File, Storage};
use nvstore_engine_core::journal::Op;
use nvstore_engine_core::{Config, Engine, checksum};
use std::ops::DerefMut;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const NAME: &str = "commit";

/// A file that has grown past this for one commit is cut back after it.
const KEPT_LEN: u64 = 4 << 20;

/// A set of partitions.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Members([U64; MAX_PARTITIONS / 64]);

impl Members {
    pub fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    pub fn are_several(self) -> bool {
        self.iter().nth(1).is_some()
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..).step_by(64).zip(self.0).flat_map(|(first, word)| {
            let rests =
                std::iter::successors(Some(word.get()), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| first + rest.trailing_zeros() as usize)
        })
    }
}

/// The last commit across partitions that a partition took part in.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Mark {
    number: U64,
    members: Members,
}

/// Followed by `len` bytes of writes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    /// Of the writes, mixed with that of the mark.
    checksum: U64,
    len: U64,
    mark: Mark,
}

const HEADER: u64 = size_of::<Header>() as u64;

const _: () = assert!(HEADER == 56);

impl Header {
    fn new(mark: Mark, writes: &[u8]) -> Self {
        let checksum = checksum(writes, checksum(mark.as_bytes(), 0)).into();
        Self { checksum, len: (writes.len() as u64).into(), mark }
    }
}

pub struct Intent {
    file: File,
    last_number: u64,
    /// Kept allocated, so that small commits which only delete work on a full disk.
    least_len: u64,
}

impl Intent {
    pub fn create(files: &Storage, config: &Config) -> Result<Self> {
        let file = files.create_file(NAME)?;
        let mut intent = Self { file, last_number: 0, least_len: config.log_size as u64 / 4 };
        intent.file.resize(intent.least_len).map(|()| intent)
    }

    /// Finishes the last commit in those of `engines` that it had not reached.
    pub fn recover(
        files: &Storage,
        config: &Config,
        engines: &mut Vec<Box<dyn Engine>>,
    ) -> Result<Self> {
        let mut file = files.open_file(NAME)?;
        let is_writable = files.access() == Access::ReadWrite;
        let marks = read_marks(engines)?;
        let is_behind = |mark: &Mark, index: usize| {
            marks.get(index).is_some_and(|own| own.number < mark.number)
        };
        if let Some((mark, writes)) =
            load(&file)?.filter(|(mark, _)| mark.members.iter().any(|at| is_behind(mark, at)))
        {
            if is_writable {
                // It may be visible and not durable.
                store(&mut file, mark, &writes)?;
            } else {
                *engines = engines.drain(..).map(Overlay::over).collect();
            }
            let count = engines.len();
            for index in mark.members.iter().filter(|&index| is_behind(&mark, index)) {
                replay(&mut *engines[index], mark, &writes, |key| {
                    partition_of(key, count) == index
                })?;
            }
        }

        let marks = read_marks(engines)?;
        let has_reached = |mark: &Mark| {
            mark.members.iter().all(|at| marks.get(at).is_some_and(|own| own.number >= mark.number))
        };
        if !marks.iter().all(has_reached) {
            return Err(Error::corrupt("a commit is in some of its partitions and not in others"));
        }
        if is_writable {
            // A torn commit that this open did not replay must never become whole.
            store(&mut file, Mark::new_zeroed(), &[])?;
        }
        let last_number = marks.iter().map(|mark| mark.number.get()).max().unwrap_or(0);
        Ok(Self { file, last_number, least_len: config.log_size as u64 / 4 })
    }

    /// Adds the mark to each member's open transaction, and finds all the space that the commit
    /// needs. Nothing has been decided after this.
    pub fn reserve(
        &mut self,
        partitions: &mut [impl DerefMut<Target = State>],
        members: Members,
        len: usize,
    ) -> Result<()> {
        let needed = HEADER + len as u64;
        if needed > self.file.len() {
            self.file.resize(needed.next_multiple_of(self.least_len))?;
        }
        members.iter().try_for_each(|index| {
            let engine = &mut partitions[index].engine;
            engine.put_note(MARK_KEY, self.next_mark(members).as_bytes())?;
            engine.prepare()
        })
    }

    /// Decides the commit that was reserved.
    pub fn persist(&mut self, members: Members, writes: &[u8]) -> Result<()> {
        let mark = self.next_mark(members);
        self.last_number += 1;
        store(&mut self.file, mark, writes)
    }

    /// Gives back the room that a large commit took, once every member has it.
    pub fn trim(&mut self) {
        if self.file.len() > KEPT_LEN {
            // If that fails, the file only stays long.
            let _ = self.file.resize(self.least_len);
        }
    }

    fn next_mark(&self, members: Members) -> Mark {
        Mark { number: (self.last_number + 1).into(), members }
    }
}

fn store(file: &mut File, mark: Mark, writes: &[u8]) -> Result<()> {
    file.write(0, &[Header::new(mark, writes).as_bytes(), writes].concat())?;
    // Orders the decision before any partition's commit.
    file.sync()
}

/// The commit in the file, unless it is torn.
fn load(file: &File) -> Result<Option<(Mark, Vec<u8>)>> {
    let mut header = Header::new_zeroed();
    let Some(room) = file.len().checked_sub(HEADER) else { return Ok(None) };
    file.read(0, header.as_mut_bytes())?;
    let mut writes = vec![0; header.len.get().min(room) as usize];
    file.read(HEADER, &mut writes)?;
    Ok((Header::new(header.mark, &writes).as_bytes() == header.as_bytes())
        .then_some((header.mark, writes)))
}

fn replay(
    engine: &mut dyn Engine,
    mark: Mark,
    writes: &[u8],
    is_own: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    Op::decode_each(writes, &mut |op| {
        if is_own(op.key()) { op.apply(engine).map(drop) } else { Ok(()) }
    })?;
    engine.put_note(MARK_KEY, mark.as_bytes())?;
    engine.commit()?;
    engine.sync()
}

fn read_marks(engines: &[Box<dyn Engine>]) -> Result<Vec<Mark>> {
    let mut value = Vec::new();
    let mark = |engine: &dyn Engine, value: &mut Vec<u8>| match engine.get(MARK_KEY, value)? {
        true => {
            Mark::read_from_bytes(value).map_err(|_| Error::corrupt("a commit's mark is malformed"))
        }
        false => Ok(Mark::new_zeroed()),
    };
    engines.iter().map(|engine| mark(&**engine, &mut value)).collect()
}
