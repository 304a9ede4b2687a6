//! Huge pages for files on tmpfs, whatever the system's default.

use super::file::OsFile;
use super::mapping::{Advice, HUGE_PAGE, Mapping, Sharing};
use crate::Result;
use std::ops::Range;
use std::os::fd::AsFd;

impl OsFile {
    /// Backs `range`, which is whole huge pages inside the file, with huge pages if the kernel
    /// agrees. `mapping` maps the file.
    pub fn make_huge(&self, mapping: &Mapping, range: Range<usize>) -> Result<()> {
        // One small page seeds each huge page. Collapsing then zeroes the rest in one go,
        // which is much cheaper than allocating small pages and copying them.
        for seed in range.clone().step_by(HUGE_PAGE) {
            self.allocate(seed as u64..seed as u64 + 1)?;
        }
        mapping.advise(range, Advice::Collapse);
        Ok(())
    }

    /// Makes huge pages of those that lie wholly in `added`, the range by which the file is about
    /// to grow. The kernel then finds the page for a read or write with fewer cache misses.
    pub fn grow_huge(&self, added: Range<u64>) -> Result<()> {
        let Ok(end) = usize::try_from(added.end) else { return Ok(()) };
        let whole = (added.start as usize).next_multiple_of(HUGE_PAGE)..end / HUGE_PAGE * HUGE_PAGE;
        if whole.is_empty() {
            return Ok(());
        }
        self.set_len(added.end)?;
        // A lack of address space costs only speed.
        let mapping = Mapping::exact(Some(self.handle.as_fd()), end, HUGE_PAGE, Sharing::Writable);
        mapping.map_or(Ok(()), |mapping| self.make_huge(&mapping, whole))
    }
}
