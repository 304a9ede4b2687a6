//! The file that makes a directory a store, and says which of its files are current.

use crate::{EngineKind, Error, Result};
use nvstore_emulator::Storage;
use nvstore_engine_core::checksum;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

const NAME: &str = "nvstore";

/// The name of a new store's meta file until all its other files are durable.
const UNFINISHED: &str = "nvstore.new";

/// The name of a compacted store's meta file until it takes over.
const NEXT: &str = "nvstore.next";

/// What systems leave in a directory that users think of as empty.
const LITTER: [&str; 2] = ["lost+found", ".DS_Store"];

const MAGIC: [u8; 8] = *b"nvstore\0";
const VERSION: u32 = 1;

/// The low half of a key's XXH3, scaled to the number of partitions.
const HASH_XXH3: u32 = 1;

/// The most partitions that a store can have.
pub const MAX_PARTITIONS: usize = 256;

/// Every version starts with these, so that a later one is not taken for damage.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Stored {
    /// Of the rest of the file.
    checksum: U64,
    magic: [u8; 8],
    version: U32,
    engine: U32,
    partitions: U32,
    hash: U32,
    generation: U64,
}

const CHECKSUM: usize = size_of::<U64>();

const _: () = assert!(size_of::<Stored>() == 40);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Meta {
    pub engine: EngineKind,
    pub partitions: usize,
    /// Counts compactions, each of which writes a new set of files.
    generation: u64,
}

impl Meta {
    pub fn new(engine: EngineKind, partitions: usize) -> Self {
        Self { engine, partitions, generation: 0 }
    }

    pub fn next_generation(self) -> Self {
        Self { generation: self.generation.wrapping_add(1), ..self }
    }

    /// The files of this generation.
    pub fn files(&self, storage: &Storage) -> Storage {
        storage.scoped(&format!("g{}.", self.generation))
    }

    /// The store in a directory, or `None` if one can be made there.
    pub fn load(storage: &Storage) -> Result<Option<Self>> {
        let names = storage.list()?;
        if names.iter().any(|name| name == NAME) {
            return Self::read(storage).map(Some);
        }
        let is_unfinished = names.iter().any(|name| name == UNFINISHED);
        let is_foreign = |name: &&String| !is_own(name) && !LITTER.contains(&&name[..]);
        if let Some(name) = names.iter().find(is_foreign) {
            return Err(Error::Invalid(format!(
                "the directory holds {name:?}, and is not a store"
            )));
        }
        if !is_unfinished && names.iter().any(|name| is_own(name)) {
            return Err(Error::corrupt(format_args!("the file {NAME} is missing")));
        }
        Ok(None)
    }

    fn read(storage: &Storage) -> Result<Self> {
        let file = storage.open_file(NAME)?;
        let mut bytes = vec![0; file.len().min(4096) as usize];
        file.read(0, &mut bytes)?;
        let stored = Stored::ref_from_prefix(&bytes).ok().map(|(stored, _)| stored);
        let stored = stored
            .filter(|stored| {
                stored.magic == MAGIC && stored.checksum == checksum(&bytes[CHECKSUM..], 0)
            })
            .ok_or_else(|| Error::corrupt(format_args!("the file {NAME} fails its checksum")))?;
        let engine = EngineKind::ALL.get(stored.engine.get() as usize);
        let partitions = stored.partitions.get() as usize;
        match engine
            .filter(|_| stored.hash == HASH_XXH3 && (1..=MAX_PARTITIONS).contains(&partitions))
        {
            Some(&engine) if stored.version == VERSION => {
                Ok(Self { engine, partitions, generation: stored.generation.get() })
            }
            _ => Err(Error::Unsupported(format!(
                "a store from a later nvstore (format {})",
                stored.version
            ))),
        }
    }

    /// Makes a store whose files `fill` writes. Until it has, a crash leaves a directory in which
    /// one can still be made, and an error leaves no file.
    pub fn create<T>(&self, storage: &Storage, fill: impl FnOnce() -> Result<T>) -> Result<T> {
        let make = || {
            remove_generations(storage, None)?;
            self.write(storage, UNFINISHED)?;
            // Orders the mark of an unfinished store before its files, which would otherwise look
            // like a store that has lost its meta file.
            storage.sync_names()?;
            let filled = fill()?;
            storage.rename(UNFINISHED, NAME).map(|()| filled)
        };
        let made = make().inspect_err(|_| drop(abandon(storage)))?;
        // Orders the store's existence before its first commit.
        storage.sync_names().map(|()| made)
    }

    /// Makes this generation, whose files are durable, the store. After an error in the rename or
    /// later, either generation may be.
    pub fn take_over(&self, storage: &Storage, at_rename: impl FnOnce()) -> Result<()> {
        self.write(storage, NEXT)?;
        at_rename();
        storage.rename(NEXT, NAME)?;
        self.remove_others(storage)
    }

    /// Removes what an interrupted or finished compaction has left.
    pub fn remove_others(&self, storage: &Storage) -> Result<()> {
        // Orders the meta file's name before the removals and before any commit, whoever renamed it.
        storage.sync_names()?;
        remove_generations(storage, Some(self.generation))
    }

    fn write(&self, storage: &Storage, name: &str) -> Result<()> {
        let mut stored = Stored {
            magic: MAGIC,
            version: VERSION.into(),
            engine: (self.engine as u32).into(),
            partitions: (self.partitions as u32).into(),
            hash: HASH_XXH3.into(),
            generation: self.generation.into(),
            ..Stored::new_zeroed()
        };
        stored.checksum = checksum(&stored.as_bytes()[CHECKSUM..], 0).into();
        let mut file = storage.create_file(name)?;
        file.write(0, stored.as_bytes())?;
        // Orders the contents before the rename.
        file.sync()
    }
}

/// The partition, of `count`, that holds a key.
#[inline]
pub fn partition_of(key: &[u8], count: usize) -> usize {
    // The low half, since the hash path indexes by the top bits of the same hash.
    if count == 1 { 0 } else { ((checksum(key, 0) as u32 as u64 * count as u64) >> 32) as usize }
}

fn abandon(storage: &Storage) -> Result<()> {
    remove_generations(storage, None)?;
    // Orders those removals before that of the mark that explains the files.
    storage.sync_names()?;
    storage.remove(UNFINISHED)
}

fn remove_generations(storage: &Storage, kept: Option<u64>) -> Result<()> {
    let is_stale =
        |name: &&String| *name == NEXT || generation_of(name).is_some_and(|own| Some(own) != kept);
    storage.list()?.iter().filter(is_stale).try_for_each(|name| storage.remove(name))
}

fn is_own(name: &str) -> bool {
    [UNFINISHED, NEXT].contains(&name) || generation_of(name).is_some()
}

/// Our files are `g<generation>.commit` and `g<generation>.p<partition>.<anything>`.
fn generation_of(name: &str) -> Option<u64> {
    let (generation, rest) = name.strip_prefix('g')?.split_once('.')?;
    let partition = rest.strip_prefix('p').and_then(|rest| rest.split_once('.'));
    let is_own = rest == super::intent::NAME
        || partition.is_some_and(|(number, _)| number.parse::<u8>().is_ok());
    generation.parse().ok().filter(|_| is_own)
}
