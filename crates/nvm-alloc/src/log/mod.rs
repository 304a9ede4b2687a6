//! The log that makes a write set atomic: a ring with no head pointer.
//!
//! Each commit's fence also covers the patches of the commit before it. So recovery needs the
//! last two records at most, whatever the size of the store or the length of the run, and finds
//! them by their sequence numbers. A record takes at most a quarter of the ring, so the one being
//! written never reaches those two. A larger body is spilled past the top of the heap.
//! On a disk, a [chain] of records may take the place of the older of the two, within the same bound.

mod body;
mod chain;
mod commit;
mod homes;
mod record;
mod recovery;
mod unlogged;

pub use commit::{Failure, apply_volatile};
pub use homes::WIDEST_GAP;

use crate::Protocol;
use crate::block::Framing;
use crate::layout::{Format, LOG, WITNESS};
use body::Body;
use chain::Chain;
use homes::Homes;
use nvstore_emulator::{Region, Result, SECTOR, claim};
use record::{HEADER, Header, Kind, Seq};
use zerocopy::IntoBytes;

/// How often the log has done its rarer work since the pool was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct LogEvents {
    pub wraps: u64,
    pub spills: u64,
    pub chains: u64,
}

#[repr(align(64))]
pub struct Log {
    pub events: LogEvents,
    protocol: Protocol,
    framing: Framing,
    size: usize,
    /// Where the next record goes, unless it has to wrap.
    tail: u64,
    last: Seq,
    homes: Homes,
    chain: Chain,
    may_chain: bool,
    /// Whether free space has been written since the log was last settled.
    has_unlogged: bool,
    /// The record being built, and for `undo` the new bytes.
    body: Body,
    redo: Body,
}

impl Log {
    pub fn new(format: Format, protocol: Protocol) -> Self {
        Self {
            events: LogEvents::default(),
            protocol,
            framing: Framing::new(format),
            size: format.geometry.log_size,
            tail: LOG,
            last: Seq::default(),
            homes: Homes::default(),
            chain: Chain::default(),
            may_chain: format.has_chains(),
            has_unlogged: false,
            body: Body::default(),
            redo: Body::default(),
        }
    }

    /// Fetches what each commit writes.
    #[inline]
    pub fn claim(&self, region: &Region) {
        claim(self);
        region.claim(WITNESS);
        self.homes.claim();
    }

    fn end(&self) -> u64 {
        LOG + self.size as u64
    }

    #[inline]
    fn longest_record(&self) -> usize {
        self.size / 4
    }

    /// Where the record after one of `size` bytes at `offset` may start. Each has sectors of its
    /// own, so that one bad sector cannot take several commits. The gaps are never written.
    #[inline]
    fn after(offset: u64, size: usize) -> u64 {
        (offset + size as u64).next_multiple_of(SECTOR as u64)
    }

    /// Writes `self.body` as the next record. It is durable after the next fence.
    #[inline]
    fn append(&mut self, region: &mut Region, kind: Kind, is_spilled: bool) -> Result<()> {
        let (offset, header) = self.place_record(kind, is_spilled);
        region.write_nt(offset, self.body.frame(&header.placed(self.framing.salt, offset)))
    }

    /// The same for a redo record, but its body is made durable first, and its header then serves
    /// as a commit record.
    fn append_in_two_steps(&mut self, region: &mut Region, is_spilled: bool) -> Result<()> {
        let (offset, header) = self.place_record(Kind::Redo, is_spilled);
        let header = header.following_body().placed(self.framing.salt, offset);
        region.write_nt(offset + HEADER as u64, &self.body.frame(&header)[HEADER..])?;
        // Orders the body and its new blocks before the header that vouches for them.
        region.fence()?;
        region.write_nt(offset, header.as_bytes())
    }

    /// Takes the next record's place and number.
    #[inline]
    fn place_record(&mut self, kind: Kind, is_spilled: bool) -> (u64, Header) {
        let size = self.body.record_size();
        if self.tail + size as u64 > self.end() {
            self.tail = LOG;
            self.events.wraps += 1;
        }
        let offset = self.tail;
        (self.last, self.tail) = (self.last.next(), Self::after(offset, size));
        let header =
            Header::new(self.last, kind, is_spilled, self.chain.earlier, self.body.items());
        self.chain.note(kind, size);
        (offset, header)
    }

    /// Notes that the last record is durable, so that later damage to it is an error and not a
    /// torn write. The note need not be durable itself, and nothing waits for it.
    #[inline]
    fn witness(&self, region: &mut Region) -> Result<()> {
        // On a disk it shares a sector with the next record, and so costs no extra page.
        let offset = match region.is_on_disk() {
            true if self.tail < self.end() => self.tail,
            true => LOG,
            false => WITNESS,
        };
        self.witness_at(region, offset)
    }

    #[inline]
    fn witness_at(&self, region: &mut Region, offset: u64) -> Result<()> {
        region
            .write(offset, Header::witness(self.last).placed(self.framing.salt, offset).as_bytes())
    }
}
