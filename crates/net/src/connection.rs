//! Frames in both directions over one stream.

use crate::frame::{self, Frames};
use crate::transport::Stream;
use crate::{Endpoint, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const FIRST_BUFFER: usize = 16 << 10;

/// Failure timeouts for which a server keeps a silent connection.
const IDLE: u32 = 60;

/// What the connections of an endpoint have sent.
#[derive(Debug, Default)]
pub struct Traffic {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    /// Frames.
    pub fn messages(&self) -> u64 {
        self.messages.load(Relaxed)
    }

    /// Their bytes, without those of TCP and TLS.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// A stream whose other side has greeted. Each of its futures can be dropped and loses nothing.
pub struct Connection {
    /// Written by [`Connection::flush`] and [`Connection::poll_flush`].
    pub outgoing: Frames,
    stream: Stream,
    written: usize,
    is_flushed: bool,
    incoming: Vec<u8>,
    unread: Range<usize>,
    pub(crate) limit: usize,
    traffic: Arc<Traffic>,
}

impl Connection {
    pub(crate) fn new(stream: Stream, limit: usize, traffic: Arc<Traffic>) -> Self {
        let (outgoing, incoming) = (Frames::default(), vec![0; FIRST_BUFFER]);
        Self {
            outgoing,
            stream,
            written: 0,
            is_flushed: true,
            incoming,
            unread: 0..0,
            limit,
            traffic,
        }
    }

    /// Writes one frame, after any that were waiting.
    pub async fn send(&mut self, message: &(impl Serialize + Sync), payload: &[u8]) -> Result<()> {
        self.outgoing.push(message, payload);
        self.flush().await
    }

    /// Writes the frames that are waiting.
    pub async fn flush(&mut self) -> Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// Waits for the next frame.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> Result<(M, &[u8])> {
        poll_fn(|context| self.poll_frame(context)).await?;
        self.take()
    }

    /// A server's wait for the next request. An idle connection gives up its place in the end.
    pub async fn request<M: DeserializeOwned>(&mut self, failure_timeout: Duration) -> Result<M> {
        Ok(Error::unless_late(IDLE * failure_timeout, self.receive()).await?.0)
    }

    /// Its reply.
    pub async fn reply(
        &mut self,
        reply: &(impl Serialize + Sync),
        failure_timeout: Duration,
    ) -> Result<()> {
        Error::unless_late(IDLE * failure_timeout, self.send(reply, &[])).await
    }

    /// Counts what is sent from now on as this endpoint's.
    pub fn count_with(&mut self, endpoint: &Endpoint) {
        self.traffic.clone_from(&endpoint.traffic);
    }

    /// Ready when nothing is left to write.
    pub fn poll_flush(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let failed = |cause| Error::io("send", cause);
        if self.outgoing.count > 0 {
            self.traffic.messages.fetch_add(std::mem::take(&mut self.outgoing.count), Relaxed);
        }
        while let rest @ [_, ..] = &self.outgoing.bytes[self.written..] {
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest)).map_err(failed)? {
                0 => return Poll::Ready(Err(Error::Closed)),
                count => {
                    self.traffic.bytes.fetch_add(count as u64, Relaxed);
                    (self.written, self.is_flushed) = (self.written + count, false);
                }
            }
        }
        self.outgoing.bytes.clear();
        self.written = 0;
        if !self.is_flushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context)).map_err(failed)?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    /// Whether nothing has come, not even the end: whether an idle connection is still of use.
    pub fn is_quiet(&mut self) -> bool {
        self.poll_frame(&mut Context::from_waker(std::task::Waker::noop())).is_pending()
    }

    /// Whether a whole frame has been read already.
    pub fn has_frame(&self) -> bool {
        self.next_size().is_ok_and(|size| size <= self.unread.len())
    }

    /// Ready when [`Connection::take`] has a frame to give.
    pub fn poll_frame(&mut self, context: &mut Context) -> Poll<Result<()>> {
        loop {
            let size = self.next_size()?;
            if size <= self.unread.len() {
                return Poll::Ready(Ok(()));
            }
            if self.unread.is_empty() || self.unread.start + size > self.incoming.len() {
                self.incoming.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
                self.incoming.resize(self.incoming.len().max(size), 0);
            }
            let mut room = ReadBuf::new(&mut self.incoming[self.unread.end..]);
            match ready!(Pin::new(&mut self.stream).poll_read(context, &mut room)) {
                Ok(()) if !room.filled().is_empty() => self.unread.end += room.filled().len(),
                Err(cause) if cause.kind() != std::io::ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Err(Error::io("receive", cause)));
                }
                _ => return Poll::Ready(Err(Error::Closed)),
            }
        }
    }

    /// The frame that [`Connection::poll_frame`] or [`Connection::has_frame`] has found.
    pub fn take<M: DeserializeOwned>(&mut self) -> Result<(M, &[u8])> {
        let frame = self.unread.start..self.unread.end.min(self.unread.start + self.next_size()?);
        self.unread.start = frame.end;
        frame::parse(&self.incoming[frame])
    }

    fn next_size(&self) -> Result<usize> {
        frame::size(&self.incoming[self.unread.clone()], self.limit)
    }
}
