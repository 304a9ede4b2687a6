//! Real moves under the crash lab: beneath each traditional engine, and by themselves.

use nvstore_crash::{Meddled, Meddler, Plan, Tally, Trial, power_cuts};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium, SECTOR, Storage};
use nvstore_engine_core::{Capabilities, Config, Engine, EngineSpec};
use nvstore_tiering::{Result, Tiers};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::ops::ControlFlow;

fn tiers(storage: &Storage) -> Result<Tiers> {
    Tiers::over(["a", "b"].map(|name| (name.into(), storage.scoped(&format!("{name}.")))).into())
}

fn other(tier: &str) -> &'static str {
    if tier == "a" { "b" } else { "a" }
}

/// Moves one of an engine's files a little further at each sync.
struct Restless {
    tiers: Tiers,
    syncs: usize,
}

fn restless<const INDEX: usize>(storage: &Storage, config: &Config) -> Result<Box<dyn Engine>> {
    let tiers = tiers(storage)?;
    let engine = (traditional()[INDEX].open)(&tiers.storage(), config)?;
    Ok(Box::new(Meddled(Restless { tiers, syncs: 0 }, engine)))
}

fn traditional() -> Vec<EngineSpec> {
    nvstore::ENGINES.iter().filter(|engine| !engine.capabilities.protocols).copied().collect()
}

impl Meddler for Restless {
    fn sync(&mut self, engine: &mut dyn Engine) -> Result<()> {
        self.syncs += 1;
        let volumes = self.tiers.volumes();
        let volume = &volumes[self.syncs % volumes.len()];
        match volume.moving {
            Some(_) if self.syncs.is_multiple_of(11) => self.tiers.cancel_move(&volume.name)?,
            Some(_) => _ = self.tiers.copy(&volume.name, 2)?,
            None => self.tiers.begin_move(&volume.name, other(&volume.tier))?,
        }
        engine.sync()
    }
}

#[test]
fn no_engine_loses_a_write_while_its_files_move() {
    let ops = std::env::var("NVSTORE_CRASH_OPS").map_or(25, |text| text.parse().unwrap());
    for (engine, open) in
        traditional().into_iter().zip([restless::<0>, restless::<1>, restless::<2>])
    {
        let capabilities = Capabilities { read_only: false, ..engine.capabilities };
        let (spec, mut tally) = (EngineSpec { open, capabilities, ..engine }, Tally::default());
        let plan = Plan { seed: 1, ops, states: 0 };
        let violation =
            plan.run(&spec, &[Trial::Power], &mut tally, &mut |_| ControlFlow::Continue(()));
        assert!(violation.is_none(), "{}", violation.unwrap());
        assert!(tally.states() > 100);
        println!("{}: {} states", engine.name, tally.states());
    }
}

fn contents(tiers: &Tiers) -> Vec<u8> {
    let file = tiers.storage().open_file("v").unwrap();
    let mut bytes = vec![0; file.len() as usize];
    file.read(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn after_a_cut_at_any_point_every_synced_byte_is_there_and_the_move_resumes() {
    let (seeds, mut states, mut resumed) =
        (std::env::var("NVSTORE_SCHEDULES").map_or(12, |text| text.parse().unwrap()), 0, 0);
    for seed in 0..seeds {
        let (sim, mut random) =
            (Sim::new(Medium::Disk, Image::new()), Xoshiro256PlusPlus::seed_from_u64(seed));
        sim.start_trace();
        let running = tiers(&sim.storage(Access::ReadWrite)).unwrap();
        let (mut file, mut model) =
            (running.storage().create_file("v").unwrap(), vec![0xff; 30_000]);
        file.write(0, &model).and_then(|()| file.sync()).unwrap();
        // After each call: the steps so far, the contents, and whether they were acknowledged.
        let mut steps = sim.take_trace();
        let mut history = vec![(steps.len(), model.clone(), true)];
        for turn in 1..40 {
            sim.start_trace();
            let (choice, at) = (random.random_range(0..12), random.random_range(0..40_000));
            let status = running.volumes().remove(0);
            match choice {
                _ if status.moving.is_none() && choice < 8 => {
                    running.begin_move("v", other(&status.tier))
                }
                0..4 => {
                    let end = at + random.random_range(1..9000);
                    model.resize(model.len().max(end), 0);
                    model[at..end].fill(turn);
                    file.write(at as u64, &model[at..end])
                }
                4..7 => running.copy("v", 3).map(drop),
                7 => running.cancel_move("v"),
                8 => {
                    model.resize(at, 0);
                    file.resize(at as u64)
                }
                _ => file.sync(),
            }
            .unwrap();
            assert_eq!(contents(&running), model);
            steps.extend(sim.take_trace());
            history.push((steps.len(), model.clone(), choice > 8));
        }

        for (made, image) in power_cuts(&steps, 6).filter(|(made, _)| *made >= history[0].0) {
            let oldest = history.iter().rposition(|it| it.2 && it.0 <= made).unwrap();
            let newest = history.iter().rposition(|it| it.0 <= made).unwrap() + 1;
            let allowed = &history[oldest..=newest.min(history.len() - 1)];
            let sim = Sim::new(Medium::Disk, image);
            let recovered = tiers(&sim.storage(Access::ReadWrite)).unwrap();
            let found = contents(&recovered);
            assert!(allowed.iter().any(|it| it.1.len() <= found.len()), "seed {seed}, step {made}");
            for (index, sector) in found.chunks(SECTOR).enumerate() {
                let was =
                    |at: usize, byte| allowed.iter().any(|it| *it.1.get(at).unwrap_or(&0) == byte);
                let is_known = (index * SECTOR..).zip(sector).all(|(at, &byte)| was(at, byte));
                assert!(is_known, "seed {seed}, step {made}, sector {index}");
            }
            let before = recovered.volumes().remove(0);
            recovered.resume().unwrap();
            let after = recovered.volumes().remove(0);
            resumed += u32::from(before.moving.is_some());
            assert_eq!(
                (after.tier, after.moving),
                (before.moving.map_or(before.tier, |it| it.0), None)
            );
            assert_eq!(contents(&recovered), found);
            assert_eq!(sim.image().keys().filter(|name| !name.contains("tiers.")).count(), 1);
            states += 1;
        }
    }
    println!("{states} states, {resumed} in the middle of a move");
    assert!(resumed > 100);
}
