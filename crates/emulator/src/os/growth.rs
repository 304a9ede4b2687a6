//! Lengthens a mapped file.

use super::file::OsFile;
use super::mapping::{Advice, HUGE_PAGE, Mapping};
use crate::{Medium, Result};
use std::ops::Range;

/// Lengthens a file that ends at `added.start`, with blocks that are allocated. After an error the
/// file has its old length.
pub fn grow(file: &OsFile, mapping: &Mapping, added: Range<usize>) -> Result<()> {
    let Range { start, end } = added;
    let allocate = || {
        if file.medium == Medium::Tmpfs {
            file.set_len(end as u64)?;
            file.make_huge(mapping, start / HUGE_PAGE * HUGE_PAGE..end / HUGE_PAGE * HUGE_PAGE)?;
        }
        file.allocate(start as u64..end as u64)
    };
    allocate().or_else(|error| file.set_len(start as u64).and(Err(error)))?;
    if file.medium != Medium::Disk {
        mapping.advise(start - start % rustix::param::page_size()..end, Advice::Populate);
    }
    Ok(())
}
