//! The device model against counts worked out by hand.

use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Counts, Hierarchy, Medium, Probe, Profile, Region, Storage};

const LINE: u64 = 64;

/// Four sets of two ways: lines 0, 4 and 8 compete for one set.
fn small_cache() -> Profile {
    Profile { cache_bytes: 512, cache_ways: 2, ..Profile::with_latency(100.0, 1.0) }
}

fn probed(profile: &Profile, hierarchy: Hierarchy) -> (Storage, Probe) {
    let probe = Probe::new(profile, hierarchy).unwrap();
    let storage = Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite);
    (storage.with_probe(probe.clone()), probe)
}

fn count(profile: &Profile, accesses: impl FnOnce(&mut Region)) -> Counts {
    let (storage, probe) = probed(profile, Hierarchy::NvmOnly);
    let mut region = storage.create_region("region").unwrap();
    region.resize(1 << 16).unwrap();
    accesses(&mut region);
    probe.counts()
}

fn read_lines(region: &Region, lines: &[u64]) {
    for line in lines {
        region.read(line * LINE, 1).unwrap();
    }
}

#[test]
fn a_read_loads_each_line_that_it_touches_once() {
    let counts = count(&small_cache(), |region| {
        region.read(60, 72).unwrap(); // lines 0, 1 and 2
        region.read(64, 64).unwrap();
        region.read(500, 0).unwrap();
    });
    assert_eq!(counts, Counts { loads: 3, sequential_loads: 2, ..Counts::default() });
}

#[test]
fn the_least_recently_used_line_of_a_set_is_evicted() {
    // 8 evicts 4, since 0 was used later. Then 0 hits, and 4 misses.
    assert_eq!(count(&small_cache(), |region| read_lines(region, &[0, 4, 0, 8, 0, 4])).loads, 4);
    // Three lines in turn through two ways never hit.
    assert_eq!(count(&small_cache(), |region| read_lines(region, &[0, 4, 8, 0, 4, 8])).loads, 6);
}

#[test]
fn a_dirty_line_is_stored_once_when_it_is_evicted() {
    let counts = count(&small_cache(), |region| {
        region.write(0, &[1; 8]).unwrap();
        region.write(8, &[2; 8]).unwrap();
        read_lines(region, &[0, 4, 8, 12]);
    });
    assert_eq!((counts.loads, counts.stores), (4, 1));
}

#[test]
fn a_flush_stores_dirty_lines_only_and_keeps_them_cached() {
    let counts = count(&small_cache(), |region| {
        region.write(0, &[1; 100]).unwrap();
        region.flush(0, 192).unwrap();
        region.fence().unwrap();
        region.flush(0, 64).unwrap();
        read_lines(region, &[0, 1]);
    });
    assert_eq!((counts.loads, counts.stores, counts.flushes, counts.fences), (2, 2, 4, 1));
}

#[test]
fn a_non_temporal_write_loads_nothing_and_leaves_nothing_cached() {
    let counts = count(&small_cache(), |region| {
        read_lines(region, &[1]);
        region.write_nt(0, &[1; 256]).unwrap();
        region.fence().unwrap();
        read_lines(region, &[1]);
    });
    assert_eq!((counts.loads, counts.stores, counts.flushes), (2, 4, 0));
}

#[test]
fn stores_to_one_internal_line_merge_in_the_write_buffer() {
    let optane = Profile::named("optane", 0.0).unwrap();
    let writes = |stride: u64| {
        let write = |region: &mut Region| {
            (0..16).for_each(|index| region.write_nt(index * stride, &[1; 64]).unwrap());
        };
        count(&optane, write).device_writes
    };
    assert_eq!((writes(64), writes(256)), (4, 16));
    // 256 internal lines through a buffer of 64: the last is still there, and the first is not.
    let long = count(&optane, |region| {
        for (offset, len) in [(0, 1 << 16), ((1 << 16) - 64, 64), (0, 64)] {
            region.write_nt(offset, &vec![1; len]).unwrap();
        }
    });
    assert_eq!((long.stores, long.device_writes), (1026, 257));
}

#[test]
fn files_are_charged_by_the_line_and_a_sync_as_a_fence() {
    let (storage, probe) = probed(&small_cache(), Hierarchy::NvmOnly);
    let mut file = storage.create_file("file").unwrap();
    file.write(0, &[7; 130]).unwrap();
    file.sync().unwrap();
    file.read(64, &mut [0; 66]).unwrap();
    let counts = probe.counts();
    assert_eq!((counts.loads, counts.stores, counts.fences), (2, 3, 1));
}

#[test]
fn volatile_memory_counts_only_without_dram() {
    let volatile = |hierarchy| {
        let (storage, probe) = probed(&small_cache(), hierarchy);
        // Sixteen lines through a cache of eight.
        storage.volatile_region(1024).unwrap().write(0, &[1; 1024]).unwrap();
        (probe.counts().loads, probe.counts().stores)
    };
    assert_eq!((volatile(Hierarchy::NvmOnly), volatile(Hierarchy::Hybrid)), ((16, 8), (0, 0)));
}

#[test]
fn the_stall_is_the_sum_of_its_parts() {
    let counts =
        Counts { loads: 5, sequential_loads: 3, device_writes: 2, fences: 1, ..Counts::default() };
    // Two random loads at 100 ns; at 1 GB/s, 64 ns for each other line; 100 ns for the fence.
    assert_eq!(small_cache().stall_ns(&counts), 200.0 + 3.0 * 64.0 + 2.0 * 64.0 + 100.0);
}

#[test]
fn a_broken_profile_is_refused_by_the_name_of_its_field() {
    let refusal = |profile: Profile| profile.validate().unwrap_err().to_string();
    assert!(refusal(Profile { persist_ns: f64::NAN, ..small_cache() }).starts_with("persist_ns"));
    assert!(refusal(Profile { cache_ways: 3, ..small_cache() }).starts_with("cache_ways"));
    assert!(Profile::named("fast", 1.0).unwrap_err().to_string().contains("optane"));
}

#[test]
fn wear_is_the_most_stores_to_one_line_since_tracking_began() {
    let (storage, probe) = probed(&small_cache(), Hierarchy::NvmOnly);
    let mut file = storage.create_file("file").unwrap();
    file.write(0, &[1; 1 << 16]).unwrap();
    assert_eq!(probe.hottest_line_writes(), None);
    probe.track_wear();
    for (offset, len, hottest) in [(0, 20_000, 1), (20_032, 40_000, 1), (19_990, 1, 2), (0, 1, 2)] {
        file.write(offset, &vec![2; len]).unwrap();
        assert_eq!(probe.hottest_line_writes(), Some(hottest));
    }
}
