//! The two master records at the start of the file, which syncs overwrite in turn.

use super::page::{PageId, PageRef, PageSize, Root, TxnId};
use nvstore_emulator::File;
use nvstore_engine_core::{Error, Result, checksum};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const MAGIC: [u8; 8] = *b"nvs-cow\0";
/// Version 1 has no pieces, and is read as it is.
const VERSION: u32 = 2;

/// A disk block each, so that writing one cannot tear the other.
const SLOT_SIZE: usize = 4096;
pub const MASTERS_SIZE: u64 = 2 * SLOT_SIZE as u64;

/// The part that every version of the format starts with.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Envelope {
    magic: [u8; 8],
    version: U32,
    body_len: U32,
    /// Of the body, tied to the slot and the version.
    checksum: U64,
}

/// The start of the body. The tops of the free list's stacks follow, and then free pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
pub struct State {
    pub salt: U64,
    /// Counts master records. Its lowest bit is the slot.
    pub sequence: U64,
    /// The last transaction in the tree.
    pub committed: TxnId,
    /// Pages born up to here were durable before this record was written.
    pub proven: TxnId,
    pub page_size: U32,
    pub file_pages: U32,
    pub frontier: U32,
    pub stacked: U32,
    pub root: Root,
    stack_count: U16,
}

const _: () = assert!(size_of::<Envelope>() == 24 && size_of::<State>() == 75);

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Master {
    pub state: State,
    pub stacks: Vec<PageRef>,
    pub free: Vec<PageId>,
}

impl Master {
    pub fn empty(size: PageSize, salt: u64) -> Self {
        let page_size = (size.bytes() as u32).into();
        Self {
            state: State { salt: salt.into(), page_size, ..State::default() },
            ..Self::default()
        }
    }

    /// The valid records, the newer first.
    pub fn read_both(file: &File) -> Result<(Self, Option<Self>)> {
        let mut slots = [[0; SLOT_SIZE]; 2];
        file.read(0, slots.as_flattened_mut())?;
        let damaged = |how| Error::corrupt(format_args!("{} has {how}", file.name()));
        match [Self::decode(&slots[0], 0)?, Self::decode(&slots[1], 1)?] {
            [Some(a), Some(b)] if a.state.salt != b.state.salt => {
                Err(damaged("the master records of two stores"))
            }
            [Some(a), Some(b)] if a.state.sequence > b.state.sequence => Ok((a, Some(b))),
            [older, Some(newer)] => Ok((newer, older)),
            [Some(only), None] => Ok((only, None)),
            [None, None] => {
                for (envelope, _) in slots.iter().filter_map(|slot| open_envelope(slot)) {
                    envelope.refuse_later_version()?;
                }
                Err(damaged("no valid master record"))
            }
        }
    }

    pub fn page_size(&self) -> PageSize {
        PageSize::new(self.state.page_size.get() as usize).expect("checked when decoded")
    }

    /// Whether this record may have reached the disk without its pages.
    pub fn is_unproven(&self) -> bool {
        self.state.proven < self.state.committed
    }

    #[track_caller]
    pub fn write(&mut self, file: &mut File, buffer: &mut Vec<u8>) -> Result<()> {
        self.state.stack_count.set(self.stacks.len() as u16);
        buffer.clear();
        buffer.resize(size_of::<Envelope>(), 0);
        for part in [self.state.as_bytes(), self.stacks.as_bytes(), self.free.as_bytes()] {
            buffer.extend_from_slice(part);
        }
        assert!(buffer.len() <= SLOT_SIZE, "a master record fits in its slot");
        let (envelope, body) = Envelope::mut_from_prefix(buffer).expect("room was left for it");
        *envelope = Envelope {
            magic: MAGIC,
            version: VERSION.into(),
            body_len: (body.len() as u32).into(),
            checksum: checksum(body, place(self.slot(), VERSION)).into(),
        };
        file.write(self.slot() * SLOT_SIZE as u64, buffer)
    }

    /// Makes the other record invalid.
    #[track_caller]
    pub fn erase_other(&self, file: &mut File) -> Result<()> {
        file.write((1 - self.slot()) * SLOT_SIZE as u64, &[0; size_of::<Envelope>()])
    }

    fn slot(&self) -> u64 {
        self.state.sequence.get() % 2
    }

    /// `None` if the slot is torn or damaged.
    fn decode(bytes: &[u8], slot: u64) -> Result<Option<Self>> {
        let Some((envelope, rest)) = open_envelope(bytes) else { return Ok(None) };
        let place = place(slot, envelope.version.get());
        let body = rest.get(..envelope.body_len.get() as usize);
        let Some(body) = body.filter(|body| checksum(body, place) == envelope.checksum.get())
        else {
            return Ok(None);
        };
        envelope.refuse_later_version()?;
        match Self::parse(body).filter(|master| master.slot() == slot && master.makes_sense()) {
            None => Err(Error::corrupt(format_args!("master record {slot} makes no sense"))),
            master => Ok(master),
        }
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (state, rest) = State::read_from_prefix(body).ok()?;
        let count = state.stack_count.get().into();
        let (stacks, rest) = <[PageRef]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let free = <[PageId]>::ref_from_bytes(rest).ok()?;
        Some(Self { state, stacks: stacks.to_vec(), free: free.to_vec() })
    }

    fn makes_sense(&self) -> bool {
        const MAX_STACKS: usize = 64;
        let State { root, committed, frontier, .. } = self.state;
        let is_stored = |at: PageRef| at.is_written() && at.born <= committed;
        PageSize::new(self.state.page_size.get() as usize).is_some()
            && self.state.sequence.get().max(committed.number()) < 1 << 63
            && frontier <= self.state.file_pages
            && (root == Root::default() || is_stored(root.node) && root.level < 64)
            && self.stacks.len() <= MAX_STACKS
            && self.stacks.iter().all(|&top| is_stored(top))
            && self.free.iter().all(|page| page.number() < frontier.get())
    }
}

impl Envelope {
    fn refuse_later_version(&self) -> Result<()> {
        match self.version.get() {
            ..=VERSION => Ok(()),
            later => Err(Error::Unsupported(format!("version {later} of the cow format"))),
        }
    }
}

fn open_envelope(slot: &[u8]) -> Option<(&Envelope, &[u8])> {
    Envelope::ref_from_prefix(slot).ok().filter(|(envelope, _)| envelope.magic == MAGIC)
}

fn place(slot: u64, version: u32) -> u64 {
    u64::from(version) << 1 | slot
}
