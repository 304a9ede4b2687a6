//! The pool on its own: allocating, changing and reading blocks, under each commit protocol.

mod common;

use nvstore_engine_core::Config;
use nvstore_nvm_alloc::{Geometry, Pool, PoolOptions, Protocol, Ptr, Purpose};
use std::hint::black_box;
use tempfile::TempDir;

/// Blocks that are live at any time. Each iteration works on the next.
const BLOCKS: usize = 256;

struct Fixture {
    pool: Pool,
    blocks: Vec<Ptr>,
    turn: usize,
    _folder: TempDir,
}

impl Fixture {
    fn new(protocol: Protocol, len: usize) -> Self {
        let Config { chunk_size, log_size, max_size, .. } = Config::default();
        let geometry = Geometry { chunk_size, log_size };
        let options = PoolOptions { owner: "bench", geometry, protocol, max_size };
        let folder = common::folder();
        let mut pool = Pool::open(&common::storage(&folder), &options).unwrap();
        let blocks = (0..BLOCKS).map(|_| pool.allocate(Purpose::Table, len).unwrap().0).collect();
        pool.sync().unwrap();
        Self { pool, blocks, turn: 0, _folder: folder }
    }

    /// The next block's position, and a byte that differs from the one it had last time.
    fn next(&mut self) -> (usize, u8) {
        self.turn += 1;
        (self.turn % BLOCKS, (self.turn / BLOCKS) as u8)
    }

    fn replace(&mut self, len: usize) {
        let (position, byte) = self.next();
        let (block, payload) = self.pool.allocate(Purpose::Table, len).unwrap();
        payload.fill(byte);
        self.pool.free(std::mem::replace(&mut self.blocks[position], block));
        self.pool.sync().unwrap();
    }

    fn edit(&mut self) {
        let (position, byte) = self.next();
        self.pool.edit(self.blocks[position]).unwrap()[300..400].fill(byte);
        self.pool.sync().unwrap();
    }

    fn read(&mut self) {
        let (position, _) = self.next();
        black_box(self.pool.read(self.blocks[position]).unwrap());
    }
}

fn main() {
    let mut criterion = common::brief().configure_from_args();
    let mut measure = |name: String, protocol, len, step: fn(&mut Fixture, usize)| {
        let mut fixture = None;
        criterion.bench_function(&format!("pool/{name}"), |bencher| {
            let fixture = fixture.get_or_insert_with(|| Fixture::new(protocol, len));
            bencher.iter(|| step(fixture, len));
        });
    };
    for protocol in Protocol::ALL {
        for len in [64, 1000, 100_000] {
            measure(format!("allocate-and-free-{len}/{protocol}"), protocol, len, Fixture::replace);
        }
        measure(format!("edit-100/{protocol}"), protocol, 1000, |fixture, _| fixture.edit());
    }
    measure("read-1000".into(), Protocol::default(), 1000, |fixture, _| fixture.read());
    criterion.final_summary();
}
