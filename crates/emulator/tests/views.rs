//! Views of regions and files stay readable whatever their writer does.

use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Error, Medium, Storage};
use std::path::Path;

const LEN: u64 = 1 << 16;

fn on_every_medium(test: impl Fn(&Storage)) {
    test(&Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite));
    let parents = ["/dev/shm", env!("CARGO_TARGET_TMPDIR")].map(Path::new);
    for parent in parents.into_iter().filter(|parent| parent.is_dir()) {
        let directory = tempfile::tempdir_in(parent).unwrap();
        test(&Storage::open(directory.path(), Access::ReadWrite).unwrap());
    }
}

#[test]
fn a_region_is_never_cut_below_a_view_which_outlives_it() {
    on_every_medium(|storage| {
        let mut region = storage.create_region("region").unwrap();
        region.resize(LEN).unwrap();
        region.write(LEN - 4, b"last").unwrap();
        region.fence().unwrap();
        let mut short = region.view().unwrap();
        assert!(matches!(short.write(0, b"no"), Err(Error::ReadOnly)));
        let lent = short.read(LEN - 4, 4).unwrap();

        region.resize(8 * LEN).unwrap();
        let long = region.view().unwrap();
        assert!(matches!(short.read(LEN, 1), Err(Error::Corrupt(_))));
        assert!(matches!(region.resize(LEN), Err(Error::Invalid(_))));
        assert_eq!(long.read(8 * LEN - 1, 1).unwrap(), [0]);
        drop(long);
        region.resize(LEN).unwrap();
        assert!(matches!(region.resize(LEN - 1), Err(Error::Invalid(_))));
        drop(region);
        assert_eq!(lent, b"last");
    });
}

#[test]
fn a_view_of_a_file_only_reads() {
    on_every_medium(|storage| {
        let mut file = storage.create_file("file").unwrap();
        file.write(0, b"old").unwrap();
        let (mut view, mut read) = (file.view(), [0; 3]);
        file.write(3, b"new").unwrap();
        drop(file);
        view.read(0, &mut read).unwrap();
        assert_eq!(&read, b"old");
        assert!(matches!(view.read(3, &mut read), Err(Error::Corrupt(_))));
        assert!(matches!(view.write(0, b"no"), Err(Error::ReadOnly)));
    });
}
