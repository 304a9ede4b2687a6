//! The part of a primary or mirror towards each node that it feeds.

use super::copy::{Copy, Step};
use super::{BEATS, Machine};
use crate::message::{Down, Follow, Up};
use crate::roles::Member;
use crate::{Epoch, Error, Mode, Result, point};
use nvstore_net::Frames;
use std::time::Duration;

/// Bytes of points in one write.
const BATCH: usize = 256 << 10;

/// A follower that is alive and gets nowhere is dropped after this many failure timeouts.
const STUCK: u32 = 3;

/// A follower may have to allocate or apply a whole copy at once, and is silent meanwhile: at this rate or better.
const SLOWEST_BYTES_PER_SEC: f64 = 50e6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedId(u64);

pub struct Feed {
    pub follower: Member,
    copy: Option<Copy>,
    sent: u64,
    /// `None` until the follower has a whole copy.
    pub acked: Option<u64>,
    told: Epoch,
    spoke: Duration,
    heard: Duration,
    /// When it was last up to date, or getting there.
    pub progress: Duration,
    /// The silence that it is allowed beyond the usual, until it has a whole copy.
    allowance: Duration,
}

impl Feed {
    pub fn needs_after(&self) -> u64 {
        self.acked.unwrap_or(self.sent)
    }
}

impl Machine {
    /// Starts to feed a node, or says why not.
    pub fn open_feed(&mut self, follow: Follow, out: &mut Frames) -> Result<FeedId> {
        self.learn(follow.card.roles)?;
        let roles = self.roles().ok_or_else(|| Error::refused(self.describe()))?.clone();
        out.push(&Down::Roles(roles.clone()), &[]);
        let (follower, head) = (follow.card.member, self.head());
        let is_ahead =
            follow.position.is_some_and(|its| its.run == head.run && its.number > head.number);
        if self.lead.is_none() && (!self.is_current_mirror() || self.is_being_copied() || is_ahead)
        {
            return Err(Error::refused(format_args!(
                "{} is not ready to feed others yet",
                self.me.name
            )));
        }
        self.cut();
        let (mut copy, mut allowance) = (None, Duration::ZERO);
        let sent = match follow.position.filter(|&position| self.tail.continues(position)) {
            Some(position) => {
                out.push(&Down::Resume, &[]);
                position.number
            }
            None => {
                let files = self.replica.files()?;
                let bytes: u64 = files.iter().map(|(_, len)| len).sum();
                allowance = Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SEC);
                out.push(&Down::Copy(files.clone()), &[]);
                copy =
                    Some(Copy::new(files, follow.has_files.then(|| self.replica.data().entropy())));
                self.in_files()
            }
        };
        self.feeds.retain(|_, feed| feed.follower.address != follower.address);
        self.feeds_opened += 1;
        let (id, now) = (FeedId(self.feeds_opened), self.now);
        let feed = Feed {
            follower,
            copy,
            sent,
            acked: None,
            told: roles.epoch,
            spoke: now,
            heard: now,
            progress: now,
            allowance,
        };
        self.feeds.insert(id, feed);
        Ok(id)
    }

    pub fn close_feed(&mut self, id: FeedId) {
        self.feeds.remove(&id);
        self.confirm();
    }

    /// The last point whose changes are in this node's files.
    fn in_files(&self) -> u64 {
        let applied = self.replica.applied_position().filter(|_| self.lead.is_none());
        applied.unwrap_or(self.head()).number
    }

    pub fn hear_follower(&mut self, id: FeedId, message: Up) -> Result<()> {
        let head = self.head().number;
        let feed = self.feeds.get_mut(&id).ok_or_else(dropped)?;
        feed.heard = self.now;
        match (message, &mut feed.copy) {
            (Up::Beat, _) if feed.acked != Some(head) => return Ok(()),
            (Up::Beat, _) => {}
            (Up::Ack(number), None) if (feed.acked.unwrap_or(0)..=feed.sent).contains(&number) => {
                (feed.acked, feed.allowance) = (Some(number), Duration::ZERO);
            }
            (Up::Digests(theirs), Some(copy)) => copy.compare(self.replica.data(), &theirs)?,
            (message, _) => {
                return Err(Error::refused(format_args!("{message:?} came out of turn")));
            }
        }
        feed.progress = self.now;
        self.confirm();
        Ok(())
    }

    /// Adds what is due to a follower, once all that came before has been written.
    pub fn speak_to_follower(&mut self, id: FeedId, out: &mut Frames) -> Result<()> {
        let is_copying = self.feeds.get(&id).ok_or_else(dropped)?.copy.is_some();
        if is_copying {
            // The blocks that were read may show these changes already.
            self.cut();
        }
        let (now, beat) = (self.now, self.timeout() / BEATS);
        let last = if is_copying { self.in_files() } else { self.head().number };
        let feed = self.feeds.get_mut(&id).ok_or_else(dropped)?;
        if let Some(roles) = self.replica.roles.as_ref().filter(|roles| roles.epoch != feed.told) {
            feed.told = roles.epoch;
            out.push(&Down::Roles(roles.clone()), &[]);
        }
        while feed.sent < last && out.len() < BATCH {
            let point = self.tail.get(feed.sent + 1).ok_or_else(dropped)?;
            if is_copying && point::renames(&point.body)? {
                return Err(Error::refused("a file was made or renamed, so the copy starts again"));
            }
            let message = if is_copying { Down::Copying } else { Down::Point(point.position) };
            out.push(&message, &point.body);
            feed.sent += 1;
        }
        if let Some(copy) = &mut feed.copy {
            let step =
                if feed.sent == last { copy.step(self.replica.data(), out)? } else { Step::Sent };
            if step == Step::Done {
                out.push(&Down::Copied(self.tail.get(last).ok_or_else(dropped)?.position), &[]);
                feed.copy = None;
            }
            if step != Step::Waiting {
                feed.progress = now;
            }
        }
        if out.is_empty() && now >= feed.spoke + beat {
            out.push(&Down::Beat, &[]);
        }
        if !out.is_empty() {
            feed.spoke = now;
        }
        Ok(())
    }

    pub fn is_feeding(&self, id: FeedId) -> Result<()> {
        self.feeds.get(&id).map(drop).ok_or_else(dropped)
    }

    pub(super) fn tick_feeds(&mut self) {
        let (now, timeout) = (self.now, self.timeout());
        self.feeds.retain(|_, feed| {
            now <= feed.allowance + (feed.heard + timeout).min(feed.progress + STUCK * timeout)
        });
        for feed in self.feeds.values_mut().filter(|feed| now <= feed.progress + feed.allowance) {
            // Work that it has been given time for counts as progress.
            feed.allowance -= now - feed.progress;
            (feed.progress, feed.heard) = (now, now);
        }
    }

    pub(super) fn mirror_feed(&self) -> Option<&Feed> {
        let roles = self.roles()?;
        self.feeds.values().find(|feed| roles.is_mirror(&feed.follower))
    }

    /// Whether a follower is so far behind that no more points should be made or taken.
    pub(super) fn is_lagging(&self) -> bool {
        self.feeds
            .values()
            .any(|feed| self.tail.bytes_after(feed.needs_after()) > self.config.max_lag)
    }

    /// The last point that every follower with a whole copy has.
    pub fn acked_by_all(&self) -> u64 {
        self.feeds.values().filter_map(|feed| feed.acked).min().unwrap_or(u64::MAX)
    }

    /// The last point that this node may acknowledge to its own upstream.
    pub(super) fn acknowledgeable(&self) -> u64 {
        match self.roles().map(|roles| roles.mode) {
            Some(Mode::Chain) => self.acked_by_all().min(self.head().number),
            _ => self.head().number,
        }
    }
}

fn dropped() -> Error {
    Error::refused("it fell silent or behind, or the roles have changed")
}
