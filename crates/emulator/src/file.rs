//! The filesystem interface that traditional engines use.

use crate::ahead::Ahead;
use crate::backend::RawFile;
use crate::model::{Action, Tap};
use crate::storage::WriteGate;
use crate::{Error, Result};
use std::panic::Location;
use std::sync::Arc;

/// A file whose writes and length are durable after [`File::sync`].
pub struct File {
    raw: Arc<dyn RawFile>,
    name: String,
    len: u64,
    gate: WriteGate,
    tap: Option<Tap>,
    ahead: Ahead,
}

impl File {
    pub(crate) fn new(
        raw: Box<dyn RawFile>,
        name: String,
        gate: WriteGate,
        tap: Option<Tap>,
    ) -> Result<Self> {
        Ok(Self { len: raw.len()?, raw: raw.into(), name, gate, tap, ahead: Ahead::default() })
    }

    /// A read-only handle to the file, up to its present length, for use beside the writer.
    pub fn view(&self) -> Self {
        let (raw, name, tap) = (self.raw.clone(), self.name.clone(), self.tap.clone());
        Self { raw, name, len: self.len, gate: self.gate.read_only(), tap, ahead: Ahead::default() }
    }

    /// The name that the file was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Fills `into`. Reading past the end is [`Error::Corrupt`].
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let len = into.len();
        if offset.checked_add(len as u64).is_none_or(|end| end > self.len) {
            return Err(Error::corrupt(format_args!(
                "{} ends at byte {}, before the {len} bytes at {offset}",
                self.name, self.len
            )));
        }
        let mut read = || self.raw.read(offset, into);
        match &self.tap {
            Some(tap) => tap.charge(Action::Read, offset, len, read),
            None => read(),
        }
    }

    /// Writes `bytes`, lengthening the file if they pass its end. On failure any part of them
    /// may have been written.
    #[track_caller]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.gate.pass()?;
        if offset + bytes.len() as u64 > self.len {
            self.take_back_growth()?;
        }
        let site = Location::caller();
        let write = || self.raw.write(offset, bytes, site);
        let outcome = match &self.tap {
            Some(tap) => tap.charge(Action::Stream, offset, bytes.len(), write),
            None => write(),
        };
        self.len = match outcome {
            Ok(()) => self.len.max(offset + bytes.len() as u64),
            Err(_) => self.raw.len().unwrap_or(self.len),
        };
        outcome
    }

    /// Shortens the file, or lengthens it with zeros. New blocks are allocated (on a disk,
    /// written), so that later writes to them find room and their syncs need no metadata. If
    /// there is no room, the length stays as it was.
    pub fn resize(&mut self, len: u64) -> Result<()> {
        self.gate.pass()?;
        if self.ahead.finish() != Some(len) {
            self.raw.resize(len)?;
        }
        self.len = len;
        Ok(())
    }

    /// Hints that the next length will be `len`, so that its blocks can be allocated meanwhile.
    pub fn expect_len(&mut self, len: u64) {
        if len > self.len && self.raw.grows_ahead() && self.gate.pass().is_ok() {
            let raw = self.raw.clone();
            self.ahead.start(len, move || raw.resize(len));
        }
    }

    fn take_back_growth(&mut self) -> Result<()> {
        self.ahead.finish().map_or(Ok(()), |_| self.raw.resize(self.len))
    }

    /// Makes the writes and the length durable. After a failure the whole storage refuses writes.
    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        let site = Location::caller();
        let sync = || self.gate.sync(|| self.raw.sync(site));
        match &self.tap {
            Some(tap) => tap.probe().fence(sync),
            None => sync(),
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // If that fails, the file only stays long.
        let _ = self.take_back_growth();
    }
}
