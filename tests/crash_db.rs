//! The `Db` itself under the crash lab: creation, partitions, tables, range deletes, compaction
//! and backup. An adapter presents it as an engine.

use nvstore::{Db, EngineKind, Error, Options, Result, Table, Ticket, WriteTx};
use nvstore_crash::conformance::{self, Place};
use nvstore_crash::{Plan, Tally, Trial};
use nvstore_emulator::{Access, Medium, Storage};
use nvstore_engine_core::journal::Op;
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Event, KeyRange, Visitor, checksum,
};
use std::ops::ControlFlow;

/// Keys from this one on go in a named table.
const SECOND_TABLE: &[u8] = b"k050";

struct Adapter {
    /// `None` once closed.
    open: Option<(Db, Option<Table>)>,
    backup: Storage,
    /// The open transaction, encoded. It is replayed and rolled back to answer each call.
    pending: Vec<u8>,
    chores: [Event; 2],
    /// The last deferred commit, if commits are deferred.
    ticket: Option<Ticket>,
}

const fn spec<const KIND: usize, const PARTITIONS: usize, const DEFERS: bool>() -> EngineSpec {
    let open = |storage: &Storage, config: &Config| {
        let options = Options::new().engine(EngineKind::ALL[KIND]).partitions(PARTITIONS);
        let backup = storage.scoped("backup.");
        if backup.exists("nvstore")? && storage.access() == Access::ReadWrite {
            options.clone().open_on(backup.clone(), config.clone())?.check()?;
        }
        let protocol = if DEFERS { "speculative:2".parse()? } else { config.protocol };
        let db =
            options.open_on(storage.scoped("store."), Config { protocol, ..config.clone() })?;
        let (second, chores) = (db.existing_table("second")?, [("compact", 0), ("backup", 0)]);
        let (ticket, pending) = (DEFERS.then(|| db.durable_ticket()), Vec::new());
        let adapter = Adapter { open: Some((db, second)), backup, pending, chores, ticket };
        Ok(Box::new(adapter) as Box<dyn Engine>)
    };
    EngineSpec { open, ..nvstore::ENGINES[KIND] }
}

/// Ends a transaction that only looks.
enum Stop<T> {
    Answer(T),
    Failed(Error),
}

impl<T> From<Error> for Stop<T> {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Adapter {
    fn db(&self) -> &Db {
        &self.open.as_ref().unwrap().0
    }

    fn table(&self, key: &[u8]) -> Option<&Table> {
        let (db, second) = self.open.as_ref().unwrap();
        if key < SECOND_TABLE { Some(db) } else { second.as_ref() }
    }

    fn apply(&self, tx: &mut WriteTx, op: Op) -> Result<bool> {
        let Some(table) = self.table(op.key()) else { return Ok(false) };
        match (op, &mut tx.table(table)?) {
            (Op::Put { key, value }, tx) => tx.put(key, value).map(|()| true),
            (Op::Patch { key, offset, bytes }, tx) => tx.patch(key, offset, bytes),
            (Op::Delete { key }, tx) => tx.delete_range(key..=key).map(|count| count == 1),
        }
    }

    fn replay(&self, tx: &mut WriteTx) -> Result<()> {
        Op::decode_each(&self.pending, &mut |op| self.apply(tx, op).map(drop))
    }

    fn look<T>(&self, look: impl FnOnce(&mut WriteTx) -> Result<T>) -> Result<T> {
        let stop = self.db().write_deferred(|tx| {
            Err::<(), _>(Stop::Answer(self.replay(tx).and_then(|()| look(tx))?))
        });
        match stop.unwrap_err() {
            Stop::Answer(answer) => Ok(answer),
            Stop::Failed(error) => Err(error),
        }
    }

    fn record(&mut self, op: Op) -> Result<bool> {
        let changed = self.look(|tx| self.apply(tx, op))?;
        if changed { op.encode(&mut self.pending).map(|()| true) } else { Ok(false) }
    }

    /// A backup must hold what the store does, and replaces the one before.
    fn back_up(&self) -> Result<()> {
        if self.backup.exists("nvstore")? {
            self.backup.rename("nvstore", "nvstore.new")?;
            self.backup.sync_names()?;
        }
        self.db().backup_on(&self.backup)?;
        let copy = Options::new().open_on(self.backup.clone(), Config::tiny())?;
        let records = |db: &Db| db.iter().collect::<Result<Vec<_>>>();
        assert_eq!(
            (records(&copy)?, copy.table_names()?),
            (records(self.db())?, self.db().table_names()?)
        );
        Ok(())
    }
}

impl Engine for Adapter {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        match self.table(key) {
            None => Ok(false),
            Some(table) if self.pending.is_empty() => table.get_into(key, value),
            Some(table) => self.look(|tx| tx.table(table)?.get_into(key, value)),
        }
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.table(key).is_none() {
            self.open.as_mut().unwrap().1 = Some(self.db().table("second")?);
        }
        self.record(Op::Put { key, value }).map(drop)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.record(Op::Patch { key, offset, bytes })
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.record(Op::Delete { key })
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let (mut records, bounds) = (Vec::new(), (range.low, range.high));
        for table in [&[], SECOND_TABLE].into_iter().filter_map(|key| self.table(key)) {
            let all = |records: nvstore::Iter| match direction {
                Direction::Forward => records.collect::<Result<Vec<_>>>(),
                Direction::Backward => records.rev().collect(),
            };
            let found = match self.pending.is_empty() {
                true => all(table.range::<&[u8]>(bounds))?,
                false => self.look(|tx| all(tx.table(table)?.range::<&[u8]>(bounds)))?,
            };
            let at = if direction == Direction::Forward { records.len() } else { 0 };
            records.splice(at..at, found);
        }
        let _ = records.iter().try_for_each(|(key, value)| visit(key, value));
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        // Chores come first, so that one which fails leaves the transaction uncommitted.
        match checksum(&self.pending, 0) % if self.ticket.is_some() { 9 } else { 5 } {
            _ if self.pending.is_empty() => return Ok(()),
            0 => self.db().compact().map(|()| self.chores[0].1 += 1)?,
            1 => self.back_up().map(|()| self.chores[1].1 += 1)?,
            _ => {}
        }
        match self.ticket {
            Some(_) => self.ticket = Some(self.db().write_deferred(|tx| self.replay(tx))?.1),
            None => self.db().write(|tx| self.replay(tx))?,
        }
        self.pending.clear();
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.pending.clear();
        Ok(())
    }

    /// Trusts a ticket that is reported durable, so that the lab checks the report.
    fn sync(&mut self) -> Result<()> {
        let waiting = self.ticket.filter(|&ticket| self.db().durable_ticket() < ticket);
        waiting.map_or(Ok(()), |ticket| self.db().wait_durable(ticket))
    }

    fn check(&self) -> Result<()> {
        self.db().check()
    }

    fn events(&self) -> Vec<Event> {
        self.chores.to_vec()
    }

    fn close(&mut self) -> Result<()> {
        let (db, second) = self.open.take().unwrap();
        drop(second);
        db.close()
    }
}

/// `NVSTORE_CRASH_OPS` and `NVSTORE_CRASH_SEED` lengthen and vary the run.
fn plan(ops: u64) -> Plan {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    Plan {
        seed: setting("NVSTORE_CRASH_SEED", 1),
        ops: setting("NVSTORE_CRASH_OPS", ops) as usize,
        states: 0,
    }
}

fn survives(spec: EngineSpec) {
    conformance::check(&spec, &Config::tiny(), Place::Simulated(Medium::Tmpfs), 6, 1).unwrap();
    // The commit protocol is the engine's own affair, and is tested there.
    let spec =
        EngineSpec { capabilities: Capabilities { protocols: false, ..spec.capabilities }, ..spec };
    let mut tally = Tally::default();
    for (trial, ops) in [(Trial::Power, 30), (Trial::Io, 20), (Trial::Damage, 30)] {
        let violation =
            plan(ops).run(&spec, &[trial], &mut tally, &mut |_| ControlFlow::Continue(()));
        violation.inspect(|violation| panic!("{violation}"));
    }
    assert!(tally.reached["compact"] > 0 && tally.reached["backup"] > 0, "{:?}", tally.reached);
    println!("{}: {} states, {:?}", spec.name, tally.states(), tally.reached);
}

macro_rules! each_engine {
    ($($(#[$slow:meta])? $name:ident: $kind:ident, $partitions:literal;)*) => {$(
        #[test]
        $(#[$slow])?
        fn $name() {
            survives(spec::<{ EngineKind::$kind as usize }, $partitions, false>());
        }
    )*};
}

each_engine! {
    inp: Inp, 2;
    cow: Cow, 3;
    #[ignore = "slow"]
    log: Log, 2;
    nvm_inp: NvmInp, 2;
    nvm_inp_with_one_partition: NvmInp, 1;
    #[ignore = "slow"]
    nvm_cow: NvmCow, 2;
    #[ignore = "slow"]
    nvm_log: NvmLog, 2;
}

#[test]
fn deferred_commits_in_one_partition() {
    survives(spec::<{ EngineKind::NvmInp as usize }, 1, true>());
}

#[test]
fn deferred_commits_across_partitions() {
    survives(spec::<{ EngineKind::NvmInp as usize }, 2, true>());
}

#[test]
fn every_sync_of_the_db_is_needed() {
    let spec = spec::<{ EngineKind::Cow as usize }, 2, false>();
    let sites = plan(60)
        .audit(&spec, &mut |_| ControlFlow::Continue(()))
        .unwrap_or_else(|found| panic!("{found}"));
    let own: Vec<_> =
        sites.iter().filter(|audited| audited.site.file().starts_with("src/")).collect();
    assert!(own.len() >= 5 && own.iter().all(|audited| audited.caught), "{own:#?}");
}
