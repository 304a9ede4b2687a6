//! Bytes that do not fit in a cell.
//!
//! They fill data pages, which have no header, under as many levels of index pages (arrays of
//! pointers) as it takes for the top level to fit in the cell. The length alone gives the shape.
//! A patch copies only the pages on its way. None of these pages enter the cache: they are written
//! at once and read straight into the caller's buffer, so one large value evicts nothing.

use super::file::PageFile;
use super::page::{PageRef, PageSize, TxnId};
use super::pager::Pager;
use nvstore_engine_core::Result;
use nvstore_engine_core::Scratch;
use zerocopy::{FromBytes, IntoBytes};

#[derive(Clone, Copy)]
pub struct Overflow<'a> {
    pub len: usize,
    pub roots: &'a [PageRef],
}

/// The bytes under each pointer, if at most `roots` of them are to cover `len`.
fn span(size: PageSize, len: usize, roots: usize) -> usize {
    let mut span = size.bytes();
    while len.div_ceil(span) > roots {
        span *= size.fanout();
    }
    span
}

pub fn root_count(size: PageSize, len: usize, max_roots: usize) -> usize {
    len.div_ceil(span(size, len, max_roots))
}

impl Overflow<'_> {
    pub const NONE: Self = Self { len: 0, roots: &[] };

    #[inline]
    pub fn append_to(self, file: &PageFile, out: &mut Vec<u8>) -> Result<()> {
        self.walk(file, TxnId::NONE, &mut |at, data_len| {
            if let Some(len) = data_len {
                let start = out.len();
                out.resize(start + file.size.bytes(), 0);
                file.read_exact(at, &mut out[start..])?;
                out.truncate(start + len);
            }
            Ok(())
        })
    }

    /// Visits, in order, the pages born after `after`. A data page is not read, and comes with
    /// the number of its bytes that are in use.
    #[inline]
    pub fn walk(self, file: &PageFile, after: TxnId, visit: &mut VisitPage) -> Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        self.walk_level(file, span(file.size, self.len, self.roots.len()), after, visit)
    }

    fn walk_level(
        self,
        file: &PageFile,
        span: usize,
        after: TxnId,
        visit: &mut VisitPage,
    ) -> Result<()> {
        for (&at, start) in self.roots.iter().zip((0..self.len).step_by(span)) {
            let len = span.min(self.len - start);
            if !at.is_written() {
                return Err(file.damaged(at.page, "has a pointer to it with no checksum"));
            } else if at.born <= after {
                continue;
            } else if span == file.size.bytes() {
                visit(at, Some(len))?;
                continue;
            }
            visit(at, None)?;
            Scratch::lend(|page| {
                file.read(at, page)?;
                let below = Overflow { len, roots: pointers(page, file.size) };
                below.walk_level(file, span / file.size.fanout(), after, visit)
            })?;
        }
        Ok(())
    }
}

type VisitPage<'a> = dyn FnMut(PageRef, Option<usize>) -> Result<()> + 'a;

fn pointers(page: &mut [u8], size: PageSize) -> &mut [PageRef] {
    <[PageRef]>::mut_from_prefix_with_elems(page, size.fanout()).expect("a whole page").0
}

/// Writes `bytes` to new pages, and appends at most `max_roots` pointers to `out`.
pub fn write(pager: &mut Pager, bytes: &[u8], max_roots: usize, out: &mut Vec<u8>) -> Result<()> {
    write_level(pager, bytes, span(pager.file.size, bytes.len(), max_roots), out)
}

fn write_level(pager: &mut Pager, bytes: &[u8], span: usize, out: &mut Vec<u8>) -> Result<()> {
    let size = pager.file.size;
    for part in bytes.chunks(span) {
        let at = if span == size.bytes() && part.len() == span {
            pager.write_page(part)?
        } else {
            Scratch::lend(|page| {
                page.clear();
                if span == size.bytes() {
                    page.extend_from_slice(part);
                } else {
                    write_level(pager, part, span / size.fanout(), page)?;
                }
                page.resize(size.bytes(), 0);
                pager.write_page(page)
            })?
        };
        out.extend_from_slice(at.as_bytes());
    }
    Ok(())
}

/// Overwrites part of the `len` bytes under `roots`, which then point to the changed copies.
pub fn patch(
    pager: &mut Pager,
    roots: &mut [PageRef],
    len: usize,
    offset: usize,
    bytes: &[u8],
) -> Result<()> {
    patch_level(pager, span(pager.file.size, len, roots.len()), roots, offset, bytes)
}

fn patch_level(
    pager: &mut Pager,
    span: usize,
    roots: &mut [PageRef],
    mut offset: usize,
    mut bytes: &[u8],
) -> Result<()> {
    let size = pager.file.size;
    while !bytes.is_empty() {
        let (at, within) = (&mut roots[offset / span], offset % span);
        let part;
        (part, bytes) = bytes.split_at(bytes.len().min(span - within));
        offset += part.len();
        *at = Scratch::lend(|page| {
            pager.file.read(*at, page)?;
            if span == size.bytes() {
                page[within..][..part.len()].copy_from_slice(part);
            } else {
                patch_level(pager, span / size.fanout(), pointers(page, size), within, part)?;
            }
            pager.free.release(*at);
            pager.write_page(page)
        })?;
    }
    Ok(())
}
