//! Words, and an allocator of nodes of one size, in a region. Offset zero is the null pointer.

use crate::Result;
use nvstore_emulator::{LINE, Region, Storage};

const NAME: &str = "heap";
const TOP: u64 = 0;
const FREE: u64 = 8;

/// Where a structure keeps what it does not allocate.
pub const ROOTS: u64 = LINE as u64;

pub struct Heap(pub Region);

impl Heap {
    pub fn create(storage: &Storage, root_bytes: u64) -> Result<Self> {
        let (mut heap, top) = (Self(storage.create_region(NAME)?), ROOTS + root_bytes);
        heap.0.resize(top)?;
        heap.set(TOP, top.next_multiple_of(LINE as u64))?;
        Ok(heap)
    }

    pub fn open(storage: &Storage) -> Result<Self> {
        Ok(Self(storage.open_region(NAME)?))
    }

    pub fn bytes<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        Ok(self.0.read(at, N)?.try_into().expect("N bytes were read"))
    }

    pub fn get(&self, at: u64) -> Result<u64> {
        self.bytes(at).map(u64::from_le_bytes)
    }

    pub fn set(&mut self, at: u64, value: u64) -> Result<()> {
        Ok(self.0.write(at, &value.to_le_bytes())?)
    }

    /// As `memmove`.
    pub fn copy(&mut self, from: u64, to: u64, len: u64) -> Result<()> {
        let bytes = self.0.read(from, len as usize)?.to_vec();
        Ok(self.0.write(to, &bytes)?)
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<u64> {
        let free = self.get(FREE)?;
        if free != 0 {
            self.set(FREE, self.get(free)?)?;
            return Ok(free);
        }
        let top = self.get(TOP)?;
        if top + bytes > self.0.len() {
            self.0.resize((top + bytes).next_multiple_of(64 << 10))?;
        }
        self.set(TOP, top + bytes)?;
        Ok(top)
    }

    pub fn free(&mut self, node: u64) -> Result<()> {
        self.set(node, self.get(FREE)?)?;
        self.set(FREE, node)
    }
}
