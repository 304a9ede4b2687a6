//! Commits that return before they are durable.

use crate::{each_db, in_memory, on_disk, records};
use nvstore::{Db, EngineKind, Error, Options, Protocol, Result, Ticket};
use nvstore_crash::power_cuts;
use nvstore_emulator::sim::{Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::Config;
use std::thread;

fn shapes() -> impl Iterator<Item = Options> {
    let shape = |engine| [1, 3].map(|count| Options::new().engine(engine).partitions(count));
    EngineKind::ALL.into_iter().flat_map(shape)
}

fn open_on(options: &Options, sim: &Sim, protocol: Protocol) -> Db {
    let config = Config { protocol, ..Config::tiny() };
    options.clone().open_on(sim.storage(Access::ReadWrite), config).unwrap()
}

/// Adds one key, and counts them in another.
fn add(db: &Db, number: u8) -> Result<Ticket> {
    let written = db.write_deferred(|tx| {
        tx.put([0, number], [number; 30]).and_then(|()| tx.put("count", [number + 1]))
    });
    written.map(|((), ticket)| ticket)
}

#[test]
fn a_power_cut_leaves_a_prefix_with_every_ticket_that_was_reported_durable() {
    for (options, medium) in
        shapes().zip([Medium::Tmpfs, Medium::Disk, Medium::Disk].iter().cycle())
    {
        let sim = Sim::new(*medium, Image::new());
        sim.start_trace();
        let db = open_on(&options, &sim, "speculative:5".parse().unwrap());
        // After how many steps of the trace each commit was first reported durable.
        let (mut steps, mut tickets, mut reported) = (sim.take_trace(), Vec::new(), Vec::new());
        for number in 0..24 {
            tickets.push(add(&db, number).unwrap());
            match number % 12 {
                2 => assert!(
                    db.write_deferred(|tx| tx.put("count", "").and(Err::<(), _>(Error::Full)))
                        .is_err()
                ),
                6 => db.wait_durable(tickets[usize::from(number)]).unwrap(),
                9 => assert!(!db.delete("absent").unwrap()),
                _ => {}
            }
            steps.extend(sim.take_trace());
            let durable = tickets.iter().filter(|&&ticket| ticket <= db.durable_ticket()).count();
            assert!(tickets.len() - durable < 5);
            reported.resize(durable, steps.len());
        }
        let mut lost_some = false;
        for (made, image) in power_cuts(&steps, 3) {
            let kept = records(&open_on(&options, &Sim::new(*medium, image), Protocol::Eager));
            let count = kept.len().saturating_sub(1) as u8;
            let added = (0..count).map(|number| (vec![0, number], vec![number; 30]));
            let counter = (count > 0).then(|| (b"count".to_vec(), vec![count]));
            assert!(kept.into_iter().eq(added.chain(counter)), "{options:?}, step {made}");
            assert!(usize::from(count) >= reported.iter().filter(|&&at| at <= made).count());
            lost_some |= made == steps.len() && count < 24;
        }
        assert!(lost_some, "{options:?}");
    }
}

#[test]
fn a_window_of_commits_takes_one_fence() {
    let sim = Sim::new(Medium::Tmpfs, Image::new());
    let db = open_on(&Options::new(), &sim, "speculative:16".parse().unwrap());
    db.put("key", [0; 100]).unwrap();
    sim.start_trace();
    (1..=48).for_each(|value| _ = db.write_deferred(|tx| tx.put("key", [value; 100])).unwrap());
    let steps = sim.take_trace();
    assert_eq!(steps.iter().filter(|step| matches!(step, Step::Fence { .. })).count(), 3);
}

#[test]
fn every_call_copes_with_commits_that_wait() {
    each_db(|db| {
        add(db, 0)?;
        assert_eq!((db.get("count")?, db.iter().count()), (Some(vec![1]), 2));
        let calls: [&dyn Fn() -> Result<()>; 5] = [
            &|| db.check(),
            &|| db.compact(),
            &|| db.backup(in_memory().path()),
            &|| db.put("count", "0"),
            &|| db.write(|_| Ok(())),
        ];
        for (number, call) in (1..).zip(calls) {
            let ticket = add(db, number)?;
            assert!(db.durable_ticket() < ticket);
            let inside = db.read(|_| db.wait_durable(ticket));
            assert!(matches!(inside, Err(Error::Reentered)));
            call()?;
            assert_eq!(db.durable_ticket(), ticket);
        }
        assert_eq!(records(db).len(), 7);
        Ok(())
    });
}

#[test]
fn closing_makes_all_durable_and_ends_the_tickets() {
    for options in shapes() {
        let directory = on_disk();
        let db = options.open(&directory).unwrap();
        thread::scope(|scope| {
            for thread in 0..4 {
                let db = &db;
                scope.spawn(move || {
                    for number in thread * 20..(thread + 1) * 20 {
                        let ticket = add(db, number).unwrap();
                        match number % 7 {
                            0 => db.wait_durable(ticket).unwrap(),
                            1 => db.put("count", "").unwrap(),
                            2 => db.write(|tx| tx.put("count", "")).unwrap(),
                            _ => continue,
                        }
                        assert!(ticket <= db.durable_ticket());
                    }
                });
            }
        });
        let ticket = add(&db, 80).unwrap();
        drop(db);
        let db = Db::open(&directory).unwrap();
        assert_eq!(records(&db).len(), 82);
        assert!(matches!(db.wait_durable(ticket), Err(Error::Invalid(_))));
        assert_eq!(ticket.partial_cmp(&db.durable_ticket()), None);
    }
}
