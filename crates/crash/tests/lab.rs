//! The lab can see: engines with one known flaw each are caught, and their sound twin is not.

use nvstore_crash::{Episode, Plan, Tally, Trial, Violation};
use nvstore_emulator::{File, Storage};
use nvstore_engine_core::{Capabilities, Engine, EngineSpec, Error, Result, checksum};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

const SOUND: u8 = 0;
const NO_FILE_SYNC: u8 = 1;
const NO_NAME_SYNC: u8 = 2;
const NO_SYNC_AT_OPEN: u8 = 3;
const WRITES_IN_PLACE: u8 = 4;
const IGNORES_FAILED_SYNC: u8 = 5;
const IGNORES_CHECKSUM: u8 = 6;
const SYNCS_TWICE: u8 = 7;

/// Writes its whole map to a new file at each sync, and renames that over the old one.
struct Rewriter<const FLAW: u8> {
    storage: Storage,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl<const FLAW: u8> Rewriter<FLAW> {
    const SPEC: EngineSpec = EngineSpec {
        name: "rewriter",
        capabilities: Capabilities {
            scans: false,
            transactions: false,
            checks: true,
            read_only: false,
            protocols: false,
        },
        open: |storage, _| {
            let exists = storage.exists("map")?;
            let values =
                if exists { Self::load(&storage.open_file("map")?)? } else { BTreeMap::new() };
            if FLAW != NO_SYNC_AT_OPEN {
                storage.sync_names()?;
            }
            Ok(Box::new(Self { storage: storage.clone(), values }))
        },
    };

    fn load(file: &File) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut bytes = vec![0; file.len() as usize];
        file.read(0, &mut bytes)?;
        let (sum, mut rest) = bytes.split_first_chunk().ok_or_else(|| Error::corrupt("short"))?;
        if u64::from_le_bytes(*sum) != checksum(rest, 0) && FLAW != IGNORES_CHECKSUM {
            return Err(Error::corrupt("checksum"));
        }
        let mut next = || {
            let (len, after) = rest.split_first_chunk()?;
            let part;
            (part, rest) = after.split_at_checked(u16::from_le_bytes(*len).into())?;
            Some(part.to_vec())
        };
        Ok(std::iter::from_fn(|| Some((next()?, next()?))).collect())
    }
}

impl<const FLAW: u8> Engine for Rewriter<FLAW> {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(self.values.get(key).map(|found| found.clone_into(value)).is_some())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.values.insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        Ok(self.values.remove(key).is_some())
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let parts = self.values.iter().flat_map(|(key, value)| [key, value]);
        let body: Vec<u8> = parts
            .flat_map(|part| [&(part.len() as u16).to_le_bytes(), &part[..]].concat())
            .collect();
        let name = if FLAW == WRITES_IN_PLACE { "map" } else { "map.new" };
        let mut file = self.storage.create_file(name)?;
        file.write(0, &[&checksum(&body, 0).to_le_bytes(), &body[..]].concat())?;
        match FLAW {
            NO_FILE_SYNC => {}
            IGNORES_FAILED_SYNC if file.sync().is_err() => return Ok(()),
            SYNCS_TWICE => {
                file.sync()?;
                file.sync()?;
            }
            _ => file.sync()?,
        }
        if FLAW != WRITES_IN_PLACE {
            self.storage.rename(name, "map")?;
        }
        if FLAW == NO_NAME_SYNC { Ok(()) } else { self.storage.sync_names() }
    }
}

const PLAN: Plan = Plan { seed: 1, ops: 24, states: 0 };

fn violation<const FLAW: u8>(trial: Trial) -> Option<Violation> {
    PLAN.run(&Rewriter::<FLAW>::SPEC, &[trial], &mut Tally::default(), &mut |_| {
        ControlFlow::Continue(())
    })
}

fn finding<const FLAW: u8>(trial: Trial) -> String {
    violation::<FLAW>(trial).expect("the flaw is caught").to_string()
}

#[test]
fn the_sound_engine_passes_every_trial() {
    for trial in [Trial::Power, Trial::Io, Trial::Damage] {
        assert_eq!(violation::<SOUND>(trial).map(|found| found.to_string()), None);
    }
}

#[test]
fn a_missing_file_sync_is_shrunk_and_names_the_lost_write() {
    let found = violation::<NO_FILE_SYNC>(Trial::Power).unwrap();
    let text = found.to_string();
    assert!(
        text.contains("stored at crates/crash/tests/lab.rs") && !text.contains("   3  "),
        "{text}"
    );
    let replayed: Episode = found.episode.to_string().parse().unwrap();
    let again = replayed.run(&Rewriter::<NO_FILE_SYNC>::SPEC, &mut Tally::default());
    assert_eq!(again.unwrap().to_string(), text);
}

#[test]
fn each_other_flaw_is_caught_by_the_mishap_that_it_needs() {
    assert!(finding::<NO_NAME_SYNC>(Trial::Power).contains("the rename of map.new to map"));
    assert!(finding::<WRITES_IN_PLACE>(Trial::Power).contains("The power fails"));
    assert!(finding::<NO_SYNC_AT_OPEN>(Trial::Power).contains("The process dies"));
    assert!(finding::<IGNORES_FAILED_SYNC>(Trial::Io).contains("I/O call"));
    assert!(finding::<IGNORES_CHECKSUM>(Trial::Damage).contains("of map"));
}

#[test]
fn the_audit_tells_needed_syncs_from_redundant_ones() {
    let audit = |spec| PLAN.audit(&spec, &mut |_| ControlFlow::Continue(())).unwrap();
    let sound = audit(Rewriter::<SOUND>::SPEC);
    assert!(sound.len() == 3 && sound.iter().all(|site| site.caught), "{sound:?}");
    let wasteful = audit(Rewriter::<SYNCS_TWICE>::SPEC);
    let missed: Vec<_> =
        wasteful.iter().filter(|site| !site.caught).map(|site| site.used).collect();
    assert_eq!(missed.len(), 2, "either sync stands in for the other");
    assert_eq!((missed[0].ordered_nothing, missed[1].ordered_nothing), (0, missed[1].calls));
}
