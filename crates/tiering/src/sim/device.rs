//! The three devices, each on its own interface.

use super::bus::Bus;
use super::disk::Disk;
use super::flash::Flash;
use super::{Dram, MICROSECOND, Nanos, Origin, Policies};
use crate::Request;
use std::ops::Range;

/// A page at 4,096 MB/s.
const PCIE_TRANSFER: Nanos = MICROSECOND;

/// An NVDIMM is a persistent store, whose users put a barrier after this many writes.
const WRITES_IN_EPOCH: u32 = 16;

/// A kind of device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Flash on the memory bus.
    Nvdimm,
    /// Flash on PCIe.
    Ssd,
    /// A disk.
    Hdd,
}

impl Kind {
    /// What each node has, with their names.
    pub const ALL: [(&str, Self); 3] =
        [("nvdimm", Self::Nvdimm), ("ssd", Self::Ssd), ("hdd", Self::Hdd)];

    /// Its size in blocks: 1, 2 and 4 GiB.
    pub fn capacity(self) -> u64 {
        1 << (18 + self as u32)
    }
}

/// What an NVDIMM's controller does for migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Support {
    /// How it schedules migrated writes.
    pub policies: Policies,
    /// Whether migrated pages stay out of its buffer cache.
    pub bypasses_cache: bool,
}

pub enum Device {
    Nvdimm { flash: Flash, bus: Bus, writes: u32 },
    Ssd { flash: Flash, link_free_at: Nanos },
    Hdd(Disk),
}

impl Device {
    /// The lookups and overheads are what bring an idle device to the paper's table 1.
    pub fn new(kind: Kind, used: u64, support: Support, bus: (Dram, u64)) -> Self {
        let flash =
            |lookup, support| Flash::new(kind.capacity(), used, lookup * MICROSECOND, support);
        match kind {
            Kind::Nvdimm => {
                Self::Nvdimm { flash: flash(85, support), bus: Bus::new(bus.0, bus.1), writes: 0 }
            }
            Kind::Ssd => Self::Ssd { flash: flash(325, Support::default()), link_free_at: 0 },
            Kind::Hdd => Self::Hdd(Disk::new(kind.capacity())),
        }
    }

    /// Takes a request for the volume at `base`, and says when it is done.
    pub fn serve(&mut self, now: Nanos, base: u64, request: &Request, origin: Origin) -> Nanos {
        let pages = base + request.blocks.start..base + request.blocks.end;
        let access = if request.is_write { Flash::write } else { Flash::read };
        match self {
            Self::Nvdimm { flash, bus, writes } => {
                let page = |page| access(flash, now, page, origin) + (bus.carry(now, page) - now);
                let end = pages.map(page).fold(now, Nanos::max);
                *writes += u32::from(request.is_write && origin == Origin::Persistent);
                if *writes == WRITES_IN_EPOCH {
                    *writes = 0;
                    flash.barrier();
                }
                end + 5 * MICROSECOND
            }
            Self::Ssd { flash, link_free_at } => {
                *link_free_at = now.max(*link_free_at) + request.size() * PCIE_TRANSFER;
                let end = pages.map(|page| access(flash, now, page, origin)).fold(now, Nanos::max);
                end + (*link_free_at - now) + 14 * MICROSECOND
            }
            Self::Hdd(disk) => disk.serve(now, pages),
        }
    }

    pub fn trim(&mut self, pages: Range<u64>) {
        if let Self::Nvdimm { flash, .. } | Self::Ssd { flash, .. } = self {
            flash.trim(pages);
        }
    }
}
