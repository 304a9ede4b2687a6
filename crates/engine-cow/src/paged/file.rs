//! The file as an array of pages, each checked against the pointer that it is read through.

use super::master::MASTERS_SIZE;
use super::page::{PageId, PageRef, PageSize, TxnId};
use nvstore_emulator::File;
use nvstore_engine_core::{Error, Result, checksum};

const HUGE_PAGE: u64 = 2 << 20;

pub struct PageFile {
    pub raw: File,
    pub size: PageSize,
    salt: u64,
    /// Pages written since the last sync.
    pub unsynced: usize,
}

impl PageFile {
    pub fn new(raw: File, size: PageSize, salt: u64) -> Self {
        Self { raw, size, salt, unsynced: 0 }
    }

    /// A read-only handle to the pages that the file has now.
    pub fn view(&self) -> Self {
        Self::new(self.raw.view(), self.size, self.salt)
    }

    /// The pages that the file has now.
    pub fn pages(&self) -> u32 {
        self.pages_within(self.raw.len())
    }

    /// The pages that a file of `len` bytes has.
    pub fn pages_within(&self, len: u64) -> u32 {
        let pages = len.saturating_sub(MASTERS_SIZE) >> self.size.bytes().ilog2();
        pages.try_into().unwrap_or(u32::MAX)
    }

    /// `least` pages and `extra` more. A long step is cut back to end with a whole huge page.
    pub fn rounded_down(&self, least: u32, extra: u32) -> u32 {
        let most = least.saturating_add(extra);
        if u64::from(extra) * (self.size.bytes() as u64) < 2 * HUGE_PAGE {
            return most;
        }
        self.pages_within(self.offset(PageId::new(most)) / HUGE_PAGE * HUGE_PAGE).max(least)
    }

    pub fn resize(&mut self, pages: u32) -> Result<()> {
        self.raw.resize(self.offset(PageId::new(pages)))
    }

    /// Replaces the contents of `into` with the page.
    pub fn read(&self, at: PageRef, into: &mut Vec<u8>) -> Result<()> {
        into.resize(self.size.bytes(), 0);
        self.read_exact(at, into)
    }

    /// Fills `into`, which is one page long.
    pub fn read_exact(&self, at: PageRef, into: &mut [u8]) -> Result<()> {
        self.raw.read(self.offset(at.page), into)?;
        if self.pointer(at.page, at.born, into) != at {
            return Err(self.damaged(at.page, "fails its checksum"));
        }
        Ok(())
    }

    #[track_caller]
    pub fn write(&mut self, page: PageId, born: TxnId, bytes: &[u8]) -> Result<PageRef> {
        debug_assert_eq!(bytes.len(), self.size.bytes());
        self.write_pages(page, bytes)?;
        Ok(self.pointer(page, born, bytes))
    }

    /// Writes whole pages, from `first` on.
    #[track_caller]
    pub fn write_pages(&mut self, first: PageId, bytes: &[u8]) -> Result<()> {
        let count = bytes.len() >> self.size.bytes().ilog2();
        if u64::from(first.number()) + count as u64 > self.pages().into() {
            return Err(self.damaged(first, "is listed as free, but lies past the end"));
        }
        self.unsynced += count;
        self.raw.write(self.offset(first), bytes)
    }

    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        self.unsynced = 0;
        self.raw.sync()
    }

    #[cold]
    pub fn damaged(&self, page: PageId, how: &str) -> Error {
        Error::corrupt(format_args!("{page} of {} {how}", self.raw.name()))
    }

    /// What points to a page that holds `bytes`.
    pub fn pointer(&self, page: PageId, born: TxnId, bytes: &[u8]) -> PageRef {
        let place = self.salt ^ born.number().rotate_left(32) ^ u64::from(page.number());
        PageRef::written(page, born, checksum(bytes, place))
    }

    fn offset(&self, page: PageId) -> u64 {
        MASTERS_SIZE + u64::from(page.number()) * self.size.bytes() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvstore_emulator::sim::{Image, Sim};
    use nvstore_emulator::{Access, Medium};

    #[test]
    fn a_page_past_the_end_is_refused_and_the_file_stays_as_it_was() {
        let sim = Sim::new(Medium::Disk, Image::new());
        let raw = sim.storage(Access::ReadWrite).create_file("pages").unwrap();
        let mut file = PageFile::new(raw, PageSize::new(512).unwrap(), 0);
        file.resize(4).unwrap();
        let mut write = |page| file.write(PageId::new(page), TxnId::NONE.next(), &[1; 512]);
        write(3).unwrap();
        let before = sim.image();
        for page in [4, 1000] {
            assert!(
                matches!(write(page), Err(Error::Corrupt(why)) if why.contains("past the end"))
            );
        }
        assert!(matches!(file.write_pages(PageId::new(3), &[2; 1024]), Err(Error::Corrupt(_))));
        assert!(sim.image() == before);
    }
}
