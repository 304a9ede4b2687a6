//! The part of a node that reads, acquires and commits.

use super::owner::Portion;
use super::{Handle, State, unexpected};
use crate::message::{Claim, Data, Push, Reply};
use crate::page::{BATCH, Edit, Record, Serial, Version};
use crate::view::{Mode, NodeId, Spec};
use crate::{Error, Result};
use futures_util::future::{join_all, try_join_all};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The most pages that one commit has read, or one grant has.
const MOST_CLAIMED: usize = 1 << 18;

/// What a transaction has done, in pages of one [`Handle`].
#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// The pages that it read, and which must not have changed.
    pub reads: BTreeMap<u32, Version>,
    /// What it wrote, one for each page.
    pub edits: Vec<Edit>,
}

/// Pages that nobody else can acquire or commit, until a commit with this or the end of the view.
#[derive(Debug, Default)]
#[must_use = "the pages stay locked until it is committed"]
pub struct Grant {
    serial: Option<Serial>,
    pages: BTreeSet<u32>,
    owners: BTreeSet<NodeId>,
}

impl Grant {
    /// Whether it has no page.
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }
}

impl State {
    /// Says whether a reply is `Moved`, and notes where to.
    pub fn follow(&mut self, spec: &Spec, reply: &Reply) -> Result<bool> {
        let &Reply::Moved { chunk, owner } = reply else { return Ok(false) };
        self.set(spec.id)?.learn(chunk, owner);
        Ok(true)
    }
}

impl Handle {
    /// Brings the pages in a range that this node lacks.
    pub async fn fetch(&self, numbers: Range<u32>) -> Result<()> {
        let step = (BATCH / self.spec.page_size()) as u32;
        for start in numbers.clone().step_by(step as usize) {
            while !self.fetch_once(start..numbers.end.min(start.saturating_add(step))).await? {}
        }
        Ok(())
    }

    /// `false` means that an owner has moved.
    async fn fetch_once(&self, numbers: Range<u32>) -> Result<bool> {
        let (Self { shared, spec, epoch }, id) = (self, self.spec.id);
        let groups = {
            let mut state = self.state()?;
            let lacking = Vec::from_iter(
                numbers.filter(|&number| !state.store.held.contains_key(&id.page(number))),
            );
            let groups = state.set(id)?.by_owner(lacking, |&number| number)?;
            groups
                .values()
                .flatten()
                .for_each(|&number| *state.round.fetching.entry(id.page(number)).or_default() += 1);
            groups
        };
        let fetch_from = async |(&owner, numbers): (&NodeId, &Vec<u32>)| {
            let reply = shared.ask(*epoch, owner, id, Data::Fetch(numbers.clone())).await?;
            let mut state = shared.within(*epoch)?;
            for &number in numbers {
                if let Some(others @ 2..) = state.round.fetching.remove(&id.page(number)) {
                    state.round.fetching.insert(id.page(number), others - 1);
                }
            }
            match reply {
                Reply::Pages(pages) => state.take_pages(spec, &pages, u64::MAX).map(|_| true),
                other if state.follow(spec, &other)? => Ok(false),
                other => Err(unexpected(other)),
            }
        };
        let fetched: Result<Vec<bool>> =
            join_all(groups.iter().map(fetch_from)).await.into_iter().collect();
        Ok(!fetched.inspect_err(|cause| shared.leave(*epoch, cause))?.contains(&false))
    }

    /// A page as this node has it, which is never older than the last acknowledged commit.
    pub async fn read(&self, number: u32) -> Result<(Version, Vec<u8>)> {
        loop {
            if let Some(page) = self.read_here(number, None)? {
                return Ok(page);
            }
            self.fetch(number..number.saturating_add(1)).await?;
        }
    }

    /// Adds pages to a grant. After a conflict the grant has been released.
    pub async fn acquire(
        &self,
        grant: &mut Grant,
        numbers: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        if self.spec.shape.mode != Mode::SingleWriter {
            return Err(Error::invalid("only a dataset with a single writer has pages to acquire"));
        }
        let serial = *grant.serial.get_or_insert(self.state()?.serial());
        let wanted = numbers
            .into_iter()
            .filter(|number| !grant.pages.contains(number))
            .take(MOST_CLAIMED + 1);
        let mut wanted = Vec::from_iter(wanted);
        ensure_claimable(grant.pages.len() + wanted.len())?;
        wanted.sort_unstable();
        wanted.dedup();
        while !wanted.is_empty() {
            let groups =
                self.state()?.set(self.spec.id)?.by_owner(wanted.drain(..), |&number| number)?;
            let claim = |numbers: &Vec<u32>| Claim {
                exclusive: numbers.iter().map(|&number| (number, None)).collect(),
                ..Claim::default()
            };
            let ask =
                |(&owner, numbers)| self.phases(owner, serial, Some(claim(numbers)), None, false);
            let (replies, mut has_conflict) = (try_join_all(groups.iter().map(ask)).await?, false);
            for ((owner, numbers), reply) in groups.into_iter().zip(replies) {
                match reply {
                    Reply::Done => {
                        grant.owners.insert(owner);
                        grant.pages.extend(numbers);
                    }
                    other if self.state()?.follow(&self.spec, &other)? => wanted.extend(numbers),
                    _ => has_conflict = true,
                }
            }
            if has_conflict {
                return self
                    .noted(self.release(std::mem::take(grant)).await.and(Err(Error::Conflict)));
            }
        }
        Ok(())
    }

    /// Ends a grant with no change.
    pub async fn release(&self, Grant { serial, owners, .. }: Grant) -> Result<()> {
        let Some(serial) = serial.filter(|serial| serial.epoch == self.epoch) else {
            return Ok(());
        };
        let release = |owner| self.phases(owner, serial, None, Some(Vec::new()), false);
        try_join_all(owners.into_iter().map(release)).await.map(drop)
    }

    /// Makes the edits atomically, and ends the grant. With no edit, checks that the pages that were
    /// read all had those versions at one moment.
    pub async fn commit(&self, mut commit: Commit, grant: Grant) -> Result<()> {
        commit.edits.sort_by_key(|edit| edit.number);
        let checked = self.check(&commit, &grant);
        if checked.is_err() || commit.edits.is_empty() {
            self.release(grant).await.and(checked)?;
            if commit.reads.len() <= 1 {
                return Ok(());
            }
        } else if let Some(serial) = grant.serial {
            let mut parts =
                self.state()?.set(self.spec.id)?.by_owner(commit.edits, |edit| edit.number)?;
            grant.owners.iter().for_each(|&owner| _ = parts.entry(owner).or_default());
            return self.noted(self.decide_and_apply(serial, parts).await.map_err(Error::in_doubt));
        }
        loop {
            match self.commit_once(&commit).await {
                Ok(false) => {}
                outcome => return self.noted(outcome.map(drop)),
            }
        }
    }

    fn noted(&self, outcome: Result<()>) -> Result<()> {
        self.shared
            .state()
            .round
            .fairness
            .note_outcome(self.spec.id, matches!(outcome, Err(Error::Conflict)));
        outcome
    }

    fn check(&self, Commit { reads, edits }: &Commit, grant: &Grant) -> Result<()> {
        let (page_size, is_single) =
            (self.spec.page_size(), self.spec.shape.mode == Mode::SingleWriter);
        let (what, size, limit) =
            ("a commit's dirty pages", (edits.len() * page_size) as u64, BATCH as u64);
        let is_sound = edits.is_sorted_by(|one, next| one.number < next.number)
            && edits.iter().all(|edit| edit.fits(page_size));
        if size > limit {
            return Err(nvstore::Error::TooLarge { what, size, limit }.into());
        } else if !is_sound {
            return Err(Error::invalid(
                "an edit passes the end of its page, or two are of one page",
            ));
        } else if grant.serial.is_some_and(|serial| serial.epoch != self.epoch) {
            return Err(Error::Conflict);
        } else if let Some(edit) =
            edits.iter().find(|edit| is_single && !grant.pages.contains(&edit.number))
        {
            let offset = edit.number as usize * page_size;
            return Err(Error::invalid(format_args!(
                "the page at {offset} was written and not acquired"
            )));
        }
        // Stores that were made before their page was acquired may be to an old version.
        let state = self.state()?;
        let held = |number| state.store.held.get(&self.spec.id.page(number));
        // A page that is not held has been evicted, and no change to it has been heard of since.
        let is_old = |edit: &Edit| held(edit.number).is_none_or(|held| held.version != edit.base);
        if is_single && edits.iter().any(is_old) {
            Err(Error::Conflict)
        } else {
            ensure_claimable(reads.len())
        }
    }

    /// `false` means that an owner has moved, and nothing was done.
    async fn commit_once(&self, Commit { reads, edits }: &Commit) -> Result<bool> {
        let (mut claims, mut parts) =
            (BTreeMap::<NodeId, Claim>::new(), BTreeMap::<NodeId, Vec<Edit>>::new());
        let serial = {
            let mut state = self.state()?;
            let set = state.set(self.spec.id)?;
            for edit in edits {
                let owner = set.owner_of(edit.number)?;
                claims.entry(owner).or_default().exclusive.push((edit.number, Some(edit.base)));
                parts.entry(owner).or_default().push(edit.clone());
            }
            for (&number, &version) in reads {
                match edits.binary_search_by_key(&number, |edit| edit.number) {
                    Ok(at) if edits[at].base == version => {}
                    Ok(_) => return Err(Error::Conflict),
                    Err(_) => claims
                        .entry(set.owner_of(number)?)
                        .or_default()
                        .shared
                        .push((number, version)),
                }
            }
            state.serial()
        };

        // One owner does both phases at once, and so does each if nothing is written.
        let (is_short, owners) =
            (claims.len() == 1 || edits.is_empty(), Vec::from_iter(claims.keys().copied()));
        let ask = |(owner, claim)| {
            let edits = is_short.then(|| parts.remove(&owner).unwrap_or_default());
            self.phases(owner, serial, Some(claim), edits, true)
        };
        let replies = try_join_all(claims.into_iter().map(ask).collect::<Vec<_>>()).await;
        let replies = replies.map_err(|error| {
            if is_short && !edits.is_empty() { error.in_doubt() } else { error }
        })?;
        let claimed = owners.iter().zip(&replies).filter(|(_, reply)| matches!(reply, Reply::Done));
        let claimed = BTreeSet::from_iter(claimed.map(|(&owner, _)| owner));
        if claimed.len() == owners.len() {
            if !is_short {
                owners.iter().for_each(|&owner| _ = parts.entry(owner).or_default());
                self.decide_and_apply(serial, parts).await.map_err(Error::in_doubt)?;
            }
            return Ok(true);
        } else if !is_short {
            self.release(Grant { serial: Some(serial), owners: claimed, pages: BTreeSet::new() })
                .await?;
        }
        for reply in replies {
            if !self.state()?.follow(&self.spec, &reply)? && !matches!(reply, Reply::Done) {
                return Err(Error::Conflict);
            }
        }
        Ok(false)
    }

    /// Every page is locked. If several owners have edits, the record first goes to as many nodes as
    /// the degree, so that no loss of the committer and owners leaves part of the commit.
    async fn decide_and_apply(
        &self,
        serial: Serial,
        mut parts: BTreeMap<NodeId, Vec<Edit>>,
    ) -> Result<()> {
        let Self { shared, spec, epoch } = self;
        let is_whole = parts.values().filter(|edits| !edits.is_empty()).count() == 1;
        let keep = (!is_whole)
            .then(|| shared.within(*epoch).map(|mut state| state.begin_record()))
            .transpose()?;
        if keep.is_some() {
            let record =
                Record { dataset: spec.id, edits: parts.values().flatten().cloned().collect() };
            let whole = Push { record, numbers: Vec::new(), keep };
            match parts.extract_if(shared.me..=shared.me, |_, edits| !edits.is_empty()).next() {
                // The holders of this node's pages are sent their edits anyway.
                Some((_, own)) => {
                    let applied = shared.apply(*epoch, spec, serial, &own, Portion::First(&whole));
                    applied.await.inspect_err(|cause| shared.leave(*epoch, cause))?;
                }
                None => {
                    let members = shared.within(*epoch)?.round.members;
                    let keepers = members.from(shared.me).take(spec.degree());
                    let send = |node| shared.push(*epoch, spec, node, whole.clone());
                    try_join_all(keepers.map(send)).await?;
                }
            }
        }
        let apply = |(owner, edits)| self.phases(owner, serial, None, Some(edits), is_whole);
        try_join_all(parts.into_iter().map(apply)).await?;
        // Phase 3 needs no message of its own: the keepers hear of it with this node's next record.
        if let (Some((record, _)), Ok(mut state)) = (keep, shared.within(*epoch)) {
            state.round.unfinished.remove(&record.number);
        }
        Ok(())
    }

    async fn phases(
        &self,
        owner: NodeId,
        serial: Serial,
        claim: Option<Claim>,
        edits: Option<Vec<Edit>>,
        is_whole: bool,
    ) -> Result<Reply> {
        let grievance = self.shared.state().round.fairness.grievance(self.spec.id);
        let claim = claim.map(|claim| Claim { grievance, ..claim });
        self.shared
            .ask(self.epoch, owner, self.spec.id, Data::Commit { serial, claim, edits, is_whole })
            .await
    }
}

fn ensure_claimable(pages: usize) -> Result<()> {
    match pages > MOST_CLAIMED {
        true => Err(Error::invalid(format_args!(
            "more than {MOST_CLAIMED} pages were read or acquired in one transaction"
        ))),
        false => Ok(()),
    }
}
