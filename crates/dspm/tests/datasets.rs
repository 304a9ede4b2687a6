//! Mapped datasets on real sockets. The nodes are in one process, so only one at a time maps.

#![cfg(target_os = "linux")]

use nvstore_dspm::apps::KeyValue;
use nvstore_dspm::{Config, Dataset, Error, Memory, Mode, Node, PageState, Pointer, Shape, retry};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tempfile::TempDir;

fn page() -> usize {
    Shape::new(1).page_size as usize
}

/// Pages in chunks of four, so that every node owns some.
fn shape(pages: usize) -> Shape {
    Shape::new((pages * page()) as u64).chunk_size(4 * page() as u64)
}

fn cluster(count: usize, adjust: impl FnOnce(&mut Config)) -> (TempDir, Config, Vec<Node>) {
    let home = TempDir::new().unwrap();
    let mut config = Config::local(home.path(), count).unwrap();
    (config.patience, config.migration) = (Duration::from_secs(60), false);
    adjust(&mut config);
    let nodes = start(&config);
    (home, config, nodes)
}

fn start(config: &Config) -> Vec<Node> {
    config.nodes.iter().map(|node| Node::start(config, &node.name).unwrap()).collect()
}

fn message<T>(outcome: Result<T, Error>) -> String {
    outcome.err().expect("it is refused").to_string()
}

fn wait_for(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Through one long borrow, so that each page takes a real fault.
fn fill(data: &mut Dataset, byte: u8) {
    retry(|| data.write(|memory| memory.slice_mut(0, memory.size()).map(|bytes| bytes.fill(byte))))
        .unwrap();
}

fn sum(memory: &Memory) -> Result<usize, Error> {
    memory
        .slice::<u8>(0, memory.size())
        .map(|bytes| bytes.iter().map(|&byte| usize::from(byte)).sum())
}

fn copies(nodes: &[Node]) -> u64 {
    nodes.iter().flat_map(|node| node.status().datasets).map(|(.., pages)| pages).sum()
}

#[test]
fn pointers_hold_on_another_node_after_a_restart_with_one_node_wiped() {
    let (_home, config, nodes) = cluster(3, |_| {});
    nodes[0].create("list", shape(40)).unwrap();
    let link = |memory: &mut Memory| {
        (1..40).try_for_each(|to| {
            *memory.at_mut((to - 1) * page())? = memory.pointer::<u64>(to * page());
            Ok(())
        })
    };
    nodes[1].open("list").unwrap().write(link).unwrap();
    drop(nodes);
    std::fs::remove_dir_all(&config.nodes[1].dir).unwrap();

    let nodes = start(&config);
    let mut list = nodes[2].open("list").unwrap();
    assert!(copies(&nodes) >= 2 * 39);
    let length = |memory: &Memory| {
        let (mut at, mut length) = (memory.pointer::<Pointer<u64>>(0), 0);
        while !at.is_null() {
            let next = memory.get(at)?.address();
            (at, length) = (zerocopy::transmute!(next), length + 1);
        }
        assert_eq!(
            std::ptr::from_ref(memory.at::<u8>(0)?).addr() as u64,
            memory.pointer::<u8>(0).address()
        );
        Ok(length)
    };
    assert_eq!(list.read(length).unwrap(), 40);
    assert!(matches!(nodes[0].open("list"), Err(Error::AddressTaken { .. })));
}

#[test]
fn pages_change_state_and_stores_vanish_unless_committed() {
    let (_home, _, nodes) = cluster(2, |_| {});
    nodes[0].create("data", shape(12)).unwrap();
    fill(&mut nodes[1].open("data").unwrap(), 1);
    let mut data = nodes[0].open("data").unwrap();
    assert_eq!(data.page_state(5 * page()), Some(PageState::Redundant));
    assert_eq!(data.read(sum).unwrap(), 12 * page());
    assert_eq!(data.page_state(5 * page()), Some(PageState::Committed));

    let store = |memory: &mut Memory| {
        memory.slice_mut::<u8>(0, 12 * page()).map(|bytes| bytes[5 * page()] = 9)
    };
    data.edit(store).unwrap();
    assert_eq!(data.page_state(5 * page()), Some(PageState::Dirty));
    assert_eq!(data.read(sum).unwrap(), 12 * page() + 8);
    data.rollback().unwrap();
    assert!(data.write(|memory| store(memory).and(memory.at::<u64>(1).map(drop))).is_err());
    let panicking =
        std::panic::AssertUnwindSafe(|| data.write::<()>(|memory| panic!("{:?}", store(memory))));
    assert!(std::panic::catch_unwind(panicking).is_err());
    assert_eq!(data.read(sum).unwrap(), 12 * page());
    (2..4).for_each(|byte| fill(&mut data, byte));
    drop(data);
    assert_eq!(nodes[1].open("data").unwrap().read(sum).unwrap(), 36 * page());
}

#[test]
fn a_single_writer_acquires_first_and_a_local_commit_sends_nothing() {
    let (_home, _, nodes) = cluster(2, |_| {});
    nodes[0].create("data", shape(8).mode(Mode::SingleWriter).degree(1)).unwrap();
    let mut data = nodes[0].open("data").unwrap();
    let store =
        |memory: &mut Memory| memory.slice_mut::<u8>(page() - 1, 2).map(|bytes| bytes.fill(1));
    assert!(message(data.write(store)).contains("not acquired"));
    data.acquire([0..1, page()..page() + 1]).and_then(|()| data.write(store)).unwrap();
    assert!(nodes.iter().all(|node| node.status().messages == 0));
    assert_eq!(data.read(sum).unwrap(), 2);
}

#[test]
fn eviction_keeps_the_degree_and_a_chunk_moves_to_its_user() {
    let (_home, mut config, nodes) = cluster(4, |config| config.capacity = 40 * page() as u64);
    nodes[0].create("data", shape(48)).unwrap();
    fill(&mut nodes[0].open("data").unwrap(), 1);
    wait_for(|| nodes[0].status().datasets[0].2 <= 40);
    assert!(copies(&nodes) >= 2 * 48);
    drop(nodes);
    std::fs::remove_dir_all(&config.nodes[1].dir).unwrap();

    (config.capacity, config.migration) = (u64::MAX, true);
    let nodes = start(&config);
    let mut data = nodes[3].open("data").unwrap();
    assert_eq!(retry(|| data.read(sum)).unwrap(), 48 * page());
    let mut byte = 1u8;
    wait_for(|| {
        byte = byte.wrapping_add(1);
        fill(&mut data, byte);
        nodes[3].status().chunks == 12
    });
}

#[test]
fn each_refusal_names_its_cause() {
    let (_home, mut config, nodes) = cluster(2, |_| {});
    let create = |name, shape| nodes[1].create(name, shape);
    assert!(matches!(nodes[0].open("absent"), Err(Error::UnknownDataset(_))));
    assert!(
        message(create("data", shape(1).degree(3)))
            .contains("a degree of 3 is impossible with 2 nodes")
    );
    assert!(message(create("data", shape(0))).contains("1 byte to 1 TiB"));
    assert!(message(create("a/b", shape(1))).contains("letters"));
    create("data", shape(600).degree(1)).unwrap();
    assert!(message(create("data", shape(9))).contains("another shape"));
    let mut data = nodes[1].open("data").unwrap();
    assert!(
        message(create("other", shape(1).address(data.shape().address.unwrap())))
            .contains("taken by \"data\"")
    );
    assert!(
        message(
            data.write(|memory| memory.slice_mut(0, memory.size()).map(|bytes| bytes.fill(1u8)))
        )
        .contains("over the limit")
    );
    assert!(message(data.fetch(0..usize::MAX)).contains("pass the end"));
    assert!(
        message(nodes[1].barrier("alone", 1, Duration::ZERO)).contains("a did not reach step 1")
    );
    drop(data);
    drop(nodes);

    let mut nodes = start(&config);
    let mut data = nodes[0].open("data").unwrap();
    nodes.pop();
    assert!(message(data.read(sum)).contains("b cannot be reached"));
    drop((data, nodes));

    let (dir, aside) = (&config.nodes[1].dir, config.nodes[1].dir.with_extension("aside"));
    std::fs::rename(dir, &aside).unwrap();
    let nodes = start(&config);
    wait_for(|| nodes[0].status().obstacle.is_some_and(|why| why.contains("memory that b had")));
    drop(nodes);
    std::fs::remove_dir_all(dir).and_then(|()| std::fs::rename(&aside, dir)).unwrap();
    let nodes = start(&config);
    nodes[0].abandon(&["data"]).unwrap();
    nodes[0].open("data").unwrap().read(sum).unwrap();
    drop(nodes);

    std::fs::remove_dir_all(dir).unwrap();
    let nodes = start(&config);
    nodes[1].abandon(&["data"]).unwrap();
    assert!(matches!(nodes[1].open("data"), Err(Error::UnknownDataset(_))));
    drop(nodes);
    config.nodes.swap(0, 1);
    assert!(message(Node::start(&config, "a")).contains("as node 1 of the list"));
}

#[test]
fn the_key_value_store_agrees_with_a_map_until_it_is_full() {
    let (_home, _, nodes) = cluster(2, |_| {});
    nodes[0].create("table", shape(24)).unwrap();
    let (mut model, mut found, mut refusals) = (BTreeMap::new(), Vec::new(), 0);
    for node in &nodes {
        let mut table = KeyValue::new(node.open("table").unwrap()).unwrap();
        for turn in 0..1500usize {
            let (key, value) =
                ((turn * 37 % 211).to_be_bytes(), vec![turn as u8; turn * turn % (page() / 3)]);
            assert_eq!(table.get(&key, &mut found).unwrap().then_some(&found), model.get(&key));
            if turn % 5 == 0 {
                assert_eq!(table.delete(&key).unwrap(), model.remove(&key).is_some());
                continue;
            }
            match table.put(&key, &value) {
                Ok(()) => drop(model.insert(key, value)),
                Err(error) => {
                    refusals += usize::from(matches!(error, Error::Store(nvstore::Error::Full)))
                }
            }
        }
    }
    assert!(refusals > 0 && model.len() > 50);
}
