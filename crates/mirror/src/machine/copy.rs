//! Sends a follower the blocks of the files that it lacks, while they go on changing.
//!
//! Every point since the copy began is sent too, each before any block that was read after it. So
//! a byte that changes ends as its last point left it, and one that does not is right whenever it
//! is read.

use crate::message::Down;
use crate::point;
use nvstore_emulator::{Error, Result, Storage};
use nvstore_net::Frames;
use std::collections::VecDeque;
use std::ops::Range;
use twox_hash::XxHash3_64;

/// The unit in which files are compared.
const BLOCK: usize = 4 << 10;

/// Bytes that one round trip compares.
const SPAN: usize = 4 << 20;

/// Bytes in a frame: few enough to stay in the processor's cache from the read to the send.
const PIECE: usize = 256 << 10;

pub struct Copy {
    /// The files that are left, with the lengths that they had.
    files: VecDeque<(String, u64)>,
    /// Where the next span starts.
    offset: u64,
    /// What is to be sent of the span before that.
    wanted: VecDeque<Range<u64>>,
    /// `None` if the follower has nothing to compare with.
    seed: Option<u64>,
    is_asking: bool,
}

#[derive(PartialEq, Eq)]
pub enum Step {
    Sent,
    Waiting,
    Done,
}

impl Copy {
    pub fn new(files: Vec<(String, u64)>, seed: Option<u64>) -> Self {
        Self { files: files.into(), offset: 0, wanted: VecDeque::new(), seed, is_asking: false }
    }

    pub fn step(&mut self, data: &Storage, out: &mut Frames) -> Result<Step> {
        while let Some(&(ref name, len)) = self.files.front() {
            if self.is_asking {
                return Ok(Step::Waiting);
            } else if !self.wanted.is_empty() {
                out.push_with(&Down::Copying, |body| fill(body, data, name, &mut self.wanted))?;
                return Ok(Step::Sent);
            } else if self.offset >= len {
                self.files.pop_front();
                self.offset = 0;
            } else if let Some(seed) = self.seed {
                out.push(&Down::Survey { name: name.clone(), offset: self.offset, seed }, &[]);
                self.is_asking = true;
                return Ok(Step::Sent);
            } else {
                self.wanted.push_back(0..len);
                self.offset = len;
            }
        }
        Ok(Step::Done)
    }

    /// Takes the follower's digests of the span that it was asked for.
    pub fn compare(&mut self, data: &Storage, theirs: &[u64]) -> Result<()> {
        let (Some((name, len)), Some(seed), true) = (self.files.front(), self.seed, self.is_asking)
        else {
            return Err(Error::Invalid("digests came that were not asked for".into()));
        };
        let (ours, end) =
            (digests(data, name, self.offset, seed)?, (self.offset + SPAN as u64).min(*len));
        for (index, start) in (self.offset..end).step_by(BLOCK).enumerate() {
            let block = start..end.min(start + BLOCK as u64);
            match self.wanted.back_mut() {
                _ if ours.get(index).is_some_and(|own| theirs.get(index) == Some(own)) => {}
                Some(last) if last.end == start => last.end = block.end,
                _ => self.wanted.push_back(block),
            }
        }
        (self.offset, self.is_asking) = (end, false);
        Ok(())
    }
}

/// Adds up to a piece of what is wanted. What has been cut from the file is left out.
fn fill(
    body: &mut Vec<u8>,
    data: &Storage,
    name: &str,
    wanted: &mut VecDeque<Range<u64>>,
) -> Result<()> {
    let (file, mut room) = (data.open_file(name)?, PIECE as u64);
    while room > 0
        && let Some(range) = wanted.pop_front()
    {
        let len = range.end.min(file.len()).saturating_sub(range.start).min(room);
        if len > 0 {
            file.read(range.start, point::push_blank(body, name, range.start, len as usize))?;
            wanted.push_front(range.start + len..range.end);
        }
        room -= len;
    }
    Ok(())
}

/// A digest of each block in the span at `offset`. The seed keeps users' values from colliding.
pub fn digests(data: &Storage, name: &str, offset: u64, seed: u64) -> Result<Vec<u64>> {
    if !data.exists(name)? {
        return Ok(Vec::new());
    }
    let (file, mut piece, mut all) = (data.open_file(name)?, vec![0; PIECE], Vec::new());
    let end = offset.saturating_add(SPAN as u64).min(file.len());
    for start in (offset..end).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min((end - start) as usize)];
        file.read(start, piece)?;
        all.extend(piece.chunks(BLOCK).map(|block| XxHash3_64::oneshot_with_seed(seed, block)));
    }
    Ok(all)
}
