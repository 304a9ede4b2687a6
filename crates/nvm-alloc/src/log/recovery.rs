//! Finishes or undoes the log's tail.

use super::Log;
use super::body::{Item, items, patches};
use super::record::{HEADER, Header, Kind, Seq, Spill};
use crate::block::place;
use crate::checksum;
use crate::layout::{LOG, WITNESS};
use nvstore_emulator::{Access, Error, Region, Result, SECTOR};
use std::ops::Range;
use zerocopy::FromBytes;

/// A record that was read back whole.
struct Record {
    offset: u64,
    header: Header,
    body: Vec<u8>,
    /// What was written outside the ring before its fence: new blocks and a spilled body.
    direct: Vec<Range<u64>>,
}

/// What a scan of the ring found.
struct Ring {
    /// Headers and their offsets, oldest first.
    records: Vec<(u64, Header)>,
    witnessed: Seq,
}

impl Log {
    /// Brings the region to the state after the last whole commit. With write access, also makes
    /// that state durable, whatever was only visible before.
    pub fn recover(&mut self, region: &mut Region, access: Access) -> Result<()> {
        let ring = self.scan(region)?;
        let newest = ring.records.last().map_or(Seq::default(), |(_, header)| header.seq());
        if ring.witnessed > newest {
            return Err(damaged());
        }
        let is_witnessed = ring.witnessed == newest;
        let follows_body = ring.records.last().is_some_and(|(_, header)| header.follows_body);
        let whole = self
            .read(region, &ring, newest)
            .filter(|record| is_witnessed || self.new_blocks_are_whole(region, record));
        let (last, is_durable) = match whole {
            Some(record) => (record, is_witnessed),
            None if is_witnessed || follows_body => return Err(damaged()),
            // A record is begun only when the one before is durable.
            None => (self.read(region, &ring, newest.back(1)).ok_or_else(damaged)?, true),
        };

        if last.header.kind == Kind::Chained || last.header.kind == Kind::Redo && !is_durable {
            for distance in (1..=u64::from(last.header.earlier) + 1).rev() {
                let before = self.read(region, &ring, last.header.seq().back(distance));
                self.replay_predecessor(region, &before.ok_or_else(damaged)?, &last)?;
            }
            if access == Access::ReadWrite && !is_durable {
                self.persist_again(region, &last)?;
            }
        }
        self.homes.store_all(region, patches(&last.body))?;

        self.tail = Self::after(last.offset, HEADER + last.header.body_len.get() as usize);
        // Skipping a number outranks a torn record too, should its header ever become whole.
        self.last = newest.next();
        if access == Access::ReadWrite { self.settle(region) } else { Ok(()) }
    }

    fn scan(&self, region: &Region) -> Result<Ring> {
        let mut ring = Ring { records: Vec::new(), witnessed: Seq::default() };
        for offset in (LOG..self.end()).step_by(SECTOR).chain([WITNESS]) {
            match Header::parse(region.read(offset, HEADER)?, self.framing.salt, offset) {
                Some(header) if header.kind == Kind::Witness => {
                    ring.witnessed = ring.witnessed.max(header.seq());
                }
                Some(header) => ring.records.push((offset, header)),
                None => {}
            }
        }
        ring.records.sort_by_key(|(_, header)| header.seq());
        Ok(ring)
    }

    /// The record with this number, if its header and body are whole.
    fn read(&self, region: &Region, ring: &Ring, seq: Seq) -> Option<Record> {
        let &(offset, header) = ring.records.iter().rfind(|(_, header)| header.seq() == seq)?;
        let mut body = region.read(offset + HEADER as u64, header.body_len.get() as usize).ok()?;
        if !header.vouches_for(body) {
            return None;
        }
        let mut direct = Vec::new();
        if header.is_spilled {
            let spill = Spill::read_from_bytes(body).ok()?;
            let (start, len) = (spill.offset.get(), spill.len.get());
            body = region.read(start, usize::try_from(len).ok()?).ok()?;
            if spill.checksum != checksum(body, place(self.framing.salt, start)) {
                return None;
            }
            direct.push(start..start + len);
        }
        direct.extend(items(body).filter_map(|item| match item {
            Item::NewBlock { offset, size, .. } => Some(offset..offset.saturating_add(size as u64)),
            Item::Patch { .. } => None,
        }));
        direct.sort_unstable_by_key(|range| range.start);
        Some(Record { offset, header, body: body.to_vec(), direct })
    }

    fn new_blocks_are_whole(&self, region: &Region, record: &Record) -> bool {
        items(&record.body).all(|item| match item {
            Item::NewBlock { offset, size, checksum } => {
                region.read(offset, size).is_ok_and(|block| {
                    block.starts_with(checksum) && self.framing.is_intact(block, offset)
                })
            }
            Item::Patch { .. } => true,
        })
    }

    /// Replays a record before `last` whose home lines may not be durable. Patches to blocks that
    /// were freed, and that `last` reused, are left out.
    fn replay_predecessor(
        &mut self,
        region: &mut Region,
        before: &Record,
        last: &Record,
    ) -> Result<()> {
        let is_live = |&(offset, bytes): &(u64, &[u8])| {
            let next = last.direct.partition_point(|range| range.end <= offset);
            last.direct.get(next).is_none_or(|range| range.start >= offset + bytes.len() as u64)
        };
        self.homes.store_all(region, patches(&before.body).filter(is_live))
    }

    /// After a process crash or a failed sync, a record can be visible and not durable, and its
    /// pages no longer dirty. Writing it again is the only way to be sure.
    fn persist_again(&mut self, region: &mut Region, last: &Record) -> Result<()> {
        let own = last.offset..last.offset + HEADER as u64 + u64::from(last.header.body_len);
        for range in last.direct.iter().chain([&own]) {
            let bytes = region.read(range.start, (range.end - range.start) as usize)?.to_vec();
            self.homes.store(region, range.start, &bytes)?;
        }
        self.homes.flush(region)?;
        // Orders the record and all that it relies on before its own home lines, as the commit's
        // fence would have.
        region.fence().map(|()| self.homes.clear())
    }
}

fn damaged() -> Error {
    Error::corrupt("a record of the pool's log that was durable fails its checksum")
}
