//! Nodes on real sockets and files, through the public API.

use nvstore::{Db, EngineKind, Error, Options};
use nvstore_mirror::{Client, Config, Content, MAX_SYNC, Mode, Node, Role};
use std::time::{Duration, Instant};
use tempfile::TempDir;

fn cluster(nodes: usize, adjust: impl FnOnce(&mut Config)) -> (TempDir, Config) {
    let home = TempDir::new().unwrap();
    let mut config = Config::local(home.path(), nodes).unwrap();
    config.patience = Duration::from_secs(60);
    adjust(&mut config);
    (home, config)
}

fn start(config: &Config, name: &str) -> Node {
    Node::start(config, name).unwrap()
}

fn wait_for(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn settle(nodes: &[&Node]) {
    wait_for(|| {
        let all = Vec::from_iter(nodes.iter().map(|node| node.status()));
        let has_mirror = all.iter().any(|status| status.role == Role::Mirror);
        has_mirror && all.iter().all(|status| status.is_ready && status.position == all[0].position)
    });
}

fn contents(db: &Db) -> nvstore::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    db.check().and_then(|()| db.iter().collect())
}

fn message<T>(outcome: Result<T, impl ToString>) -> String {
    outcome.err().expect("it is refused").to_string()
}

#[test]
fn every_engine_is_mirrored_through_growth_compaction_and_large_commits() {
    let engines = EngineKind::ALL.into_iter().filter(|engine| engine.is_nvm_aware());
    for (engine, (partitions, mode)) in
        engines.zip([(3, Mode::SyncFlush), (1, Mode::Sync), (2, Mode::Async)])
    {
        let options = Options::new().engine(engine).partitions(partitions);
        let (_home, config) = cluster(3, |config| {
            (config.content, config.mode) = (Content::Store(options.into()), mode)
        });
        let [a, b, c] = ["a", "b", "c"].map(|name| start(&config, name));
        let db = a.db().unwrap();
        db.put("larger than the log", vec![7; 20 << 20]).unwrap();
        db.write(|tx| (0..2000u32).try_for_each(|key| tx.put(key.to_be_bytes(), [1; 300])))
            .unwrap();
        db.delete("larger than the log").unwrap();
        db.compact().unwrap();
        let ((), ticket) = db.write_deferred(|tx| tx.put("deferred", "too")).unwrap();
        db.wait_durable(ticket).unwrap();
        settle(&[&a, &b, &c]);
        let expected = contents(&db).unwrap();
        assert_eq!(expected.len(), 2001);
        assert!([b, c].iter().all(|node| node.read(contents).unwrap() == expected), "{engine}");
    }
}

#[test]
fn a_mirror_shows_each_confirmed_commit_whole_while_threads_write() {
    let (_home, config) =
        cluster(2, |config| config.content = Content::Store(Options::new().partitions(4).into()));
    let [a, b] = ["a", "b"].map(|name| start(&config, name));
    let db = a.db().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..3u8 {
            let (db, b) = (&db, &b);
            scope.spawn(move || {
                for round in 0..40u8 {
                    db.write(|tx| (0..4).try_for_each(|part| tx.put([thread, part], [round])))
                        .unwrap();
                    let seen = b.read(contents).unwrap();
                    assert!(
                        seen.chunks(4).all(|parts| parts.iter().all(|part| part.1 == parts[0].1))
                    );
                    assert!(seen.contains(&(vec![thread, 0], vec![round])));
                }
            });
        }
    });
    assert!(matches!(b.read(|db| db.put("a", "b")), Err(Error::ReadOnly)));
    assert!(matches!(b.read(|_| b.read(contents)), Err(Error::Reentered)));
    assert!(message(b.db()).contains("the primary is a"));
}

#[test]
fn a_deposed_primary_confirms_nothing_and_gets_only_what_it_missed() {
    let (_home, config) = cluster(2, |_| {});
    let [a, b] = ["a", "b"].map(|name| start(&config, name));
    let old = a.db().unwrap();
    old.write(|tx| (0..4000u32).try_for_each(|key| tx.put(key.to_be_bytes(), [1; 1000]))).unwrap();
    b.promote(false).unwrap();
    assert!(matches!(old.put("late", ""), Err(Error::Unavailable(_) | Error::Unconfirmed(_))));
    b.db().unwrap().put("new", "primary").unwrap();

    settle(&[&a, &b]);
    assert!(matches!(old.get("new"), Err(Error::Unavailable(_))));
    assert_eq!(a.read(contents).unwrap(), b.read(contents).unwrap());
    assert_eq!(a.read(|db| db.get("late")).unwrap(), None);
    assert!((1..100_000).contains(&a.status().copied_bytes), "{:?}", a.status());
}

#[test]
fn nodes_that_stop_cleanly_need_no_copy_and_a_new_one_is_copied_while_writes_go_on() {
    let (_home, config) = cluster(3, |_| {});
    let [a, b, c] = ["a", "b", "c"].map(|name| start(&config, name));
    a.db()
        .unwrap()
        .write(|tx| (0..8000u32).try_for_each(|key| tx.put(key.to_be_bytes(), [1; 1000])))
        .unwrap();
    settle(&[&a, &b, &c]);
    [c, a, b].into_iter().for_each(|node| node.stop().unwrap());
    std::fs::remove_dir_all(&config.nodes[2].dir).unwrap();

    let [a, b, c] = ["a", "b", "c"].map(|name| start(&config, name));
    let (db, mut turn) = (a.db().unwrap(), 0u32);
    while !c.status().is_ready {
        turn += 1;
        db.put((turn * 997 % 9000).to_be_bytes(), [turn as u8; 1000]).unwrap();
    }
    settle(&[&a, &b, &c]);
    assert_eq!(c.read(contents).unwrap(), contents(&db).unwrap());
    assert!(b.status().copied_bytes == 0 && c.status().copied_bytes > 8_000_000);
}

#[test]
fn only_force_promotes_a_backup_or_drops_a_mirror() {
    let (_home, mut config) = cluster(3, |_| {});
    let [a, b, c] = ["a", "b", "c"].map(|name| start(&config, name));
    a.db().unwrap().put("kept", "").unwrap();
    settle(&[&a, &b, &c]);
    assert!(message(c.promote(false)).contains("not an up-to-date mirror"));
    drop((a, b));

    config.patience = Duration::from_millis(200);
    let a = start(&config, "a");
    wait_for(|| a.db().is_ok_and(|db| matches!(db.put("lost", ""), Err(Error::Unavailable(_)))));
    assert!(message(a.promote(false)).contains("go on alone"));
    drop(a);

    c.promote(true).unwrap();
    c.db().unwrap().put("after", "").unwrap();
    assert_eq!(contents(&c.db().unwrap()).unwrap().len(), 2);
}

#[test]
fn a_store_goes_in_and_out_and_another_clusters_node_changes_nothing() {
    let (home, config) = cluster(2, |_| {});
    let store = |name: &str| home.path().join(name);
    Db::open(store("in")).unwrap().put("seeded", "yes").unwrap();
    Options::new().engine(EngineKind::Log).open(store("traditional")).unwrap();
    assert!(
        message(Node::seed(&config, "a", &store("traditional"))).contains("cannot be mirrored")
    );
    Node::seed(&config, "a", &store("in")).unwrap();
    let [a, b] = ["a", "b"].map(|name| start(&config, name));
    Client::new(&config).unwrap().put("sent", "by a client").unwrap();
    assert!(message(Node::start(&config, "a")).contains("locked"));
    drop(a);

    let mut other = config.clone();
    other.nodes.truncate(1);
    other.nodes[0].dir = store("other");
    let stranger = start(&other, "a");
    stranger.db().unwrap().put("strange", "").unwrap();
    wait_for(|| b.status().state.contains("different stores"));
    drop(b);

    assert!(message(Db::open(&config.nodes[1].dir)).contains("not a store"));
    Node::extract(&config, "b", &store("out")).unwrap();
    let keys = contents(&Db::open(store("out")).unwrap()).unwrap().into_iter().map(|(key, _)| key);
    assert!(keys.eq([&b"seeded"[..], b"sent"]));
    other.nodes[0].dir = store("in");
    drop(stranger);
    assert!(message(Node::start(&other, "a")).contains("is not a node's"));
}

#[test]
fn no_lost_or_misplaced_directory_passes_for_the_data() {
    let (home, mut config) = cluster(2, |config| {
        config.nodes[0].log_dir = Some(config.nodes[0].dir.with_extension("log"))
    });
    let [a, b] = ["a", "b"].map(|name| start(&config, name));
    a.db().unwrap().put("kept", "").unwrap();
    drop((a, b));
    let mut unmounted = config.clone();
    unmounted
        .nodes
        .iter_mut()
        .for_each(|node| node.dir = home.path().join("empty").join(&node.name));
    assert!(message(Node::start(&unmounted, "a")).contains("its directory lacks"));

    // The real b could still be promoted, so not even a write that changes nothing is confirmed.
    config.patience = Duration::from_millis(300);
    let (a, stranger) = (start(&config, "a"), start(&unmounted, "b"));
    wait_for(|| stranger.status().is_ready);
    assert!(a.db().and_then(|db| db.delete("absent")).is_err() && !a.status().is_ready);
}

#[test]
fn a_primary_can_move_to_another_address() {
    let (_home, mut config) = cluster(2, |_| {});
    for value in ["before", "after"] {
        let [a, b] = ["a", "b"].map(|name| start(&config, name));
        Client::new(&config).unwrap().put("key", value).unwrap();
        assert_eq!(b.read(|db| db.get("key")).unwrap().unwrap(), value.as_bytes());
        drop(a);
        config.nodes[0].address = nvstore_net::testing::free_address().unwrap();
    }
}

#[test]
fn a_region_keeps_only_what_was_synced() {
    let (_home, config) = cluster(2, |config| config.content = Content::Region(8 << 20));
    let [a, b] = ["a", "b"].map(|name| start(&config, name));
    let region = a.region().unwrap();
    region.write(100, b"synced, not").unwrap();
    region.msync(100..106).unwrap();
    assert!(matches!(region.msync(0..MAX_SYNC as u64), Err(Error::TooLarge { .. })));
    assert!(message(region.write(u64::MAX, b"x")).contains("pass the end"));
    assert!(message(a.db()).contains("holds the other"));
    (0..6).try_for_each(|_| region.msync(4 << 20..(8 << 20) - 20)).unwrap();

    drop(a);
    assert!(matches!(region.msync(0..1), Err(Error::Unavailable(_))));
    b.promote(false).unwrap();
    let mut found = [9; 11];
    b.region().unwrap().read(100, &mut found).unwrap();
    assert_eq!(&found, b"synced\0\0\0\0\0");
}

#[test]
fn a_primary_can_be_used_from_async_code() {
    let (_home, config) = cluster(2, |_| {});
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let [a, b] = ["a", "b"].map(|name| start(&config, name));
        a.db().unwrap().put("from", "a task").unwrap();
        assert!(b.read(|db| db.get("from")).unwrap().is_some());
    });
}

#[test]
fn a_settings_file_is_read_as_typed_and_its_faults_are_named() {
    let home = TempDir::new().unwrap();
    let load = |text: &str| {
        std::fs::write(home.path().join("c.toml"), text).unwrap();
        Config::load(home.path().join("c.toml"))
    };
    let config =
        load("\u{feff}mode = ' Sync '\r\nmax_lag = '1 MiB'\r\n\r\n[[node]]\r\nname = 'a'\r\n")
            .unwrap();
    assert_eq!((config.mode, config.max_lag), (Mode::Sync, 1 << 20));
    assert_eq!(
        (config.nodes[0].address.port(), &config.nodes[0].dir),
        (7101, &home.path().join("a"))
    );
    for (text, cause) in [
        ("", "0 nodes"),
        ("\nmode = 'fast'", "line 2: unknown mode"),
        ("modes = 'sync'", "unknown field `modes`"),
        ("engine = 'cow'\n[[node]]\nname = 'a'", "cannot be mirrored"),
        ("patience = '0s'\n[[node]]\nname = 'a'", "patience is"),
        ("[[node]]\nname = '../a'", "use 1 to 64 letters"),
        ("[[node]]\nname = 'a'\n[[node]]\nname = 'A'", "share a name"),
    ] {
        assert!(message(load(text)).contains(cause), "{text}");
    }
    let open = load("[[node]]\nname = 'a'\naddress = 'db1.example:7101'").unwrap();
    assert!(message(Node::start(&open, "a")).contains("needs mutual TLS"));
    assert!(!open.nodes[0].dir.exists());
}
