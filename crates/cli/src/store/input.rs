//! A file or pipe whose reader notices Ctrl-C while it waits.

use crate::{Error, Result, interrupt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

const BUFFER: usize = 256 << 10;

/// Bounds the wait when a signal comes just before it, or goes to another thread.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Input(File);

impl Input {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<BufReader<Self>> {
        let file = match path == "-" {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(path),
        };
        let file =
            file.map_err(|cause| Error::cannot(format_args!("read {}", path.display()), cause))?;
        if file.is_terminal() {
            return Err(Error::usage("name a file to import, or pipe an export in"));
        }
        Ok(BufReader::with_capacity(BUFFER, Self(file)))
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            interrupt::check().map_err(io::Error::other)?;
            // A `read` would be restarted after the signal.
            match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&PATIENCE)) {
                Ok(0) | Err(Errno::INTR) => {}
                _ => return self.0.read(buffer),
            }
        }
    }
}
