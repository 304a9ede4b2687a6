//! What a node tells its operator.

use super::Machine;
use super::follow::Phase;
use crate::replica::Holding;
use crate::{Follower, Role, Status};
use std::fmt::Display;

/// Older ones are dropped if nobody takes them.
const MOST_EVENTS: usize = 64;

impl Machine {
    pub fn note(&mut self, event: String) {
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    /// Notes a failure with some party, unless it is the same as the last.
    pub fn note_outcome<T>(&mut self, party: &str, outcome: &Result<T, impl Display>) {
        let Err(cause) = outcome else { return drop(self.troubles.remove(party)) };
        let cause = cause.to_string();
        if self.troubles.len() < MOST_EVENTS
            && self.troubles.insert(party.into(), cause.clone()).as_ref() != Some(&cause)
        {
            self.note(format!("{party}: {cause}"));
        }
    }

    pub fn take_events(&mut self) -> Vec<String> {
        self.events.drain(..).collect()
    }

    pub fn failure(&self) -> Option<String> {
        let failure = |_| {
            format!("a sync of the files of {} failed, so it has to be restarted", self.me.name)
        };
        self.replica.ensure_sound().err().map(failure)
    }

    /// What this node is doing, or why it is not.
    pub fn describe(&self) -> String {
        if let Some(failure) = self.failure() {
            return failure;
        }
        let name = &self.me.name;
        let because = |party: &str| {
            self.troubles.get(party).map_or(String::new(), |cause| format!(": {cause}"))
        };
        let Some(roles) = self.roles() else {
            let silent = self.silent_since(self.now.saturating_sub(self.timeout()));
            return match silent.first() {
                Some(first) => format!(
                    "{name} is waiting for {} to found the cluster{}",
                    silent.join(", "),
                    because(first)
                ),
                None => format!(
                    "{name} is waiting for the cluster to be founded{}",
                    because("coordination")
                ),
            };
        };
        match (&self.lead, &roles.mirror, self.source()) {
            (Some(lead), ..) if lead.is_closing => format!("{name} is stopping"),
            (Some(_), None, _) if self.config.alone => {
                format!("{name} is primary with no mirror, so commits have one copy")
            }
            (Some(_), None, _) => {
                format!("{name} is primary, and is waiting for a node to be its mirror")
            }
            (Some(_), Some(mirror), _) => match self.mirror_feed().map(|feed| feed.acked) {
                Some(Some(_)) => format!("{name} is primary, mirrored by {}", mirror.name),
                Some(None) => {
                    format!("{name} is primary, and is bringing {} up to date", mirror.name)
                }
                None => format!(
                    "{name} is primary, and cannot reach its mirror {mirror}; if that has lost its data or is gone for good, promote {name}"
                ),
            },
            (None, _, Some(source)) => {
                let (source, primary) = (&source.name, &roles.primary);
                let doing = match self.phase() {
                    Some(Phase::Streaming) => format!("follows {source}"),
                    Some(Phase::Copying) => format!("is being copied from {source}"),
                    _ => format!("is waiting for {source}{}", because("the source")),
                };
                format!("{name} {doing}; the primary is {primary}")
            }
            (None, ..) if self.is_due_to_lead() && self.is_lent => {
                format!("{name} becomes primary once its readers and snapshots have ended")
            }
            (None, ..) if self.is_due_to_lead() => {
                format!("{name} is opening its data{}", because("opening"))
            }
            (None, ..) => {
                let lack = match self.replica.holding {
                    Holding::Unflushed => "stopped with unflushed writes",
                    _ => "has lost its data",
                };
                format!("{name} was the primary and {lack}; promote another node")
            }
        }
    }

    pub fn status(&self) -> Status {
        let roles = self.roles();
        let follower = |feed: &super::Feed| Follower {
            name: feed.follower.name.clone(),
            lag_bytes: feed.acked.map(|acked| self.tail.bytes_after(acked)),
        };
        Status {
            name: self.me.name.clone(),
            role: match roles {
                None => Role::None,
                Some(_) if self.is_named_primary() => Role::Primary,
                Some(roles) if roles.is_mirror(&self.me) => Role::Mirror,
                Some(_) => Role::Backup,
            },
            epoch: roles.map(|roles| roles.epoch).unwrap_or_default(),
            mode: roles.map_or(self.config.mode, |roles| roles.mode),
            primary: roles.map(|roles| roles.primary.address.clone()),
            position: self.lead.as_ref().map(|_| self.head()).or(self.replica.position()),
            is_ready: self.is_confirming() || self.phase() == Some(Phase::Streaming),
            state: self.describe(),
            followers: self.feeds.values().map(follower).collect(),
            streamed_bytes: self.streamed_bytes,
            copied_bytes: self.copied_bytes,
        }
    }
}
