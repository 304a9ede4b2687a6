//! Volumes on real directories, as a user has them.

use nvstore::{EngineKind, Options};
use nvstore_emulator::sim::{Fault, Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_tiering::Tiers;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn folders() -> (tempfile::TempDir, [(&'static str, PathBuf); 2]) {
    let root = tempfile::tempdir().unwrap();
    let tiers = ["fast", "slow"].map(|name| (name, root.path().join(name)));
    tiers.iter().for_each(|(_, path)| std::fs::create_dir(path).unwrap());
    (root, tiers)
}

fn write(tiers: &Tiers, offset: u64, bytes: &[u8]) {
    let storage = tiers.storage();
    let mut file = storage.open_file("v").or_else(|_| storage.create_file("v")).unwrap();
    file.write(offset, bytes).and_then(|()| file.sync()).unwrap();
}

fn contents(tiers: &Tiers) -> Vec<u8> {
    let file = tiers.storage().open_file("v").unwrap();
    let mut bytes = vec![0; file.len() as usize];
    file.read(0, &mut bytes).map(|()| bytes).unwrap()
}

fn refusal<T>(outcome: nvstore::Result<T>) -> String {
    outcome.err().expect("it was accepted").to_string()
}

#[test]
fn a_store_is_read_and_written_while_its_files_move() {
    for engine in [EngineKind::Inp, EngineKind::Cow, EngineKind::Log] {
        let ((_root, paths), is_done) = (folders(), AtomicBool::new(false));
        let open = |tiers: &Tiers| tiers.open_store(Options::new().engine(engine)).unwrap();
        let tiers = Tiers::open(&paths).unwrap();
        let db = open(&tiers);
        assert!(refusal(tiers.open_store(Options::new())).contains("locked"));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..200u32 {
                    db.put(number.to_be_bytes(), [number as u8; 3000]).unwrap();
                    assert_eq!(
                        db.get((number / 2).to_be_bytes()).unwrap().unwrap()[0],
                        (number / 2) as u8
                    );
                }
                is_done.store(true, Relaxed);
            });
            for (tier, _) in paths.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                tiers.move_all(tier).unwrap();
            }
        });
        drop(db);
        tiers.move_all("slow").unwrap();
        drop(tiers);
        assert_eq!(
            std::fs::read_dir(&paths[0].1).unwrap().count(),
            3,
            "only the catalog and the mark stay"
        );
        let db = open(&Tiers::open(&[paths[1].clone(), paths[0].clone()]).unwrap());
        (0..200u32).for_each(|it| {
            assert_eq!(db.get(it.to_be_bytes()).unwrap().unwrap(), [it as u8; 3000])
        });
    }
}

#[test]
fn a_destination_that_goes_missing_leaves_the_volume_whole() {
    let (_root, paths) = folders();
    let tiers = Tiers::open(&paths).unwrap();
    write(&tiers, 0, &[1; 50_000]);
    tiers.begin_move("v", "slow").unwrap();
    assert!(!tiers.copy("v", 3).unwrap());
    drop(tiers);
    let tiers = Tiers::open(&paths[..1]).unwrap();
    assert_eq!((contents(&tiers), &tiers.volumes()[0].moving), (vec![1; 50_000], &None));
    drop(tiers);

    let tiers = Tiers::open(&paths).unwrap();
    tiers.begin_move("v", "slow").unwrap();
    write(&tiers, 20_000, &[2; 40_000]);
    drop(tiers);
    assert!(refusal(Tiers::open(&paths[..1])).contains("latest writes"));
    let tiers = Tiers::open(&paths).unwrap();
    std::fs::remove_dir_all(&paths[1].1).unwrap();
    assert!(refusal(tiers.resume()).contains("stays where it was"));
    assert!(refusal(tiers.move_volume("v", "slow")).contains("stays where it was"));
    drop(tiers);
    assert_eq!(
        contents(&Tiers::open(&paths[..1]).unwrap()),
        [vec![1; 20_000], vec![2; 40_000]].concat()
    );
}

#[test]
fn a_full_destination_stops_the_move_and_not_the_writer() {
    let sims = [(); 2].map(|()| Sim::new(Medium::Disk, Image::new()));
    let named = ["a", "b"]
        .into_iter()
        .zip(&sims)
        .map(|(name, sim)| (name.into(), sim.storage(Access::ReadWrite)));
    let tiers = Tiers::over(named.collect()).unwrap();
    write(&tiers, 0, &[1; 10_000]);
    tiers.begin_move("v", "b").unwrap();
    write(&tiers, 5000, &[2; 5000]);
    sims[1].inject(Some(Fault::NoSpace(0)));
    write(&tiers, 10_000, &[3; 5000]);
    assert!(refusal(tiers.move_volume("v", "b")).contains("no room"));
    assert_eq!(contents(&tiers), [[1; 5000], [2; 5000], [3; 5000]].concat());
    assert!(sims[1].image().len() == 1 && tiers.volumes()[0].moving.is_none());
}

#[test]
fn wrong_directories_are_refused_and_nothing_is_removed() {
    let ((_root, paths), (_other_root, others)) = (folders(), folders());
    let tiers = Tiers::open(&paths).unwrap();
    write(&tiers, 0, b"kept");
    tiers.move_volume("v", "slow").unwrap();
    assert!(refusal(tiers.move_volume("w", "slow")).contains("no volume"));
    assert!(refusal(tiers.move_volume("v", "tape")).contains("fast, slow"));
    assert!(refusal(Tiers::open(&paths)).contains("in use"));
    drop((tiers, Tiers::open(&others).unwrap()));

    assert!(refusal(Tiers::open(&paths[1..])).contains("tiers.catalog"));
    assert!(refusal(Tiers::open(&paths[..1])).contains("\"slow\" is needed"));
    assert!(
        refusal(Tiers::open(&[("slow", &paths[0].1), ("fast", &paths[1].1)])).contains("lacks")
    );
    assert!(
        refusal(Tiers::open(&[("a", &paths[0].1), ("b", &others[0].1)])).contains("another set")
    );
    assert!(
        refusal(Tiers::open(&[
            ("fast", &paths[0].1),
            ("slow", &paths[1].1),
            ("more", &others[1].1)
        ]))
        .contains("another set")
    );
    drop(nvstore::Db::open(others[0].1.join("plain")).unwrap());
    assert!(refusal(Tiers::open(&[("a", others[0].1.join("plain"))])).contains("not on tiers"));
    assert_eq!(contents(&Tiers::open(&paths).unwrap()), b"kept");
}

#[test]
fn the_manager_moves_nothing_that_is_idle() {
    let (_root, paths) = folders();
    let tiers = Tiers::open(&paths).unwrap();
    write(&tiers, 0, &[1; 10_000]);
    assert!((0..3).all(|_| tiers.balance().unwrap().is_empty()));
    tiers.begin_move("v", "slow").unwrap();
    assert_eq!(tiers.balance().unwrap()[0].tier, "slow");
}

#[test]
fn an_nvm_aware_engine_is_refused_and_a_traditional_one_can_follow() {
    let (_root, paths) = folders();
    let tiers = Tiers::open(&paths).unwrap();
    let message = refusal(tiers.open_store(Options::new()));
    assert!(message.contains("NVM-aware engine"), "{message}");
    tiers.open_store(Options::new().engine(EngineKind::Cow)).unwrap();
}

#[test]
fn an_old_copy_of_the_catalogs_tier_removes_nothing() {
    let (root, paths) = folders();
    let (tiers, copy) = (Tiers::open(&paths).unwrap(), root.path().join("copy"));
    write(&tiers, 0, b"kept");
    std::fs::create_dir(&copy).unwrap();
    for file in std::fs::read_dir(&paths[0].1).unwrap().flatten() {
        std::fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    tiers.move_all("slow").unwrap();
    drop(tiers);
    assert!(
        refusal(Tiers::open(&[("fast", &copy), ("slow", &paths[1].1)])).contains("an old copy")
    );
    assert_eq!(contents(&Tiers::open(&paths).unwrap()), b"kept");
}

#[test]
fn a_sync_notices_that_the_destination_has_gone() {
    let (_root, paths) = folders();
    let tiers = Tiers::open(&paths).unwrap();
    write(&tiers, 0, b"old");
    tiers.begin_move("v", "slow").unwrap();
    std::fs::remove_dir_all(&paths[1].1).unwrap();
    write(&tiers, 0, b"new");
    drop(tiers);
    assert_eq!(contents(&Tiers::open(&paths[..1]).unwrap()), b"new");
}

#[test]
fn a_volume_can_leave_the_catalogs_tier_when_that_is_full() {
    let sims = [(); 2].map(|()| Sim::new(Medium::Disk, Image::new()));
    let named = |index: usize| (index.to_string(), sims[index].storage(Access::ReadWrite));
    let tiers = Tiers::over(vec![named(0), named(1)]).unwrap();
    write(&tiers, 0, &[1; 10_000]);
    sims[0].inject(Some(Fault::NoSpace(0)));
    tiers.move_all("1").unwrap();
    assert_eq!((contents(&tiers), &*tiers.volumes()[0].tier), (vec![1; 10_000], "1"));
}
