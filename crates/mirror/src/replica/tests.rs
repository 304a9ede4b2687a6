//! Cuts a replica's power at every fence.

use super::*;
use crate::roles::Member;
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_net::Address;

const LOG_SIZE: u64 = 4096;

fn at(number: u64) -> Position {
    Position { number, run: 1, ..Position::default() }
}

fn body(changes: &[(&str, Change)]) -> Vec<u8> {
    let mut body = Vec::new();
    changes.iter().for_each(|&(name, change)| point::push(&mut body, name, change));
    body
}

fn open(sim: &Sim) -> Replica {
    let home = sim.storage(Access::ReadWrite);
    Replica::open(&home, &home, LOG_SIZE).unwrap()
}

fn data(sim: &Sim) -> Image {
    sim.image().into_iter().filter(|(name, _)| name.starts_with(DATA)).collect()
}

/// Takes copies in place and staged, and points that grow, cut, rename and wrap the log. Tells
/// `acknowledge` of each position as it becomes durable, and `applied` once the files have it.
fn follow(replica: &mut Replica, mut acknowledge: impl FnMut(), mut applied: impl FnMut()) {
    let primary = Member { name: "a".into(), address: Address::loopback(1), id: 1 };
    let (epoch, mode) = Default::default();
    replica.promise(Roles { store: 1, epoch, mode, primary, mirror: None }).unwrap();
    let mut number = 0;
    for (name, fill) in [("first", 100), ("second", 200)] {
        replica.begin_copy(&[(name.into(), 700)]).unwrap();
        replica.copy(&body(&[(name, Change::Write { offset: 9, bytes: &[fill; 600] })])).unwrap();
        replica.finish_copy(at(number)).unwrap();
        acknowledge();
        applied();
        for round in 0..12u8 {
            let (bytes, len) = (&[round + 1; 300][..], 400 + u64::from(round % 3) * 500);
            let changes = match round {
                11 => vec![(name, Change::Rename { to: "renamed" })],
                _ => vec![
                    (name, Change::Resize { len }),
                    (name, Change::Write { offset: len - 300, bytes }),
                    (name, Change::Write { offset: 3, bytes: &bytes[..20] }),
                ],
            };
            if round == 11 {
                replica.checkpoint().unwrap();
            }
            number += 1;
            replica.append(at(number), &body(&changes)).and_then(|()| replica.fence()).unwrap();
            acknowledge();
            replica.apply().unwrap();
            applied();
        }
        replica.checkpoint().unwrap();
        number += 1;
    }
}

#[test]
fn a_power_cut_leaves_exactly_one_position_and_none_before_the_last_acknowledged() {
    for medium in [Medium::Tmpfs, Medium::Disk] {
        let sim = Sim::new(medium, Image::new());
        sim.start_trace();
        let (mut steps, mut acknowledged, mut states) = (Vec::new(), Vec::new(), Vec::new());
        let note = || {
            steps.extend(sim.take_trace());
            acknowledged.push(steps.len());
        };
        follow(&mut open(&sim), note, || states.push(data(&sim)));
        steps.extend(sim.take_trace());

        let mut cuts = 0;
        for (made, image) in nvstore_crash::power_cuts(&steps, 12) {
            let after = Sim::new(medium, image);
            let found = open(&after).position().map(|position| position.number as usize);
            let promised = acknowledged.iter().rposition(|&step| step <= made);
            assert!(found >= promised, "{medium}, step {made}: {found:?} < {promised:?}");
            assert!(
                found.is_none_or(|found| data(&after) == states[found]),
                "{medium}, step {made}"
            );
            cuts += 1;
        }
        assert!(cuts > 300, "{cuts}");
    }
}
