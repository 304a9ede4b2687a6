//! How each kind of step is measured.

use super::model::{Mix, Op};
use super::play::{self, Played, Player, Trail, until};
use super::{Row, Turn, report, report_rate};
use crate::cells::Step;
use crate::report::Unit;
use crate::system;
use anyhow::{Context, Result, ensure};
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};
use twox_hash::XxHash3_64;

const TASKS: u32 = 64;
const FIRST_READS: usize = 1000;

impl Turn<'_> {
    pub(super) fn step(&mut self, name: &str, step: Step) -> Result<()> {
        let (keys, records, limit) = (self.cell.keys, self.model.records.len(), self.limit);
        // Each step has a seed of its own, whichever others are left out.
        let seed = XxHash3_64::oneshot_with_seed(self.seed, name.as_bytes());
        let scripts = |mix, threads| self.model.scripts(mix, self.ops, threads, seed);
        match step {
            Step::Load { per_commit, patience } => self.load(name, per_commit, limit * patience),
            Step::Import => self.whole(name, |turn| {
                turn.store().import(&|put| play::lend(keys, &turn.model.records, put))?;
                turn.model.records.iter_mut().for_each(|record| record.present = true);
                Ok(())
            }),
            Step::Play { mix, threads } => {
                let last_key = matches!(mix, Mix::Scans).then(|| self.model.last_key());
                self.play(name, scripts(mix, threads), |turn, scripts| {
                    let last_key = last_key.unwrap_or_default();
                    play::on_threads(turn.store(), keys, scripts, &last_key, limit)
                })
            }
            Step::Tasks(mix) => self.play(name, scripts(mix, TASKS), |turn, scripts| {
                play::on_tasks(turn.store.as_ref().context("not open")?, keys, scripts, limit)
            }),
            Step::Latency(mix) => self.latency(name, &scripts(mix, 1)[0]),
            Step::FullScan { reverse } => self.full_scans(name, reverse),
            Step::Export => self.whole(name, |turn| turn.export()),
            Step::Check => self.whole(name, |turn| {
                turn.store.as_mut().and_then(Arc::get_mut).context("the store is shared")?.check()
            }),
            Step::Reopen { cold } => self.reopen(name, cold, seed),
            Step::Typed => self.typed(name, seed),
            Step::Size => {
                let payload = self.model.present().count() * self.setup.record_bytes;
                let size = system::allocated(&self.setup.folder)?;
                report(name, Unit::Ratio, size as f64 / payload as f64);
                Ok(())
            }
            Step::Memory => {
                let each = self.model.scripts(Mix::Each, records, 1, seed);
                play::on_threads(self.store(), keys, &each, &[], 2 * limit)?;
                drop(each);
                let grown = system::private_memory()?.saturating_sub(self.memory_before);
                report(name, Unit::BytesPerRecord, grown as f64 / records as f64);
                Ok(())
            }
            Step::Kill => self.write_until_killed(),
        }
    }

    /// Times work that handles every record once.
    fn whole(&mut self, name: &str, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (start, records) = (Instant::now(), self.model.records.len());
        work(self)?;
        report_rate(name, records, records, start.elapsed());
        Ok(())
    }

    fn load(&mut self, name: &str, per_commit: usize, limit: Duration) -> Result<()> {
        let (store, keys, records) = (self.store(), self.cell.keys, &self.model.records);
        let (mut key, mut value, start) = (Vec::new(), Vec::new(), Instant::now());
        let commits =
            until(start + limit, records.len().div_ceil(per_commit), |at| {
                match &records[at * per_commit..records.len().min((at + 1) * per_commit)] {
                    [one] => store.put(keys.of(one.id, &mut key), one.value(&mut value)),
                    many => store.put_many(&|put| play::lend(keys, many, put)),
                }
            })?;
        let done = records.len().min(commits * per_commit);
        report_rate(name, done, records.len(), start.elapsed());
        self.model.records[..done].iter_mut().for_each(|record| record.present = true);
        Ok(())
    }

    fn play(
        &mut self,
        name: &str,
        scripts: Vec<Vec<Op>>,
        play: impl FnOnce(&Self, &[Vec<Op>]) -> Result<Played>,
    ) -> Result<()> {
        if self.cell.on_disk {
            // What the load left to be written back would count as this step's.
            system::sync_files(&self.setup.folder)?;
        }
        let flushes_before = system::device_flushes(&self.setup.folder);
        let (done, time) = play(self, &scripts)?;
        let flushes = flushes_before.zip(system::device_flushes(&self.setup.folder));
        report_rate(name, done.iter().sum(), scripts.iter().map(Vec::len).sum(), time);
        let played = scripts.iter().zip(done).map(|(script, done)| &script[..done]);
        let commits: usize = played.map(|played| self.model.apply(played)).sum();
        if let Some((before, after)) = flushes.filter(|_| commits > 0) {
            let each = (after - before) as f64 / commits as f64;
            report(&format!("{name}: syncs"), Unit::PerCommit, each);
        }
        Ok(())
    }

    fn latency(&mut self, name: &str, script: &[Op]) -> Result<()> {
        let (mut times, mut player) = (vec![Duration::MAX; script.len()], Player::default());
        let done = until(Instant::now() + self.limit, script.len(), |at| {
            let start = Instant::now();
            player.play(self.store(), self.cell.keys, &script[at])?;
            times[at] = start.elapsed();
            Ok(())
        })?;
        self.model.apply(&script[..done]);
        times.sort_unstable();
        let [median, tail] = [500, 999].map(|rank| times[done * rank / 1000].as_secs_f64() * 1e6);
        report(&format!("{name}: median"), Unit::Micros, median);
        report(&format!("{name}: p99.9"), Unit::Micros, tail);
        report(&format!("{name}: p99.9 ÷ median"), Unit::Ratio, tail / median);
        Ok(())
    }

    fn full_scans(&self, name: &str, reverse: bool) -> Result<()> {
        let (records, start) = (self.model.present().count(), Instant::now());
        let passes = until(start + self.limit, self.ops, |_| {
            let mut trail = Trail::default();
            let visit = &mut |key: &[u8], value: &[u8]| trail.visit(key, value, reverse);
            match reverse {
                true => self.store().scan_back(visit)?,
                false => self.store().scan(&[], usize::MAX, visit)?,
            }
            ensure!(trail.records == records && !trail.disordered, "a wrong scan");
            Ok(())
        })?;
        report_rate(name, passes * records, records, start.elapsed());
        Ok(())
    }

    fn export(&self) -> Result<()> {
        let file = tempfile::tempfile_in(&self.setup.folder)?;
        let (mut out, mut outcome) = (BufWriter::with_capacity(256 << 10, &file), Ok(()));
        self.store().scan(&[], usize::MAX, &mut |key, value| {
            for part in [key, &(value.len() as u32).to_le_bytes(), value] {
                out.write_all(part).unwrap_or_else(|error| outcome = Err(error));
            }
        })?;
        outcome.and_then(|()| out.flush())?;
        let expected = self.model.records.len() * (self.setup.record_bytes + 4);
        ensure!(file.metadata()?.len() == expected as u64, "the export has a wrong length");
        Ok(())
    }

    /// Opening counts, or a store that reads everything as it opens would seem never to be cold.
    fn reopen(&mut self, name: &str, cold: bool, seed: u64) -> Result<()> {
        let script = self.model.scripts(Mix::Uniform { percent: 0 }, FIRST_READS, 1, seed);
        self.store = None;
        system::await_unlocked(&self.setup.folder)?;
        if cold {
            system::evict(&self.setup.folder)?;
        }
        let start = Instant::now();
        self.open()?;
        let (opened, mut player) = (Instant::now(), Player::default());
        script[0].iter().try_for_each(|op| player.play(self.store(), self.cell.keys, op))?;
        let (reading, all) = (opened.elapsed(), start.elapsed());
        if !cold {
            report_rate(name, FIRST_READS, FIRST_READS, reading);
        }
        report_rate(&format!("{name}, with opening"), FIRST_READS, FIRST_READS, all);
        Ok(())
    }

    fn typed(&self, name: &str, seed: u64) -> Result<()> {
        let (store, rows) = (self.store(), Vec::from_iter((0..self.cell.records).map(Row::new)));
        let start = Instant::now();
        let done = until(start + self.limit, rows.len(), |at| store.put_rows(&rows[at..=at]))?;
        report_rate(&format!("{name} load"), done, rows.len(), start.elapsed());
        rows[done..].chunks(50_000).try_for_each(|rows| store.put_rows(rows))?;

        let reads = Mix::Zipfian { percent: 0, write: super::Write::Whole };
        let (script, mut spare) = (self.model.scripts(reads, self.ops, 1, seed).concat(), vec![]);
        for row in &rows {
            ensure!(store.get_row(row.id, &mut spare)?.as_ref() == Some(row), "a wrong row");
        }
        let start = Instant::now();
        let done = until(start + self.limit, script.len(), |at| {
            let id = super::data::scramble(script[at].record.id.into());
            ensure!(store.get_row(id, &mut spare)?.is_some_and(|row| row.id == id), "a wrong row");
            Ok(())
        })?;
        report_rate(&format!("{name} reads"), done, script.len(), start.elapsed());
        Ok(())
    }
}
