//! Commits that write their own number in several places, so that part of one shows.

use nvstore::{Error, Result};
use nvstore_mirror::Service;

pub const REGION: u64 = 20_000;
const PLACES: [u64; 3] = [0, 4090, 19_000];
const KEYS: [&str; 4] = ["a", "b", "c", "d"];

fn value(commit: u64) -> Vec<u8> {
    commit.to_le_bytes().repeat(1 + (commit * commit % 150) as usize)
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().unwrap())
}

/// Makes the commit that `begin` numbers, given the last one.
pub fn commit(service: &Service, is_region: bool, begin: impl FnOnce(u64) -> u64) -> Result<u64> {
    if is_region {
        let (region, mut last) = (service.region()?, [0; 8]);
        region.read(0, &mut last)?;
        let commit = begin(number(&last));
        PLACES.iter().try_for_each(|&at| region.write(at, &commit.to_le_bytes().repeat(50)))?;
        // Never synced, so no other node may ever see it.
        region.write(10_000, &[1])?;
        let synced = region.gmsync(PLACES.map(|at| at..at + 400));
        // Its stores stay in this handle, which the next commit builds on.
        return synced.map(|()| commit);
    }
    let db = service.db()?;
    let commit = db.write(|tx| {
        let commit = begin(tx.get(KEYS[0])?.map_or(0, |last| number(&last)));
        KEYS.iter().try_for_each(|key| tx.put(key, value(commit))).map(|()| commit)
    })?;
    if commit % 40 == 0 {
        db.compact()?;
    }
    Ok(commit)
}

/// The last commit on any node. Panics if it shows in part.
pub fn read(service: &Service, is_region: bool) -> Result<u64> {
    if is_region {
        let mut bytes = vec![0; REGION as usize];
        service.read_region(0, &mut bytes)?;
        let last = number(&bytes);
        assert!(
            PLACES.iter().all(|&at| bytes[at as usize..][..400] == last.to_le_bytes().repeat(50))
        );
        assert_eq!(bytes[10_000], 0);
        return Ok(last);
    }
    service.read(|db| {
        let values = KEYS.iter().map(|key| db.get(key)).collect::<Result<Vec<_>, Error>>()?;
        let last = values[0].as_ref().map_or(0, |last| number(last));
        assert!(values.iter().all(|found| *found == (last > 0).then(|| value(last))));
        Ok(last)
    })
}
