//! One file of the write-ahead log.
//!
//! Each sync appends one record, and a copy of its header, the *witness*, at the start of the
//! following sector. A record is written only when all before it are durable, so a header that
//! names a record beyond a break proves that the break is damage. The witness keeps that proof
//! alive when one lost sector held several records.
//!
//! A record and its witness always lie within the file's durable length, so a file that ends too
//! soon is damage as well.

use super::batch::Op;
use super::identity::{FileId, Magic, PREAMBLE, Stamp};
use super::manifest::Seal;
use crate::{Error, Result};
use nvstore_emulator::{File, SECTOR, Storage};
use std::mem::offset_of;
use std::ops::Range;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

const MAGIC: Magic = *b"nvs-wal\0";
const ALIGN: usize = 8;
const READ_AHEAD: u64 = 64 << 10;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    /// The offset of the record, which is also its sequence number.
    start: U64,
    body_len: U64,
    body_checksum: U64,
    /// Of the fields above, at the place of this copy.
    checksum: U64,
}

pub const HEADER: usize = size_of::<Header>();

const _: () = assert!(HEADER == 32);

impl Header {
    fn expected_checksum(&self, stamp: Stamp, offset: u64) -> U64 {
        stamp.checksum(&self.as_bytes()[..offset_of!(Self, checksum)], offset).into()
    }

    fn placed(self, stamp: Stamp, offset: u64) -> Self {
        Self { checksum: self.expected_checksum(stamp, offset), ..self }
    }

    fn parse(bytes: &[u8], stamp: Stamp, offset: u64) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let plausible = (PREAMBLE as u64..=offset).contains(&header.start.get());
        (plausible && header.checksum == header.expected_checksum(stamp, offset)).then_some(header)
    }
}

/// Where the witness goes when the records end at `end`.
fn witness_offset(end: u64) -> u64 {
    end.next_multiple_of(SECTOR as u64)
}

pub struct Segment {
    id: FileId,
    file: File,
    stamp: Stamp,
    /// Where the next record goes.
    end: u64,
    durable_len: u64,
    /// The last record found past the seal, which may be visible and yet not durable.
    unsealed: Option<Range<u64>>,
}

impl Segment {
    pub fn create(storage: &Storage, id: FileId, stamp: Stamp, len: u64) -> Result<Self> {
        let mut file = storage.create_file(&id.segment_name())?;
        file.resize(len)?;
        file.write(0, &stamp.preamble(MAGIC))?;
        // Orders the preamble and the length before the manifest that lists the segment.
        file.sync()?;
        Ok(Self { id, file, stamp, end: PREAMBLE as u64, durable_len: len, unsealed: None })
    }

    /// Opens a segment and passes its writes to `apply`: those under the seal, and those after.
    pub fn replay(
        storage: &Storage,
        seal: Seal,
        stamp: Stamp,
        apply: &mut dyn FnMut(Op) -> Result<()>,
    ) -> Result<Self> {
        let id = FileId(seal.id.get());
        let file = storage.open_file(&id.segment_name())?;
        let mut reader = Reader { file: &file, start: 0, bytes: Vec::new() };
        stamp.verify_preamble(reader.read(0, PREAMBLE as u64)?, MAGIC, file.name())?;
        let (mut end, mut unsealed) = (PREAMBLE as u64, None);
        while let Some(body) = reader.record(end, stamp)? {
            Op::decode_each(body, apply)?;
            let record = end..end + (HEADER + body.len()) as u64;
            end = record.end.next_multiple_of(ALIGN as u64);
            unsealed = (end > seal.end.get()).then_some(record);
        }
        let segment = Self { id, file, stamp, end, durable_len: seal.len.get(), unsealed };
        if segment.file.len() < seal.len.get().max(witness_offset(end) + HEADER as u64) {
            return Err(Error::corrupt(format_args!("{} is cut short", segment.file.name())));
        }
        if end < seal.end.get() { Err(segment.broken()) } else { Ok(segment) }
    }

    /// Proves that what follows the last record is at most one torn write, and returns where its
    /// remains end.
    pub fn inspect_tail(&self) -> Result<Option<u64>> {
        let mut reader = Reader { file: &self.file, start: 0, bytes: Vec::new() };
        let (mut offset, mut remains) = (self.end, None);
        while offset < self.file.len() {
            let len = (self.file.len() - offset).min((SECTOR + HEADER) as u64);
            let bytes = reader.read(offset, len)?;
            if bytes.iter().fold(0, |any, byte| any | byte) == 0 {
                offset += SECTOR as u64;
                continue;
            }
            let header = Header::parse(bytes, self.stamp, offset);
            match header.map(|header| header.start.get()) {
                Some(start) if start > self.end => return Err(self.broken()),
                Some(start) if start < self.end => offset += HEADER as u64,
                _ => {
                    let word = &bytes[..ALIGN.min(bytes.len())];
                    offset += word.len() as u64;
                    remains = word.iter().any(|&byte| byte != 0).then_some(offset).or(remains);
                }
            }
        }
        Ok(remains)
    }

    /// Makes the last record durable, and erases a torn one that ends at `remains`, whose pieces
    /// could otherwise be completed by a later write.
    pub fn repair(&mut self, remains: Option<u64>) -> Result<()> {
        if let Some(remains) = remains {
            let zeros = vec![0; (remains - self.end).min(READ_AHEAD) as usize];
            for offset in (self.end..remains).step_by(zeros.len()) {
                self.file.write(offset, &zeros[..zeros.len().min((remains - offset) as usize)])?;
            }
        }
        if let Some(last) = self.unsealed.take() {
            let mut record = vec![0; (last.end - last.start) as usize];
            self.file.read(last.start, &mut record)?;
            self.write_record(last.start, &mut record)?;
        } else if remains.is_none() {
            return Ok(());
        }
        self.sync_records()
    }

    /// Appends `record`, whose first [`HEADER`] bytes are free, and makes it durable.
    pub fn append(&mut self, record: &mut Vec<u8>) -> Result<()> {
        if self.len_to_hold(record.len()) > self.durable_len {
            // Orders the file's growth before a record that needs it. The log grows ahead of
            // its records, so only a large one comes here.
            self.file.sync()?;
        }
        let end = self.write_record(self.end, record)?;
        self.sync_records()?;
        self.end = end;
        Ok(())
    }

    /// Writes a record and its witness, and returns where the next record goes.
    fn write_record(&mut self, start: u64, record: &mut Vec<u8>) -> Result<u64> {
        let body = &record[HEADER..];
        let header = Header {
            start: start.into(),
            body_len: (body.len() as u64).into(),
            body_checksum: self.stamp.checksum(body, start).into(),
            ..Header::new_zeroed()
        };
        let end = (start + record.len() as u64).next_multiple_of(ALIGN as u64);
        let witness = witness_offset(end);
        record[..HEADER].copy_from_slice(header.placed(self.stamp, start).as_bytes());
        record.resize((witness - start) as usize, 0);
        record.extend_from_slice(header.placed(self.stamp, witness).as_bytes());
        self.file.write(start, record)?;
        Ok(end)
    }

    fn sync_records(&mut self) -> Result<()> {
        // Orders the last record before its acknowledgement, and before the next record.
        self.file.sync()?;
        self.durable_len = self.file.len();
        Ok(())
    }

    /// The length that the file needs to take a record of `record_len` bytes.
    pub fn len_to_hold(&self, record_len: usize) -> u64 {
        witness_offset(self.end + record_len as u64) + HEADER as u64
    }

    pub fn grow(&mut self, len: u64) -> Result<()> {
        self.file.resize(len)
    }

    pub fn expect_len(&mut self, len: u64) {
        self.file.expect_len(len);
    }

    pub fn len(&self) -> u64 {
        self.file.len()
    }

    /// Bytes of records.
    pub fn used(&self) -> u64 {
        self.end - PREAMBLE as u64
    }

    pub fn seal(&self) -> Seal {
        Seal { id: self.id.0.into(), end: self.end.into(), len: self.durable_len.into() }
    }

    fn broken(&self) -> Error {
        let (name, end) = (self.file.name(), self.end);
        Error::corrupt(format_args!("the log record at byte {end} of {name} fails its checksum"))
    }
}

/// Reads a file forwards in large pieces.
struct Reader<'a> {
    file: &'a File,
    start: u64,
    bytes: Vec<u8>,
}

impl Reader<'_> {
    fn read(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        let left = self.file.len().saturating_sub(offset);
        if len > left {
            return Err(Error::corrupt(format_args!("{} is cut short", self.file.name())));
        }
        if offset < self.start || offset + len > self.start + self.bytes.len() as u64 {
            self.start = offset;
            self.bytes.resize(len.max(READ_AHEAD).min(left) as usize, 0);
            self.file.read(offset, &mut self.bytes)?;
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..len as usize])
    }

    /// The body of the record at `offset`, if a whole one is there.
    fn record(&mut self, offset: u64, stamp: Stamp) -> Result<Option<&[u8]>> {
        let header = Header::parse(self.read(offset, HEADER as u64)?, stamp, offset);
        let Some(header) = header.filter(|header| header.start == offset) else {
            return Ok(None);
        };
        let body = self.read(offset + HEADER as u64, header.body_len.get())?;
        Ok((header.body_checksum == stamp.checksum(body, offset)).then_some(body))
    }
}
