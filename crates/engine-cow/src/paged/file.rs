//! The file as an array of pages, each checked against the pointer that it is read through.

use super::master::MASTERS_SIZE;
use super::page::{PageId, PageRef, PageSize, TxnId};
use nvstore_emulator::File;
use nvstore_engine_core::{Error, Result, checksum};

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
        if page.number() >= self.pages() {
            return Err(self.damaged(page, "is listed as free, but lies past the end"));
        }
        self.unsynced += 1;
        self.raw.write(self.offset(page), bytes)?;
        Ok(self.pointer(page, born, bytes))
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

    fn pointer(&self, page: PageId, born: TxnId, bytes: &[u8]) -> PageRef {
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
        assert!(sim.image() == before);
    }
}
