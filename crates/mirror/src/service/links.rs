//! Carries frames between the machine and the nodes that it feeds or is fed by.

use super::Shared;
use crate::Result;
use crate::machine::{FeedId, Machine};
use crate::message::{Down, Follow, Up};
use crate::roles::Member;
use nvstore_net::{Connection, Frames};
use serde::de::DeserializeOwned;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

/// After writing this much at once, a link lets the other tasks run.
const LONG_WRITE: usize = 64 << 10;

/// The machine's side of one link.
trait Side {
    type Heard: DeserializeOwned;
    fn is_listening(&self, machine: &Machine) -> Result<bool>;
    fn hear(&self, machine: &mut Machine, message: Self::Heard, body: &[u8]) -> Result<()>;
    fn speak(&self, machine: &mut Machine, out: &mut Frames) -> Result<()>;
}

impl Side for FeedId {
    type Heard = Up;

    fn is_listening(&self, machine: &Machine) -> Result<bool> {
        machine.is_feeding(*self).map(|()| true)
    }

    fn hear(&self, machine: &mut Machine, message: Up, _: &[u8]) -> Result<()> {
        machine.hear_follower(*self, message)
    }

    fn speak(&self, machine: &mut Machine, out: &mut Frames) -> Result<()> {
        machine.speak_to_follower(*self, out)
    }
}

struct Following;

impl Side for Following {
    type Heard = Down;

    fn is_listening(&self, machine: &Machine) -> Result<bool> {
        machine.is_listening()
    }

    fn hear(&self, machine: &mut Machine, message: Down, body: &[u8]) -> Result<()> {
        machine.hear_upstream(message, body)
    }

    fn speak(&self, machine: &mut Machine, out: &mut Frames) -> Result<()> {
        machine.speak_upstream(out)
    }
}

impl Shared {
    pub(super) async fn follow(self: Arc<Self>) {
        loop {
            let source = self.until(|| self.machine().source().cloned()).await;
            let outcome = self.follow_one(&source).await;
            self.change(|machine| {
                machine.close_upstream();
                machine.note_outcome("the source", &outcome);
            });
            if self.machine().source() == Some(&source) {
                tokio::time::sleep(self.tick()).await;
            }
        }
    }

    async fn follow_one(&self, source: &Member) -> Result<Infallible> {
        let mut connection = self.endpoint.connect(&source.address).await?;
        let out = &mut connection.outgoing;
        let ask = || {
            self.machine()
                .open_upstream(source, out)
                .map(|is_open| is_open.then_some(()))
                .transpose()
        };
        self.until(ask).await?;
        self.carry(&mut connection, Following).await
    }

    pub(super) async fn feed(
        &self,
        connection: &mut Connection,
        follow: Follow,
    ) -> Result<Infallible> {
        let opened = self.change(|machine| machine.open_feed(follow, &mut connection.outgoing));
        let id = match opened {
            Ok(id) => id,
            Err(refusal) => {
                connection.send(&Down::Refused(refusal.to_string()), &[]).await?;
                return Err(refusal);
            }
        };
        let outcome = self.carry(connection, id).await;
        self.change(|machine| machine.close_feed(id));
        outcome
    }

    async fn carry(&self, connection: &mut Connection, side: impl Side) -> Result<Infallible> {
        loop {
            let (is_listening, changed) = {
                let mut machine = self.machine();
                // The last acknowledgement is on its way, so this is off the commit's path. The
                // next tick reports a failure.
                _ = machine.catch_up();
                let had_frame = connection.has_frame();
                let heard = hear_all(&mut machine, connection, &side);
                machine.end_batch().and(heard)?;
                if connection.outgoing.is_empty() {
                    side.speak(&mut machine, &mut connection.outgoing)?;
                }
                if had_frame && !connection.has_frame() {
                    self.changed.notify_waiters();
                }
                (side.is_listening(&machine)?, self.changed.notified())
            };
            let (mut changed, unsent) = (pin!(changed), connection.outgoing.len());
            let progress = poll_fn(|context| {
                let has_sent = connection.poll_flush(context)?.is_ready() && unsent > 0;
                let has_heard = is_listening && connection.poll_frame(context)?.is_ready();
                match has_sent || has_heard {
                    true => Poll::Ready(Ok::<(), nvstore_net::Error>(())),
                    false => changed.as_mut().poll(context).map(Ok),
                }
            });
            progress.await?;
            if unsent >= LONG_WRITE {
                tokio::task::yield_now().await;
            }
        }
    }
}

fn hear_all(machine: &mut Machine, connection: &mut Connection, side: &impl Side) -> Result<()> {
    while connection.has_frame() && side.is_listening(machine)? {
        let (message, body) = connection.take()?;
        side.hear(machine, message, body)?;
    }
    Ok(())
}
