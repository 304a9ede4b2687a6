//! The instructions that a program sees.

use crate::caches::{Caches, Patch, Stored, WORD, copy};
use crate::format::{Line, TxId};
use crate::nvm::Nvm;
use crate::retirement::Retirement;
use crate::software::Software;
use crate::window::Window;
use crate::{Counters, Error, Image, Journal, Protocol, Result, recovery};
use nvstore_emulator::LINE;
use std::ops::Range;

/// A running machine, with one thread and so one open transaction at most.
pub struct Machine {
    caches: Caches,
    logic: Logic,
    open: Option<Open>,
    committed: u64,
    durable: u64,
    limit: usize,
}

enum Logic {
    None,
    Software(Software),
    Hardware(Window),
}

/// The open transaction. It takes an id only if it writes.
#[derive(Clone, Copy, Default)]
struct Open {
    blocks: usize,
    /// Those, and the stale copies that overflows have left in the log.
    logged: usize,
}

impl Machine {
    /// Recovers the image, and starts with empty caches.
    pub fn boot(image: Image) -> Self {
        Self::start(Nvm::new(image, None))
    }

    /// As [`Machine::boot`], and keeps a [`Journal`] from the start of recovery on.
    pub fn boot_with_journal(image: Image) -> Self {
        Self::start(Nvm::new(image.clone(), Some(Journal::new(image))))
    }

    fn start(mut nvm: Nvm) -> Self {
        let (head, hardware) = (recovery::recover(&mut nvm), nvm.image.hardware);
        nvm.counters = Counters::default();
        let logic = match hardware.protocol {
            Protocol::Baseline => Logic::None,
            Protocol::SWal => Logic::Software(Software::new(Retirement::new(head))),
            _ => Logic::Hardware(Window::new(Retirement::new(head))),
        };
        let (caches, limit) = (Caches::new(nvm, head), hardware.transaction_limit());
        Self { caches, logic, open: None, committed: 0, durable: 0, limit }
    }

    /// TxBegin.
    pub fn begin(&mut self) -> Result<()> {
        self.ensure_idle()?;
        self.open = Some(Open::default());
        Ok(())
    }

    /// Reads the newest bytes, in a transaction or outside one.
    pub fn load(&mut self, offset: u64, into: &mut [u8]) -> Result<()> {
        for (line, at, part) in self.pieces(offset, into.len())? {
            self.execute(part.len());
            let line = if let Logic::Software(log) = &self.logic { log.locate(line) } else { line };
            let into = &mut into[part];
            copy(into, &self.caches.load(line, into.len())[at..][..into.len()]);
        }
        Ok(())
    }

    /// Writes in the open transaction. If that makes it too large, it is aborted.
    pub fn store(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut open = self.open.ok_or(Error::NoTransaction)?;
        for (line, at, part) in self.pieces(offset, bytes.len())? {
            self.execute(part.len());
            self.caches.nvm.counters.program_bytes += part.len() as u64;
            let (caches, patch) = (&mut self.caches, Patch { at, bytes: &bytes[part] });
            let stored = match &mut self.logic {
                Logic::Software(log) => log.store(caches, line, patch),
                Logic::Hardware(window) => window.store(caches, line, patch),
                Logic::None => {
                    caches.store(line, patch, TxId::default());
                    Stored::Again
                }
            };
            open.blocks += usize::from(stored == Stored::First);
            open.logged += usize::from(stored != Stored::Again);
            self.open = Some(open);
            if open.logged > self.limit {
                self.abort()?;
                return Err(Error::TransactionTooLarge { limit: self.limit });
            }
        }
        Ok(())
    }

    /// TxCommit. Under speculation the transaction is durable only when its window ends.
    pub fn commit(&mut self) -> Result<()> {
        let open = self.open.take().ok_or(Error::NoTransaction)?;
        match &mut self.logic {
            Logic::Software(log) if open.logged > 0 => log.commit(&mut self.caches),
            Logic::Hardware(window) if open.logged > 0 => {
                window.commit(&mut self.caches, open.logged as u16);
            }
            _ => {}
        }
        self.committed += 1;
        self.caches.nvm.counters.transactions += 1;
        self.caches.nvm.counters.persistence_set += open.blocks as u64;
        self.report();
        Ok(())
    }

    /// TxAbort. The transactions before it are unharmed.
    pub fn abort(&mut self) -> Result<()> {
        let open = self.open.ok_or(Error::NoTransaction)?;
        match &mut self.logic {
            Logic::None => return Err(Error::CannotAbort),
            _ if open.logged == 0 => {}
            Logic::Software(log) => log.abort(&mut self.caches),
            Logic::Hardware(window) => window.abort(&mut self.caches),
        }
        self.open = None;
        self.report();
        Ok(())
    }

    /// TxFlush: makes every commit durable. The baseline writes back all its dirty blocks.
    pub fn flush(&mut self) -> Result<()> {
        self.ensure_idle()?;
        match &mut self.logic {
            Logic::Hardware(window) => window.flush(&mut self.caches),
            Logic::Software(_) => {}
            Logic::None => {
                (0..self.caches.log.ring.head.0).for_each(|line| self.caches.flush(Line(line)));
                // Orders those blocks before the return.
                self.caches.nvm.fence(crate::Rule::WindowBeforeReport);
            }
        }
        self.durable = self.committed;
        Ok(())
    }

    /// CheckMaxCommit: how many of the commits since the boot are durable.
    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// The totals since the boot or the last call.
    pub fn take_counters(&mut self) -> Counters {
        std::mem::take(&mut self.caches.nvm.counters)
    }

    /// The journal, if it was booted with one.
    pub fn journal(&self) -> Option<&Journal> {
        self.caches.nvm.journal.as_ref()
    }

    /// Loses the volatile caches. Every write that has left them arrives.
    pub fn cut_power(self) -> Image {
        self.caches.nvm.image
    }

    /// Warms the host's cache for an access that is coming, and is in bounds.
    #[inline]
    pub(crate) fn prefetch(&self, offset: u32) {
        self.caches.prefetch(Line(offset / LINE as u32));
    }

    fn report(&mut self) {
        match &self.logic {
            Logic::None => {}
            Logic::Hardware(window) if !window.is_empty() => {}
            _ => self.durable = self.committed,
        }
    }

    fn ensure_idle(&self) -> Result<()> {
        if self.open.is_some() { Err(Error::InTransaction) } else { Ok(()) }
    }

    #[inline]
    fn execute(&mut self, len: usize) {
        let nvm = &mut self.caches.nvm;
        nvm.counters.accesses += 1;
        nvm.spend(len.div_ceil(WORD) as u64 * u64::from(nvm.image.hardware.work_cycles));
    }

    /// Each block of an access, with the offset in the block and the part of the access.
    #[inline]
    fn pieces(
        &self,
        offset: u64,
        len: usize,
    ) -> Result<impl Iterator<Item = (Line, usize, Range<usize>)> + use<>> {
        let end = self.caches.nvm.image.data().len();
        if offset.saturating_add(len as u64) > end as u64 {
            return Err(Error::OutOfBounds { offset, len, end });
        }
        let mut done = 0;
        Ok(std::iter::from_fn(move || {
            let (start, at) = (done, offset as usize + done);
            done = len.min(done + LINE - at % LINE);
            (start < len).then_some((Line((at / LINE) as u32), at % LINE, start..done))
        }))
    }
}
