//! The part of a mirror or backup towards the node that feeds it.

use super::tail::Tail;
use super::{BEATS, Machine, copy};
use crate::message::{Down, Follow, Request, Up};
use crate::roles::Member;
use crate::{Error, Position, Result, point};
use nvstore_net::Frames;
use std::time::Duration;

pub struct Upstream {
    pub source: Member,
    pub phase: Phase,
    acked: Option<u64>,
    digests: Option<Vec<u64>>,
    /// A point that changes a name, which has to wait until it can be alone in the log.
    held: Option<(Position, Vec<u8>)>,
    opened: Duration,
    spoke: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Asked,
    Copying,
    Streaming,
}

impl Machine {
    /// The node that should be feeding this one.
    pub fn source(&self) -> Option<&Member> {
        self.roles()?.upstream_of(&self.me)
    }

    /// Asks `source` to feed this node. `false` means not yet: the files are in use.
    pub fn open_upstream(&mut self, source: &Member, out: &mut Frames) -> Result<bool> {
        self.awaits_files = self.is_lent && self.source() == Some(source);
        if self.source() != Some(source) {
            return Err(superseded());
        } else if self.awaits_files {
            return Ok(false);
        }
        self.catch_up()?;
        // The last link may have ended just after a point that changed a name.
        self.replica.checkpoint()?;
        let has_files = !self.replica.data().list()?.is_empty();
        let follow = Follow { card: self.card(), position: self.replica.position(), has_files };
        out.push(&Request::Follow(follow), &[]);
        let (source, phase, spoke) = (source.clone(), Phase::Asked, self.now);
        self.upstream = Some(Upstream {
            source,
            phase,
            acked: None,
            digests: None,
            held: None,
            opened: spoke,
            spoke,
        });
        Ok(true)
    }

    pub fn close_upstream(&mut self) {
        self.upstream = None;
        self.replica.abandon_copy();
    }

    pub(super) fn phase(&self) -> Option<Phase> {
        self.upstream.as_ref().map(|upstream| upstream.phase)
    }

    pub(super) fn is_being_copied(&self) -> bool {
        self.phase() == Some(Phase::Copying)
    }

    /// Whether the files are those of a sync point, and no copy is about to replace them.
    pub fn is_readable(&self) -> bool {
        let is_quiet =
            |upstream: &Upstream| upstream.phase == Phase::Streaming && upstream.held.is_none();
        self.replica.position().is_some()
            && self.upstream.as_ref().is_none_or(is_quiet)
            && !(self.awaits_files || self.is_due_to_lead() || self.lead.is_some())
    }

    /// Whether a reader's hold on the files is in the way.
    pub fn needs_files(&self) -> bool {
        !self.is_readable() || !self.replica.is_applied()
    }

    /// Whether another frame can be taken now. While it cannot, TCP holds the sender back.
    pub fn is_listening(&self) -> Result<bool> {
        let upstream = self.upstream.as_ref().ok_or_else(superseded)?;
        Ok(upstream.held.is_none() && self.replica.has_room() && !self.is_lagging())
    }

    pub fn hear_upstream(&mut self, message: Down, body: &[u8]) -> Result<()> {
        let phase = self.phase().ok_or_else(superseded)?;
        let next = match (message, phase) {
            (Down::Point(position), Phase::Streaming) => {
                self.take_point(position, body).map(|()| phase)?
            }
            (Down::Beat, _) => phase,
            (Down::Refused(cause), _) => return Err(Error::refused(cause)),
            // These come with a refusal too, so they are no sign of a working source.
            (Down::Roles(roles), _) => return self.learn(Some(roles)),
            (Down::Resume, Phase::Asked) if self.replica.position().is_some() => Phase::Streaming,
            (Down::Copy(files), Phase::Asked) => {
                self.feeds.clear();
                self.replica.begin_copy(&files).map(|()| Phase::Copying)?
            }
            (Down::Survey { name, offset, seed }, Phase::Copying) => {
                let digests = copy::digests(self.replica.data(), &name, offset, seed)?;
                self.upstream.as_mut().ok_or_else(superseded)?.digests = Some(digests);
                phase
            }
            (Down::Copying, Phase::Copying) if !point::renames(body)? => {
                self.copied_bytes += body.len() as u64;
                self.replica.copy(body).map(|()| phase)?
            }
            (Down::Copied(position), Phase::Copying) => {
                let finished = self.replica.finish_copy(position);
                self.tail = Tail::after(self.replica.position().unwrap_or_default());
                finished.map(|()| Phase::Streaming)?
            }
            (message, _) => {
                return Err(Error::refused(format_args!("{message:?} came out of turn")));
            }
        };
        self.upstream_heard = self.now;
        if next != phase {
            self.upstream.iter_mut().for_each(|upstream| upstream.phase = next);
            self.troubles.remove("the source");
            self.note(self.describe());
        }
        Ok(())
    }

    fn take_point(&mut self, position: Position, body: &[u8]) -> Result<()> {
        let (head, known) = (self.head(), self.roles().map(|roles| roles.epoch));
        if position.number != head.number + 1
            || position.epoch < head.epoch
            || Some(position.epoch) > known
        {
            return Err(Error::refused(format_args!(
                "sync point {} came out of turn",
                position.number
            )));
        }
        self.streamed_bytes += body.len() as u64;
        if point::renames(body)? {
            self.upstream.as_mut().ok_or_else(superseded)?.held = Some((position, body.into()));
            return self.take_held_point();
        }
        self.replica.append(position, body)?;
        self.push_point(position, body);
        Ok(())
    }

    fn take_held_point(&mut self) -> Result<()> {
        let upstream = self.upstream.as_mut().filter(|_| !self.is_lent);
        let Some((position, body)) = upstream.and_then(|upstream| upstream.held.take()) else {
            return Ok(());
        };
        self.catch_up()?;
        self.replica.checkpoint()?;
        self.replica.append(position, &body)?;
        self.push_point(position, &body);
        self.catch_up()?;
        Ok(self.replica.checkpoint()?)
    }

    /// Makes the points that have been heard durable. A fence covers only its own thread, so the
    /// same call has to follow each batch of them.
    pub fn end_batch(&mut self) -> Result<()> {
        Ok(self.replica.fence()?)
    }

    pub fn speak_upstream(&mut self, out: &mut Frames) -> Result<()> {
        self.take_held_point()?;
        self.replica.fence()?;
        let (now, beat, number) = (self.now, self.timeout() / BEATS, self.acknowledgeable());
        let upstream = self.upstream.as_mut().ok_or_else(superseded)?;
        if let Some(digests) = upstream.digests.take() {
            out.push(&Up::Digests(digests), &[]);
        } else if upstream.phase == Phase::Streaming && upstream.acked < Some(number) {
            upstream.acked = Some(number);
            out.push(&Up::Ack(number), &[]);
        } else if now >= upstream.spoke + beat {
            out.push(&Up::Beat, &[]);
        } else {
            return Ok(());
        }
        upstream.spoke = now;
        Ok(())
    }

    pub(super) fn tick_upstream(&mut self) {
        let Some(upstream) = &self.upstream else { return };
        if !self.is_listening().unwrap_or(true) {
            self.upstream_heard = self.now;
        } else if self.since(self.upstream_heard.max(upstream.opened)) > self.timeout() {
            self.close_upstream();
        }
    }
}

fn superseded() -> Error {
    Error::refused("it fell silent, or the roles have changed")
}
