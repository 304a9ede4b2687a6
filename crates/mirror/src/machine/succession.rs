//! How roles are learnt, and which changes to them a node may propose.

use super::Machine;
use crate::message::Card;
use crate::replica::Holding;
use crate::roles::{Member, Roles};
use crate::{Epoch, Error, Mode, Result};
use nvstore_net::Address;
use std::time::Duration;

/// A follower this near is made the mirror.
const NEAR: u64 = 1 << 20;

impl Machine {
    pub fn card(&self) -> Card {
        Card { member: self.me.clone(), roles: self.roles().cloned() }
    }

    /// Takes another node's answer to a question that was sent at `asked`.
    pub fn hear_answer(&mut self, from: &Address, asked: Duration, card: Card) -> Result<()> {
        self.learn(card.roles)?;
        self.answers.insert(from.clone(), (asked, card.member));
        Ok(())
    }

    /// Adopts roles that were agreed somewhere, if they are newer.
    pub fn learn(&mut self, roles: Option<Roles>) -> Result<()> {
        let Some(new) = roles else { return Ok(()) };
        match self.roles() {
            Some(own) if own.store != new.store => {
                return Err(Error::refused("the two sides hold different stores, founded apart"));
            }
            Some(own) if own.epoch.term == new.epoch.term && own.primary.id != new.primary.id => {
                return Err(Error::refused(format_args!(
                    "{} and {} were both promoted; force the one whose writes are to stay",
                    own.primary.name, new.primary.name
                )));
            }
            Some(own) if own.epoch >= new.epoch => return Ok(()),
            _ => {}
        }
        let is_new_term = self.roles().is_none_or(|own| own.epoch.term != new.epoch.term);
        let event = new.to_string();
        self.replica.promise(new)?;
        self.note(event);
        self.upstream_heard = self.now;
        if is_new_term
            || self
                .upstream
                .as_ref()
                .is_some_and(|upstream| self.source() != Some(&upstream.source))
        {
            self.close_upstream();
        }
        match self.lead {
            Some(_) if self.is_named_primary() => self.begin_epoch(),
            Some(_) => self.stop_leading(),
            None if is_new_term => self.feeds.clear(),
            None => {}
        }
        Ok(())
    }

    /// The other nodes that have not answered a question sent after `moment`.
    pub(super) fn silent_since(&self, moment: Duration) -> Vec<&str> {
        let has_answered =
            |address| self.answers.get(address).is_some_and(|(asked, _)| *asked >= moment);
        let others = self.config.nodes.iter().filter(|node| node.address != self.me.address);
        others.filter(|node| !has_answered(&node.address)).map(|node| &*node.name).collect()
    }

    /// Whether every other node has lately been asked for its roles, so that none has newer ones.
    pub fn has_heard_everyone(&self) -> bool {
        self.silent_since(self.now.saturating_sub(self.timeout())).is_empty()
    }

    /// Whether this is the mirror, and has every commit that was ever confirmed.
    pub(super) fn is_current_mirror(&self) -> bool {
        let position = self.replica.position().filter(|_| self.replica.ensure_sound().is_ok());
        let epoch = position.map(|position| position.epoch);
        self.roles().is_some_and(|roles| roles.is_mirror(&self.me) && epoch == Some(roles.epoch))
    }

    fn can_succeed(&self) -> bool {
        self.is_current_mirror() && self.roles().is_some_and(|roles| roles.mode != Mode::Async)
    }

    /// The roles to take over with, if the primary is silent and its lease turns out to have ended.
    pub fn succession(&self) -> Option<Roles> {
        let is_due = self.can_succeed() && self.since(self.upstream_heard) > self.timeout();
        Some(self.roles().filter(|_| is_due)?.with_primary(self.me.clone(), self.config.mode))
    }

    /// A change that this node wants and may make: through the coordinator, if there is one.
    pub fn proposal(&self) -> Option<Roles> {
        let Some(roles) = self.roles() else {
            // A first node that has lost its directory must not found a second cluster.
            let is_founder =
                self.config.nodes[0].address == self.me.address && self.has_heard_everyone();
            let second = self.config.nodes.get(1).and_then(|node| self.answers.get(&node.address));
            return is_founder.then(|| self.first_roles(second.map(|(_, member)| member.clone())));
        };
        let lead = self.lead.as_ref().filter(|lead| !lead.is_closing)?;
        let mirror = self.mirror_feed().map(|feed| &feed.follower).or(roles.mirror.as_ref());
        if roles.primary != self.me || mirror != roles.mirror.as_ref() {
            // One of the two has a new name or address.
            return Some(Roles { primary: self.me.clone(), ..roles.with_mirror(mirror.cloned()) });
        } else if mirror.is_none() {
            let lags = self
                .feeds
                .values()
                .filter_map(|feed| Some((self.tail.bytes_after(feed.acked?), feed)));
            let (_, nearest) = lags.filter(|(lag, _)| *lag <= NEAR).min_by_key(|(lag, _)| *lag)?;
            return Some(roles.with_mirror(Some(nearest.follower.clone())));
        }
        // With no coordinator, a silent mirror may have been promoted, or be promoted later.
        let is_lost = self.has_coordinator && self.since(lead.mirror_progress) > 2 * self.timeout();
        is_lost.then(|| roles.with_mirror(None))
    }

    fn first_roles(&self, mirror: Option<Member>) -> Roles {
        let (store, epoch) = (self.replica.data().entropy(), Epoch { term: 1, revision: 0 });
        Roles { store, epoch, mode: self.config.mode, primary: self.me.clone(), mirror }
    }

    /// The roles that an operator's `promote` asks for, or `None` if they hold already. Without
    /// `force`, only those that lose no confirmed commit.
    pub fn promotion(&mut self, force: bool) -> Result<Option<Roles>> {
        let name = self.me.name.clone();
        let unless_forced = |risk: &str| match force {
            true => Ok(()),
            false => {
                Err(Error::refused(format_args!("{name} {risk}; add --force to do it anyway")))
            }
        };
        let Some(roles) = self.roles().cloned() else {
            unless_forced("knows of no cluster, and would found a new one")?;
            return Ok(Some(self.first_roles(None)));
        };
        if self.lead.is_some() {
            if roles.mirror.is_none() || self.mirror_feed().is_some() {
                return Ok(force.then(|| roles.with_primary(self.me.clone(), self.config.mode)));
            } else if !self.has_coordinator {
                unless_forced(
                    "is the primary, and may go on alone only if its mirror is never promoted",
                )?;
            }
            return Ok(Some(roles.with_mirror(None)));
        }
        match self.replica.holding {
            Holding::Nothing => {
                return Err(Error::refused(format_args!(
                    "{name} has no whole copy; if no node has, rename the cluster to start anew"
                )));
            }
            Holding::Unflushed => {
                unless_forced(
                    "stopped with unflushed writes, so a power cut may have damaged its copy",
                )?;
                self.close_upstream();
                self.replica.flush_everything()?;
            }
            _ if self.can_succeed() => {}
            _ if self.is_current_mirror() => {
                unless_forced("is an async mirror, and may lack the last commits")?
            }
            _ => unless_forced(
                "is not an up-to-date mirror: it may lack commits, and the primary must be down",
            )?,
        }
        Ok(Some(roles.with_primary(self.me.clone(), self.config.mode)))
    }
}
