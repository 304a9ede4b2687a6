//! Regions and files on real media.

use nvstore_emulator::{Access, Error, Medium, Storage};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const GROWN: u64 = 5 << 20;

/// Writes in every way, and finds it all again after reopening. Returns the medium.
fn round_trip(directory: &Path) -> Medium {
    let storage = Storage::open(directory, Access::ReadWrite).unwrap();
    let mut region = storage.create_region("region").unwrap();
    region.resize(4096).unwrap();
    region.write(3, b"cached").unwrap();
    region.flush(3, 6).unwrap();
    region.resize(GROWN).unwrap();
    region.write_nt(GROWN - 64, &[9; 64]).unwrap();
    region.write_nt(101, b"unaligned").unwrap();
    region.fence().unwrap();
    drop(region);

    let region = storage.open_region("region").unwrap();
    assert_eq!(region.read(3, 6).unwrap(), b"cached");
    assert_eq!(region.read(101, 9).unwrap(), b"unaligned");
    assert_eq!(region.read(GROWN - 64, 64).unwrap(), [9; 64]);
    assert!(matches!(region.read(region.len() - 1, 2), Err(Error::Corrupt(_))));
    assert!(matches!(region.read(u64::MAX, 2), Err(Error::Corrupt(_))));
    region.medium().unwrap()
}

#[test]
fn a_region_round_trips_on_the_build_directory() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    assert_eq!(
        round_trip(directory.path()),
        nvstore_emulator::room(directory.path()).unwrap().medium
    );
    let mode = directory.path().join("region").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn shared_memory_is_detected_as_tmpfs() {
    assert_eq!(round_trip(tempfile::tempdir_in("/dev/shm").unwrap().path()), Medium::Tmpfs);
}

#[test]
#[ignore = "needs NVSTORE_DAX_DIR: a directory on a filesystem mounted with -o dax"]
fn a_real_dax_filesystem_is_detected() {
    let parent = std::env::var_os("NVSTORE_DAX_DIR").expect("NVSTORE_DAX_DIR is not set");
    let medium = round_trip(tempfile::tempdir_in(parent).unwrap().path());
    assert!(matches!(medium, Medium::Dax { .. }), "found {medium}");
}

#[test]
#[ignore = "overwrites the device in NVSTORE_DAX_DEVICE, such as /dev/dax0.0"]
fn a_real_dax_device_is_detected() {
    let device = std::env::var_os("NVSTORE_DAX_DEVICE").expect("NVSTORE_DAX_DEVICE is not set");
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(device, directory.path().join("region")).unwrap();
    let medium = round_trip(directory.path());
    assert!(matches!(medium, Medium::DeviceDax { .. }), "found {medium}");
}

#[test]
fn a_read_only_region_keeps_its_writes_to_itself() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("region"), b"stored").unwrap();
    let storage = Storage::open(&directory, Access::ReadOnly).unwrap();
    let mut region = storage.open_region("region").unwrap();
    region.write(0, b"replay").unwrap();
    assert_eq!(region.read(0, 6).unwrap(), b"replay");
    assert_eq!(std::fs::read(directory.path().join("region")).unwrap(), b"stored");
    assert!(matches!(storage.open_file("region").unwrap().write(0, b"x"), Err(Error::ReadOnly)));
    assert!(matches!(storage.create_file("other"), Err(Error::ReadOnly)));
}

#[test]
fn a_volatile_region_keeps_its_bytes_and_regrows_zeroed() {
    let storage = Storage::open("/", Access::ReadOnly).unwrap();
    let mut region = storage.volatile_region(8).unwrap();
    region.write(0, &[1; 8]).unwrap();
    region.resize(4).unwrap();
    region.resize(GROWN).unwrap();
    assert_eq!(region.read(0, 8).unwrap(), [1, 1, 1, 1, 0, 0, 0, 0]);
}

/// Detection asks for a mapping that most filesystems refuse.
#[test]
fn detecting_a_medium_leaves_the_mappings_of_other_threads_alone() {
    let storage = Storage::open("/", Access::ReadOnly).unwrap();
    std::thread::scope(|scope| {
        let detector = scope.spawn(|| {
            for _ in 0..2000 {
                nvstore_emulator::room(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap();
            }
        });
        while !detector.is_finished() {
            // Large enough to get a mapping of its own, and so to land in any hole.
            let filled = std::thread::spawn(|| vec![7u8; 1 << 20]).join().unwrap();
            storage.volatile_region(1 << 20).unwrap().write(0, &filled).unwrap();
            assert_eq!(filled.last(), Some(&7));
        }
    });
}
