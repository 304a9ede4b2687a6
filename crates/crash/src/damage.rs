//! Bytes that change while nobody is writing.

use crate::Subject;
use crate::history::{self, Window};
use crate::session::without_panic;
use crate::workload::Op;
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, SECTOR};
use nvstore_engine_core::{Engine, Error};
use rand::{Rng, RngExt};
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    file: String,
    harm: Harm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Harm {
    FlippedBit { offset: usize, bit: u8 },
    Zeroed { offset: usize, len: usize },
    Truncated { len: usize },
}

impl Damage {
    /// Each run of `sectors` sectors zeroed in turn, where that changes anything.
    pub fn zeroings(image: &Image, sectors: usize) -> Vec<Self> {
        let in_file = |(file, bytes): (&String, &Vec<u8>)| {
            let used = bytes.chunks(SECTOR).enumerate().filter(|(_, sector)| is_used(sector));
            let harm = |index| Harm::Zeroed { offset: index * SECTOR, len: sectors * SECTOR };
            used.map(|(index, _)| Self { file: file.clone(), harm: harm(index) })
                .collect::<Vec<_>>()
        };
        image.iter().flat_map(in_file).collect()
    }

    /// A bit flipped in each sector that is in use, and each file cut short in several places.
    pub fn flips_and_cuts(image: &Image, random: &mut impl Rng) -> Vec<Self> {
        let mut all = Vec::new();
        for (file, bytes) in image.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let mut add = |harm| all.push(Self { file: file.clone(), harm });
            for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                let Some(last) = sector.iter().rposition(|&byte| byte != 0) else { continue };
                // Headers come first, and would seldom be hit by chance.
                for end in [last.min(31), last] {
                    let offset = index * SECTOR + random.random_range(0..=end);
                    add(Harm::FlippedBit { offset, bit: random.random_range(0..8) });
                }
            }
            let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
            let anywhere = [(); 6].map(|()| random.random_range(0..=used));
            for len in
                [0, used, bytes.len() - 1, used / SECTOR * SECTOR].into_iter().chain(anywhere)
            {
                add(Harm::Truncated { len });
            }
        }
        all
    }

    pub fn inflict(&self, mut image: Image) -> Image {
        let bytes = image.get_mut(&self.file).expect("damage is made for its image");
        match self.harm {
            Harm::FlippedBit { offset, bit } => bytes[offset] ^= 1 << bit,
            Harm::Zeroed { offset, len } => {
                bytes.iter_mut().skip(offset).take(len).for_each(|byte| *byte = 0)
            }
            Harm::Truncated { len } => bytes.truncate(len),
        }
        image
    }
}

fn is_used(sector: &[u8]) -> bool {
    sector.iter().any(|&byte| byte != 0)
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = &self.file;
        match self.harm {
            Harm::FlippedBit { offset, bit } => {
                write!(out, "bit {bit} of byte {offset} of {file} flips")
            }
            Harm::Zeroed { offset, len } => {
                write!(out, "{len} bytes at {offset} of {file} are zeroed")
            }
            Harm::Truncated { len } => write!(out, "{file} is cut to {len} bytes"),
        }
    }
}

/// Holds a damaged store to giving right answers or `Corrupt`, before and after `writes`.
pub fn verify(
    subject: &Subject,
    image: Image,
    window: &Window,
    writes: &[Op],
) -> Result<(), String> {
    let sim = Sim::new(subject.medium, image);
    without_panic(|| {
        let mut engine =
            match (subject.spec.open)(&sim.storage(Access::ReadWrite), &subject.config) {
                Err(Error::Corrupt(_)) => return Ok(()),
                opened => opened
                    .map_err(|error| format!("opening failed with \"{error}\", not `Corrupt`"))?,
            };
        let mut window = window.clone();
        compare(subject, &*engine, &mut window)?;
        for &op in writes.iter().filter(|op| op.is_write()) {
            let mut after = window.clone();
            for model in &mut after.0 {
                model.write(op);
            }
            let written = history::write(&mut *engine, op).and_then(|_| engine.commit());
            match written.and_then(|()| engine.sync()) {
                Ok(()) => window = after,
                Err(Error::Corrupt(_)) => {
                    let _ = engine.rollback();
                    window.0.append(&mut after.0);
                    break;
                }
                Err(error) => return Err(format!("{op} failed with \"{error}\", not `Corrupt`")),
            }
        }
        compare(subject, &*engine, &mut window)
            .map_err(|problem| format!("after more writes, {problem}"))
    })
}

fn compare(subject: &Subject, engine: &dyn Engine, window: &mut Window) -> Result<(), String> {
    let mut has_failed = false;
    window.settle(engine, subject.spec.capabilities, &mut |error| {
        has_failed = true;
        matches!(error, Error::Corrupt(_))
    })?;
    match engine.check() {
        Ok(()) if has_failed => Err("the check passes a store that cannot be read".into()),
        Ok(()) | Err(Error::Corrupt(_)) => Ok(()),
        Err(error) => Err(format!("the check failed with \"{error}\", not `Corrupt`")),
    }
}
