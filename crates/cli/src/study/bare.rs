//! What loopback TCP costs with nothing on top: two threads and blocking sockets.

use crate::stopwatch::Stopwatch;
use crate::{Error, Result};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

const STREAM_BUFFER: usize = 256 << 10;

/// A connection whose other end answers each request.
pub struct Exchange {
    stream: TcpStream,
    request: Vec<u8>,
    answer: Vec<u8>,
}

impl Exchange {
    pub fn new(request: usize, answer: usize) -> Result<Self> {
        let connect = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let (near, (far, _)) =
                (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
            near.set_nodelay(true).and(far.set_nodelay(true)).map(|()| (near, far))
        };
        let (stream, mut far) = connect().map_err(failed)?;
        let (mut heard, said) = (vec![0; request], vec![1; answer]);
        // It ends when the near end is dropped.
        std::thread::spawn(move || {
            while far.read_exact(&mut heard).and_then(|()| far.write_all(&said)).is_ok() {}
        });
        Ok(Self { stream, request: vec![1; request], answer: vec![0; answer] })
    }

    pub fn once(&mut self) -> Result<()> {
        self.stream
            .write_all(&self.request)
            .and_then(|()| self.stream.read_exact(&mut self.answer))
            .map_err(failed)
    }
}

/// An exchange whose ends are kept on one processor, or on two. Left to the scheduler it is now the
/// one and now the other, and they can differ threefold.
pub struct Placed {
    exchange: Exchange,
    pub stopwatch: Stopwatch,
}

impl Placed {
    pub fn on_one_processor(request: usize, answer: usize) -> Result<Self> {
        Self::answered_on(0, request, answer)
    }

    pub fn on_two_processors(request: usize, answer: usize) -> Result<Self> {
        Self::answered_on(1, request, answer)
    }

    fn answered_on(processor: usize, request: usize, answer: usize) -> Result<Self> {
        // The answering thread inherits its place.
        let exchange = run_on(processor, || Exchange::new(request, answer))?;
        Ok(Self { exchange, stopwatch: Stopwatch::default() })
    }

    pub fn time(&mut self, exchanges: usize) -> Result<()> {
        run_on(0, || (0..exchanges).try_for_each(|_| self.stopwatch.time(|| self.exchange.once())))
    }
}

/// Runs `work` in a thread that is bound to one of the allowed processors, counted round from zero.
fn run_on<T: Send>(processor: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let bound = || bind(processor).map_err(|cause| Error::cannot("bind a thread", cause));
    std::thread::scope(|scope| scope.spawn(|| bound().and_then(|()| work())).join())
        .expect("it does not panic")
}

#[cfg(target_os = "linux")]
fn bind(processor: usize) -> io::Result<()> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    let mut round = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle();
    round.nth(processor).into_iter().for_each(|cpu| chosen.set(cpu));
    Ok(sched_setaffinity(None, &chosen)?)
}

#[cfg(not(target_os = "linux"))]
fn bind(_: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The time to send this many bytes from one buffer to another, both in the cache.
pub fn stream(bytes: u64) -> Result<Duration> {
    let mut sink = Exchange::new(STREAM_BUFFER, 0)?;
    let start = Instant::now();
    (0..bytes / STREAM_BUFFER as u64).try_for_each(|_| sink.once())?;
    sink.stream
        .shutdown(std::net::Shutdown::Write)
        .and_then(|()| sink.stream.read(&mut [0]))
        .map_err(failed)?;
    Ok(start.elapsed())
}

fn failed(cause: io::Error) -> Error {
    Error::cannot("use loopback TCP", cause)
}
