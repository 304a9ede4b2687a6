//! What each protocol writes and waits for, its limits, and the traces.

use nvstore_emulator::LINE;
use nvstore_engine_inp::{INP, NVM_INP};
use nvstore_loc::Protocol::*;
use nvstore_loc::{
    Counters, Error, Hardware, Image, MAX_TRANSACTION_BLOCKS, Machine, Protocol, Size, Workload,
};

fn hardware(protocol: Protocol) -> Hardware {
    Hardware { log_bytes: 4 << 20, ..Hardware::paper(protocol) }
}

fn boot(hardware: Hardware, blocks: usize) -> Machine {
    Machine::boot(Image::new(hardware, &vec![0; blocks * LINE]).unwrap())
}

fn write(machine: &mut Machine, blocks: impl IntoIterator<Item = u64>, byte: u8) {
    machine.begin().unwrap();
    for block in blocks {
        machine.store(block * LINE as u64, &[byte; LINE]).unwrap();
    }
}

fn commit_all(hardware: Hardware, transactions: &[&[u64]]) -> Counters {
    let mut machine = boot(hardware, 16);
    for blocks in transactions {
        write(&mut machine, blocks.iter().copied(), 1);
        machine.commit().unwrap();
    }
    machine.take_counters()
}

#[test]
fn eight_blocks_take_two_groups_and_perhaps_a_record() {
    let expected = [(Baseline, 0, 0), (SWal, 11, 2), (HWal, 11, 2), (EcWal, 10, 1), (Kiln, 0, 2)];
    for (protocol, log_writes, fences) in expected {
        let counters = commit_all(hardware(protocol), &[&[0, 1, 2, 3, 4, 5, 6, 7]]);
        assert_eq!((counters.log_writes, counters.fences), (log_writes, fences), "{protocol}");
    }
}

#[test]
fn a_commit_record_costs_one_write_of_memory() {
    let [record, count] = [HWal, EcWal].map(|protocol| commit_all(hardware(protocol), &[&[0]]));
    // Three lookups, eight words with their work, the flush, and the write.
    assert_eq!(count.cycles, 30 + 7 + 16 + 21 + 168);
    assert_eq!(record.cycles, count.cycles + 168);
}

#[test]
fn a_window_logs_only_the_last_version_of_each_block() {
    let window: [&[u64]; 4] = [&[0, 1, 2, 3], &[0, 5], &[1, 2, 3], &[4]];
    let counters = commit_all(Hardware { degree: 4, ..hardware(LocWal) }, &window);
    // Six blocks, one of pairs, and with the first transaction's bare count two of metadata.
    let Counters { coalesced, pairs, log_writes, fences, .. } = counters;
    assert_eq!((coalesced, pairs, log_writes, fences), (4, 2, 9, 1));
}

#[test]
fn an_abort_uncovers_the_version_before_it() {
    for protocol in &Protocol::ALL[1..] {
        let (mut machine, mut byte) = (boot(hardware(*protocol), 1), [0]);
        write(&mut machine, [0], 1);
        machine.commit().unwrap();
        write(&mut machine, [0], 2);
        machine.abort().unwrap();
        machine.load(0, &mut byte).unwrap();
        assert_eq!((byte, machine.durable()), ([1], 1), "{protocol}");
        assert_eq!(machine.cut_power().recover().data(), [1; LINE], "{protocol}");
    }
}

#[test]
fn the_largest_transaction_commits_and_a_larger_one_is_aborted() {
    const MOST: u64 = MAX_TRANSACTION_BLOCKS as u64;
    for &protocol in &Protocol::ALL[1..] {
        let mut machine = boot(Hardware::paper(protocol), MAX_TRANSACTION_BLOCKS + 1);
        write(&mut machine, 0..MOST, 1);
        machine.commit().unwrap();
        write(&mut machine, 0..MOST, 2);
        let error = machine.store(MOST * LINE as u64, &[2]).unwrap_err();
        assert!(error.to_string().contains("more than the 32768 logged blocks"), "{error}");
        assert!(matches!(machine.commit(), Err(Error::NoTransaction)));
        let image = machine.cut_power().recover();
        let (written, rest) = image.data().split_at(MAX_TRANSACTION_BLOCKS * LINE);
        assert!(written.iter().all(|&byte| byte == 1) && rest == [0; LINE], "{protocol}");
    }
}

#[test]
fn bad_settings_and_instructions_are_refused() {
    let refusal = |hardware| Image::new(hardware, &[0]).err().unwrap().to_string();
    for degree in [0, 129] {
        let expected = format!("the speculation degree is {degree}; use 1 to 128");
        assert_eq!(refusal(Hardware { degree, ..hardware(LocWal) }), expected);
    }
    assert!(refusal(Hardware { banks: 0, ..hardware(Kiln) }).contains("banks"));
    assert!(refusal(Hardware { log_bytes: 0, ..hardware(HWal) }).contains("log size"));
    assert!("x-wal".parse::<Protocol>().unwrap_err().to_string().contains("LOC-Kiln"));

    let mut machine = boot(hardware(Baseline), 1);
    assert!(matches!(machine.store(0, &[1]), Err(Error::NoTransaction)));
    assert!(matches!(machine.load(u64::MAX, &mut [0]), Err(Error::OutOfBounds { .. })));
    machine.begin().unwrap();
    assert!(matches!(machine.store(60, &[1; 5]), Err(Error::OutOfBounds { .. })));
    assert!(matches!(machine.begin(), Err(Error::InTransaction)));
    assert!(matches!(machine.flush(), Err(Error::InTransaction)));
    assert!(matches!(machine.abort(), Err(Error::CannotAbort)));
}

fn small(workload: Workload) -> Size {
    Size { data_bytes: 128 << 10, operations: workload.operations(), transactions: 40 }
}

/// A replay fails unless recovery gives the bytes that the real code wrote.
#[test]
fn every_trace_replays_under_every_protocol() {
    for workload in Workload::ALL {
        let trace = workload.trace(small(workload), 1, &NVM_INP).unwrap();
        assert!(
            trace == workload.trace(small(workload), 1, &NVM_INP).unwrap(),
            "{workload} varies"
        );
        let runs = Protocol::ALL.map(|protocol| trace.replay(hardware(protocol)).unwrap().counters);
        let program = |run: &Counters| (run.transactions, run.accesses, run.program_bytes);
        assert!(runs.iter().all(|run| program(run) == program(&runs[0])), "{workload}");
        assert!(runs[0].program_bytes > 0, "{workload}");
    }
}

#[test]
fn an_engine_with_files_cannot_be_traced() {
    let outcome = Workload::Engine.trace(small(Workload::Engine), 1, &INP);
    assert!(matches!(outcome, Err(Error::Untraceable)));
}
