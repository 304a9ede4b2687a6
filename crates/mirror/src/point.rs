//! The body of a sync point: changes to files, the same on the wire and in a log.

use nvstore_emulator::{Change, Error, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most bytes in one `gmsync`, where each range counts for 20 more.
pub const MAX_SYNC: usize = 4 << 20;

/// No file is longer than the largest pool.
const LONGEST_FILE: u64 = 4 << 40;

/// Followed by the name, and then by the bytes written or the new name.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    kind: u8,
    name_len: u8,
    len: U32,
    /// The offset of a write, or the new length.
    number: U64,
}

const _: () = assert!(size_of::<Header>() == 14);

const CREATE: u8 = 1;
const WRITE: u8 = 2;
const RESIZE: u8 = 3;
const RENAME: u8 = 4;
const REMOVE: u8 = 5;

pub fn push(body: &mut Vec<u8>, name: &str, change: Change) {
    let (kind, number, bytes): (_, _, &[u8]) = match change {
        Change::Create => (CREATE, 0, &[]),
        Change::Write { offset, bytes } => (WRITE, offset, bytes),
        Change::Resize { len } => (RESIZE, len, &[]),
        Change::Rename { to } => (RENAME, 0, to.as_bytes()),
        Change::Remove => (REMOVE, 0, &[]),
    };
    push_header(body, name, kind, number, bytes.len());
    body.extend_from_slice(bytes);
}

/// Adds a write of zeros, and returns them to be filled in.
pub fn push_blank<'a>(body: &'a mut Vec<u8>, name: &str, offset: u64, len: usize) -> &'a mut [u8] {
    push_header(body, name, WRITE, offset, len);
    let start = body.len();
    body.resize(start + len, 0);
    &mut body[start..]
}

fn push_header(body: &mut Vec<u8>, name: &str, kind: u8, number: u64, len: usize) {
    let (name_len, len, number) = (name.len() as u8, (len as u32).into(), number.into());
    body.extend_from_slice(Header { kind, name_len, len, number }.as_bytes());
    body.extend_from_slice(name.as_bytes());
}

/// The changes in a body, each with the name of its file.
pub fn changes(mut body: &[u8]) -> impl Iterator<Item = Result<(&str, Change<'_>)>> {
    std::iter::from_fn(move || {
        let parsed = (!body.is_empty()).then(|| parse(std::mem::take(&mut body)))?;
        let malformed = || Error::Invalid("a sync point is malformed".into());
        Some(parsed.ok_or_else(malformed).map(|(name, change, rest)| {
            body = rest;
            (name, change)
        }))
    })
}

/// Checks a whole body, and says whether it changes a name.
pub fn renames(body: &[u8]) -> Result<bool> {
    changes(body).try_fold(false, |any, change| Ok(any || changes_a_name(change?.1)))
}

/// Such a change gets a sync point of its own, since others could not be replayed across it.
pub fn changes_a_name(change: Change) -> bool {
    !matches!(change, Change::Write { .. } | Change::Resize { .. })
}

fn parse(body: &[u8]) -> Option<(&str, Change<'_>, &[u8])> {
    let (header, rest) = Header::ref_from_prefix(body).ok()?;
    let (name, rest) = rest.split_at_checked(header.name_len.into())?;
    let (bytes, rest) = rest.split_at_checked(header.len.get() as usize)?;
    let number = Some(header.number.get()).filter(|&number| number <= LONGEST_FILE)?;
    let change = match header.kind {
        CREATE => Change::Create,
        WRITE => Change::Write { offset: number, bytes },
        RESIZE => Change::Resize { len: number },
        RENAME => Change::Rename { to: file_name(bytes)? },
        REMOVE => Change::Remove,
        _ => return None,
    };
    Some((file_name(name)?, change, rest))
}

/// A name that cannot lead out of the node's directory.
pub fn file_name(bytes: &[u8]) -> Option<&str> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
    str::from_utf8(bytes)
        .ok()
        .filter(|_| (1..=100).contains(&bytes.len()) && bytes.iter().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_round_trip_and_no_cut_or_path_passes() {
        let all = [
            Change::Create,
            Change::Write { offset: 7, bytes: b"bytes" },
            Change::Resize { len: 9 },
            Change::Rename { to: "other" },
            Change::Remove,
        ];
        for change in all {
            let mut body = Vec::new();
            push(&mut body, "file", change);
            assert!(changes(&body).map(Result::unwrap).eq([("file", change)]));
            assert!((1..body.len()).all(|len| renames(&body[..len]).is_err()));
        }
        let mut body = Vec::new();
        push(&mut body, "/../file", Change::Remove);
        assert!(renames(&body).is_err());
    }
}
