//! The timed loops. Every read copies its value out, and is checked.

use super::data::{FIELD, Keys, Record};
use super::model::{Kind, Op};
use crate::stores::{Put, Store};
use anyhow::{Result, ensure};
use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

const SCAN_LENGTH: usize = 50;

/// Calls `work` with 0, 1 and so on, until `count` or the deadline. Returns how often: at least
/// once, unless `count` is zero.
#[inline]
pub fn until(
    deadline: Instant,
    count: usize,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<usize> {
    let mut done = 0;
    while done < count && (done == 0 || Instant::now() < deadline) {
        // The more that has been done, the less often the clock is read.
        let end = count.min(done + 1 + (done / 64).min(255));
        (done..end).try_for_each(&mut work)?;
        done = end;
    }
    Ok(done)
}

/// Follows a scan: copies each value out, and notes whether the keys keep their order.
#[derive(Default)]
pub struct Trail {
    pub records: usize,
    pub disordered: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Trail {
    #[inline]
    pub fn visit(&mut self, key: &[u8], value: &[u8], reverse: bool) {
        let ordered = if reverse { key < &self.key[..] } else { key > &self.key[..] };
        self.disordered |= self.records > 0 && !ordered;
        self.records += 1;
        key.clone_into(&mut self.key);
        value.clone_into(black_box(&mut self.value));
    }
}

/// One thread's buffers.
#[derive(Default)]
pub struct Player {
    /// Where a scan may end early.
    pub last_key: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
    found: Vec<u8>,
    trail: Trail,
}

impl Player {
    #[inline]
    pub fn play(&mut self, store: &dyn Store, keys: Keys, op: &Op) -> Result<()> {
        let (record, field) = (&op.record, usize::from(op.field));
        let key = keys.of(record.id, &mut self.key);
        match op.kind {
            Kind::Get => expect(op, store.get(key, &mut self.found)?.then_some(&self.found)),
            Kind::Put => store.put(key, record.value(&mut self.value)),
            Kind::Patch => {
                let bytes = record.field(field, &mut self.value);
                store.patch(key, field * FIELD, bytes, &mut self.found)
            }
            Kind::Delete => store.delete(key),
            Kind::Scan => {
                let (trail, mut began_well) = (&mut self.trail, false);
                trail.records = 0;
                store.scan(key, SCAN_LENGTH, &mut |found, value| {
                    began_well |=
                        trail.records == 0 && found == key && record.matches(field, value);
                    trail.visit(found, value, false);
                })?;
                let whole = trail.records == SCAN_LENGTH || trail.key == self.last_key;
                let right = began_well && whole && !trail.disordered;
                ensure!(right, "a wrong scan from record {}", record.id);
                Ok(())
            }
        }
    }
}

#[inline]
fn expect(Op { record, field, .. }: &Op, found: Option<&Vec<u8>>) -> Result<()> {
    let right = found
        .map_or(!record.present, |value| record.present && record.matches((*field).into(), value));
    ensure!(right, "a wrong read of record {}", record.id);
    Ok(())
}

/// Lends the keys and values of records, as [`Store::put_many`] wants them.
pub fn lend(keys: Keys, records: &[Record], put: Put) -> Result<()> {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    records
        .iter()
        .try_for_each(|record| put(keys.of(record.id, &mut key), record.value(&mut value)))
}

/// How far each script got, and the time that all took.
pub type Played = (Vec<usize>, Duration);

pub fn on_threads(
    store: &dyn Store,
    keys: Keys,
    scripts: &[Vec<Op>],
    last_key: &[u8],
    limit: Duration,
) -> Result<Played> {
    let ready = Barrier::new(scripts.len());
    let play = |script: &Vec<Op>| {
        let mut player = Player { last_key: last_key.to_vec(), ..Player::default() };
        ready.wait();
        let start = Instant::now();
        let done = until(start + limit, script.len(), |at| player.play(store, keys, &script[at]));
        (done, start, Instant::now())
    };
    let ends: Vec<_> = thread::scope(|scope| {
        let others = Vec::from_iter(scripts[1..].iter().map(|script| scope.spawn(|| play(script))));
        let joined = others.into_iter().map(|other| other.join().expect("no thread panics"));
        [play(&scripts[0])].into_iter().chain(joined).collect()
    });
    let (first, last) = (ends.iter().map(|end| end.1).min(), ends.iter().map(|end| end.2).max());
    let time = first.zip(last).map(|(first, last)| last - first).unwrap_or_default();
    Ok((ends.into_iter().map(|end| end.0).collect::<Result<_>>()?, time))
}

/// Plays scripts of gets and puts, each as a tokio task.
pub fn on_tasks(
    store: &Arc<dyn Store>,
    keys: Keys,
    scripts: &[Vec<Op>],
    limit: Duration,
) -> Result<Played> {
    let (runtime, scripts) = (tokio::runtime::Runtime::new()?, scripts.to_vec());
    let start = Instant::now();
    let task = |script: Vec<Op>| {
        let store = store.clone();
        runtime.spawn(async move {
            let (mut key, mut value, mut done) = (Vec::new(), Vec::new(), 0);
            for op in script.iter().take_while(|_| start.elapsed() < limit) {
                let (store, key) = (store.clone(), keys.of(op.record.id, &mut key).to_vec());
                match op.kind {
                    Kind::Put => store.put_async(key, op.record.value(&mut value).to_vec()).await?,
                    _ => expect(op, store.get_async(key).await?.as_ref())?,
                }
                done += 1;
            }
            Ok(done)
        })
    };
    let tasks = Vec::from_iter(scripts.into_iter().map(task));
    let done = tasks.into_iter().map(|task| runtime.block_on(task)?).collect::<Result<_>>()?;
    Ok((done, start.elapsed()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stores::{self, Setup};
    use crate::work::model::{Mix, Model};

    #[test]
    fn a_stale_value_fails_reads_scans_and_verification() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let cell = crate::cells::Cell { records: 100, ..crate::cells::all(false).remove(0) };
        let setup = Setup::new(&cell, folder.path().into(), 1 << 20, 1);
        let (store, mut model) = (stores::open("lmdb", &setup)?, Model::new(&cell));
        model.records.iter_mut().for_each(|record| record.present = true);
        store.fill(&|put| lend(cell.keys, &model.records, put))?;

        let put = model.scripts(Mix::Uniform { percent: 100 }, 1, 1, 0)[0][0];
        model.apply(&[put]);
        let mut player = Player { last_key: model.last_key(), ..Player::default() };
        let mut play = |kind| player.play(&*store, cell.keys, &Op { kind, ..put });
        assert!(play(Kind::Get).is_err() && play(Kind::Scan).is_err());
        assert!(model.verify(&*store).is_err());
        [Kind::Put, Kind::Get, Kind::Scan].into_iter().try_for_each(play)?;
        model.verify(&*store).map(drop)
    }
}
