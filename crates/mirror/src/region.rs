//! A plain region, replicated by `msync` and `gmsync`.

use crate::service::{Outlet, REGION};
use crate::{MAX_SYNC, point};
use nvstore_emulator::{Access, Change, Error, Region, Result, Storage};
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

/// What a range takes in a sync point beside its bytes.
const PER_RANGE: u64 = 20;

/// The primary's memory. Clones share it, across threads too.
///
/// A store is visible here at once, and stays in this process until a sync names its bytes. A sync
/// is atomic on every node, this one included.
///
/// ```
/// use nvstore_mirror::{Config, Content, Node};
///
/// # let dir = tempfile::tempdir()?;
/// let mut config = Config::local(dir.path(), 2)?;
/// config.content = Content::Region(1 << 20);
/// let (a, b) = (Node::start(&config, "a")?, Node::start(&config, "b")?);
///
/// let log = a.region()?;
/// log.write(4096, b"entry")?;
/// log.write(0, &1u64.to_le_bytes())?;
/// log.gmsync([4096..4101, 0..8])?; // the entry and the count, or neither
///
/// let mut entry = [0; 5];
/// b.read_region(4096, &mut entry)?;
/// assert_eq!(&entry, b"entry");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct MirroredRegion {
    /// A private mapping of the file, or why there no longer is one.
    memory: Arc<RwLock<Result<Region>>>,
    len: u64,
    outlet: Arc<Outlet>,
}

impl MirroredRegion {
    /// Makes or lengthens the file through `followed`, and maps it from `data`.
    pub(crate) fn open(
        data: &Storage,
        followed: &Storage,
        len: u64,
        outlet: Arc<Outlet>,
    ) -> Result<Self> {
        let mut file = match &data.list()?[..] {
            [] => followed.create_region(REGION)?,
            [only] if only == REGION => followed.open_region(REGION)?,
            _ => return Err(Error::Invalid("the cluster holds a store, and not a region".into())),
        };
        if file.len() > len {
            return Err(Error::Invalid(format!(
                "the region has {} bytes, and cannot shrink",
                file.len()
            )));
        } else if file.len() < len {
            file.resize(len)?;
        }
        // Orders the name before any sync point is logged here.
        followed.sync_names()?;
        let memory = data.reopened(Access::ReadOnly).open_region(REGION)?;
        Ok(Self { memory: Arc::new(RwLock::new(Ok(memory))), len, outlet })
    }

    pub(crate) fn try_revoke(&self, cause: &Error) -> bool {
        self.memory.try_write().map(|mut memory| *memory = Err(cause.duplicate())).is_ok()
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// Copies bytes out, synced or not.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        ensure_inside(offset, into.len() as u64, self.len)?;
        let memory = self.memory.read().unwrap_or_else(PoisonError::into_inner);
        let bytes = memory.as_ref().map_err(Error::duplicate)?.read(offset, into.len())?;
        into.copy_from_slice(bytes);
        Ok(())
    }

    /// Stores bytes, which a crash loses until they are synced.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        ensure_inside(offset, bytes.len() as u64, self.len)?;
        let mut memory = self.memory.write().unwrap_or_else(PoisonError::into_inner);
        memory.as_mut().map_err(|cause| cause.duplicate())?.write(offset, bytes)
    }

    /// Replicates one range.
    pub fn msync(&self, range: Range<u64>) -> Result<()> {
        self.gmsync([range])
    }

    /// Replicates several ranges as one sync point, of [`MAX_SYNC`] bytes at most.
    pub fn gmsync(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
        let (mut all, mut size) = (Vec::new(), 0);
        for Range { start, end } in ranges {
            let len = end
                .checked_sub(start)
                .ok_or_else(|| Error::Invalid(format!("the range {start}..{end} is backwards")))?;
            ensure_inside(start, len, self.len)?;
            size += PER_RANGE + len;
            if size > MAX_SYNC as u64 {
                return Err(Error::TooLarge { what: "a sync point", size, limit: MAX_SYNC as u64 });
            }
            all.push((start, len as usize));
        }
        let (mut body, run) = (Vec::with_capacity(size as usize), self.outlet.run);
        let memory = self.memory.read().unwrap_or_else(PoisonError::into_inner);
        let region = memory.as_ref().map_err(Error::duplicate)?;
        for (offset, len) in all {
            point::push(
                &mut body,
                REGION,
                Change::Write { offset, bytes: region.read(offset, len)? },
            );
        }
        // No store comes between the copy and its place in the order of points.
        self.outlet.shared()?.wait(move |machine| {
            let _held = memory;
            machine.sync_ranges(run, &body).map(|()| machine.ticket(run))
        })
    }
}

pub fn ensure_inside(offset: u64, len: u64, size: u64) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(Error::Invalid(format!(
            "{len} bytes at {offset} pass the end of a region of {size}"
        ))),
    }
}
