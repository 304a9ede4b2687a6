//! The files of a simulated directory, and the faults in store for them.

use super::{FileId, Image, Step, Via};
use crate::backend::Open;
use crate::{Error, Medium, Result, Site};
use std::collections::BTreeMap;
use std::io;

/// Something going wrong, at a call counted as [`Sim::io_count`](super::Sim::io_count) does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// That one call fails. A write gets half way first.
    Io(u64),
    /// From that call on, no file can be made and the files together cannot grow.
    NoSpace(u64),
}

pub struct State {
    pub medium: Medium,
    pub names: BTreeMap<String, FileId>,
    /// By `FileId`.
    pub files: Vec<Vec<u8>>,
    pub trace: Option<Vec<Step>>,
    pub disabled: Option<Site>,
    pub fault: Option<Fault>,
    pub io_count: u64,
    pub entropy: u64,
    /// Bytes in named files when the disk became full.
    capacity: Option<usize>,
}

impl State {
    pub fn new(medium: Medium, image: Image) -> Self {
        let (names, files): (Vec<_>, _) = image.into_iter().unzip();
        let names = names.into_iter().zip((0..).map(FileId)).collect();
        let (trace, disabled, fault, capacity) = (None, None, None, None);
        Self { medium, names, files, trace, disabled, fault, io_count: 0, entropy: 0, capacity }
    }

    pub fn image(&self) -> Image {
        self.names.iter().map(|(name, file)| (name.clone(), self.files[file.0].clone())).collect()
    }

    pub fn open(&mut self, name: &str, open: Open) -> Result<FileId> {
        match (self.names.get(name).copied(), open) {
            (Some(file), Open::Existing) => Ok(file),
            (None, Open::Existing) => Err(Error::corrupt(format_args!("{name} is missing"))),
            (Some(file), Open::Empty) => self.resize(file, 0).map(|()| file),
            (None, Open::Empty) => {
                self.attempt("create", 1)?;
                let file = FileId(self.files.len());
                self.files.push(Vec::new());
                self.names.insert(name.to_owned(), file);
                self.record(|| Step::Create { name: name.to_owned(), file });
                Ok(file)
            }
        }
    }

    /// Renames a file, or removes its name if there is no new one.
    pub fn relink(&mut self, name: &str, to: Option<&str>) -> Result<()> {
        self.attempt("rename or remove", 0)?;
        let missing = || Error::io(format_args!("find {name}"), io::ErrorKind::NotFound);
        let file = self.names.remove(name).ok_or_else(missing)?;
        self.names.extend(to.map(|to| (to.to_owned(), file)));
        self.record(|| match to {
            Some(to) => Step::Rename { from: name.to_owned(), to: to.to_owned() },
            None => Step::Remove { name: name.to_owned() },
        });
        Ok(())
    }

    pub fn resize(&mut self, file: FileId, len: usize) -> Result<()> {
        let old = self.files[file.0].len();
        if len != old {
            self.attempt("resize", len.saturating_sub(old))?;
            self.files[file.0].resize(len, 0);
            self.record(|| Step::Resize { file, len });
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        file: FileId,
        offset: usize,
        mut bytes: &[u8],
        via: Via,
        site: Site,
    ) -> Result<()> {
        let growth = (offset + bytes.len()).saturating_sub(self.files[file.0].len());
        let outcome = if via == Via::PageCache { self.attempt("write", growth) } else { Ok(()) };
        match outcome {
            Err(Error::Full) => return outcome,
            Err(_) => bytes = &bytes[..bytes.len() / 2],
            Ok(()) => {}
        }
        if !bytes.is_empty() {
            let (contents, end) = (&mut self.files[file.0], offset + bytes.len());
            contents.resize(contents.len().max(end), 0);
            contents[offset..end].copy_from_slice(bytes);
            self.record(|| Step::Write { file, offset, bytes: bytes.to_vec(), via, site });
        }
        outcome
    }

    pub fn sync(&mut self, file: FileId, success: Step) -> Result<()> {
        let outcome = self.attempt("sync", 0);
        self.record(|| match outcome {
            Ok(()) => success,
            Err(_) => Step::SyncFailed { file },
        });
        outcome
    }

    pub fn record(&mut self, step: impl FnOnce() -> Step) {
        let Some(trace) = &mut self.trace else { return };
        let step = step();
        if self.disabled.is_none() || step.ordering_site() != self.disabled {
            trace.push(step);
        }
    }

    /// Counts a call that needs `growth` more bytes, and fails it if a fault says so.
    pub fn attempt(&mut self, action: &str, growth: usize) -> Result<()> {
        let call = self.io_count;
        self.io_count += 1;
        match self.fault {
            Some(Fault::Io(at)) if at == call => {
                Err(Error::io(action, io::Error::other("injected fault")))
            }
            Some(Fault::NoSpace(from)) if from <= call => {
                let used = self.names.values().map(|file| self.files[file.0].len()).sum();
                let capacity = *self.capacity.get_or_insert(used);
                if used + growth > capacity { Err(Error::Full) } else { Ok(()) }
            }
            _ => {
                self.capacity = None;
                Ok(())
            }
        }
    }
}
