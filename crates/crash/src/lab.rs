//! Series of episodes: the search for a violation, and the audit of that search.

use crate::{Episode, SiteUse, Tally, Trial, Violation};
use nvstore_emulator::Site;
use nvstore_engine_core::{EngineSpec, checksum};
use std::ops::ControlFlow;

/// Operations in an episode. Short ones keep stores small, and reach creation often.
const EPISODE: usize = 400;

/// How much to run on each engine.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    /// The seed from which every episode's is derived.
    pub seed: u64,
    /// Operations for each trial, medium and protocol.
    pub ops: usize,
    /// More operations are run until this many distinct states have been checked.
    pub states: u64,
}

/// Sees the totals after each episode, and may stop the run.
pub type Watcher<'a> = dyn FnMut(&Tally) -> ControlFlow<()> + 'a;

/// One flush, fence or sync, and whether the lab notices when it is gone.
#[derive(Debug, Clone, Copy)]
pub struct AuditedSite {
    /// Where it is called.
    pub site: Site,
    /// How it was used.
    pub used: SiteUse,
    /// Whether disabling it gave a violation.
    pub caught: bool,
}

impl Plan {
    /// Runs `trials` on an engine, on each medium and protocol, up to the first violation.
    pub fn run(
        &self,
        spec: &EngineSpec,
        trials: &[Trial],
        tally: &mut Tally,
        watch: &mut Watcher,
    ) -> Option<Violation> {
        for (is_planned, episode) in self.episodes(spec, trials) {
            if !is_planned && tally.states() >= self.states {
                break;
            }
            let violation = episode.run(spec, tally);
            if violation.is_some() || watch(tally).is_break() {
                return violation;
            }
        }
        None
    }

    /// Disables each flush, fence and sync of an engine in turn. A violation with none disabled
    /// is the error, since every site would then seem caught.
    pub fn audit(
        &self,
        spec: &EngineSpec,
        watch: &mut Watcher,
    ) -> Result<Vec<AuditedSite>, Box<Violation>> {
        // Which episodes reach which sites, so that no time goes to those that cannot tell.
        let (mut tally, mut reaching) = (Tally::default(), Vec::new());
        let planned =
            self.episodes(spec, &[Trial::Power, Trial::Io]).take_while(|(planned, _)| *planned);
        for (_, episode) in planned {
            let earlier = std::mem::take(&mut tally.sites);
            episode.run(spec, &mut tally).map_or(Ok(()), |violation| Err(Box::new(violation)))?;
            reaching.push((episode, tally.sites.keys().copied().collect::<Vec<_>>()));
            earlier.into_iter().for_each(|(site, used)| tally.add_site(site, used));
            if watch(&tally).is_break() {
                return Ok(Vec::new());
            }
        }
        let sites = tally.sites.clone();
        let audit = |(site, used): (Site, SiteUse)| {
            let episodes = reaching.iter().filter(|(_, sites)| sites.contains(&site));
            let mut verdicts = episodes.map_while(|(episode, _)| {
                watch(&tally).is_continue().then(|| episode.misses(spec, site, &mut tally))
            });
            AuditedSite { site, used, caught: verdicts.any(|caught| caught) }
        };
        Ok(sites.into_iter().map(audit).collect())
    }

    /// Endless episodes, each with whether it is within the planned operations.
    fn episodes(
        &self,
        spec: &EngineSpec,
        trials: &[Trial],
    ) -> impl Iterator<Item = (bool, Episode)> {
        let (plan, engine, variants) = (*self, spec.name, Episode::variants(spec));
        let trials = trials.to_vec();
        let rounds = plan.ops.div_ceil(EPISODE).max(1);
        let mut number = 0u64;
        (0..).flat_map(move |round| {
            let pairs = trials
                .iter()
                .flat_map(|&trial| variants.iter().map(move |&variant| (trial, variant)));
            let episode = |(trial, (medium, protocol))| {
                number += 1;
                let seed = checksum(&number.to_le_bytes(), plan.seed) % 1_000_000_000;
                let ops = plan.ops.div_ceil(rounds);
                (
                    round < rounds,
                    Episode { engine: engine.to_owned(), trial, medium, protocol, seed, ops },
                )
            };
            pairs.map(episode).collect::<Vec<_>>()
        })
    }
}
