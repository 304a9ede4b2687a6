//! Patches that have been stored in their homes, and are not durable there yet.

use nvstore_emulator::{Region, Result, claim};

/// Shorter than any page, so that joining dirties no other.
pub const WIDEST_GAP: u64 = 1024;

/// Nothing more is joined to this many bytes, which bounds the memory for them.
const LONGEST_JOINED: usize = 256 << 10;

#[derive(Default)]
pub struct Homes {
    /// The offset and length of each.
    patches: Vec<(u64, usize)>,
}

impl Homes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    #[inline]
    pub fn claim(&self) {
        claim(self.patches.as_ptr());
    }

    pub fn len(&self) -> usize {
        self.patches.len()
    }

    #[inline]
    pub fn store(&mut self, region: &mut Region, offset: u64, bytes: &[u8]) -> Result<()> {
        region.write(offset, bytes)?;
        self.patches.push((offset, bytes.len()));
        Ok(())
    }

    #[inline]
    pub fn store_all<'a>(
        &mut self,
        region: &mut Region,
        mut patches: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        if region.is_on_disk() {
            return self.store_joined(region, patches);
        }
        patches.try_for_each(|(offset, bytes)| self.store(region, offset, bytes))
    }

    /// Each store to a disk is a system call, so near patches go as one, with the bytes between.
    fn store_joined<'a>(
        &mut self,
        region: &mut Region,
        patches: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        let (mut start, mut joined) = (0, Vec::new());
        for (offset, bytes) in patches {
            let end = start + joined.len() as u64;
            let is_open = (1..LONGEST_JOINED).contains(&joined.len());
            match offset.checked_sub(end).filter(|&gap| gap <= WIDEST_GAP && is_open) {
                Some(gap) => joined.extend_from_slice(region.read(end, gap as usize)?),
                None if joined.is_empty() => start = offset,
                None => {
                    self.store(region, std::mem::replace(&mut start, offset), &joined)?;
                    joined.clear();
                }
            }
            joined.extend_from_slice(bytes);
        }
        if joined.is_empty() { Ok(()) } else { self.store(region, start, &joined) }
    }

    #[inline]
    pub fn flush(&self, region: &mut Region) -> Result<()> {
        self.patches.iter().try_for_each(|&(offset, len)| region.flush(offset, len))
    }

    /// A fence has followed their flush.
    #[inline]
    pub fn clear(&mut self) {
        self.patches.clear();
    }
}
