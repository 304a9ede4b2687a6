//! Reads the tags, numbers and strings of encoded bytes, which may be anything.

use super::format::{ESCAPE, Flaw, LAST_SMALL, Tag, ZERO};
use std::borrow::Cow;

/// What is left to read.
#[derive(Clone, Copy)]
pub struct Reader<'a, const IS_KEY: bool>(pub &'a [u8]);

pub enum Integer {
    Unsigned(u128),
    Negative(i128),
}

impl<'a, const IS_KEY: bool> Reader<'a, IS_KEY> {
    #[inline]
    pub fn peek(&self) -> Result<Tag, Flaw> {
        let Some(&byte) = self.0.first() else { return Err(Flaw::Ended) };
        Tag::of(byte).ok_or_else(|| Flaw::new(format_args!("no item starts with {byte:#04x}")))
    }

    /// Fails unless the next item is one of these.
    #[inline]
    pub fn expect(&self, tags: &[Tag]) -> Result<(), Flaw> {
        let is_next = |&tag: &Tag| self.0.first().is_some_and(|&byte| tag.starts_with(byte));
        if tags.iter().any(is_next) { Ok(()) } else { self.unexpected(tags) }
    }

    #[cold]
    fn unexpected(&self, tags: &[Tag]) -> Result<(), Flaw> {
        let found = self.peek()?;
        Err(Flaw::new(format_args!("expected {}, found {}", tags[0].describe(), found.describe())))
    }

    #[inline]
    pub fn skip(&mut self, tag: Tag) -> Result<(), Flaw> {
        self.expect(&[tag]).and_then(|()| self.take(1)).map(drop)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..len).ok_or(Flaw::Ended)
    }

    #[inline]
    pub fn integer(&mut self) -> Result<Integer, Flaw> {
        self.expect(&[Tag::Integer])?;
        let first = self.take(1)?[0];
        let mut extend = |start: u128, len: u8| {
            let bytes = self.take(len.into())?;
            Ok(bytes.iter().fold(start, |number, &byte| number << 8 | u128::from(byte)))
        };
        match first {
            ..ZERO => extend(u128::MAX, ZERO - first).map(|bits| Integer::Negative(bits as i128)),
            ZERO..=LAST_SMALL => Ok(Integer::Unsigned((first - ZERO).into())),
            _ => extend(0, first - LAST_SMALL).map(Integer::Unsigned),
        }
    }

    /// The big-endian bytes of a float.
    pub fn float<const LEN: usize>(&mut self, tag: Tag) -> Result<[u8; LEN], Flaw> {
        self.skip(tag)?;
        let mut bytes = [0; LEN];
        bytes.copy_from_slice(self.take(LEN)?);
        match bytes[0] & 0x80 {
            0 => bytes = bytes.map(|byte| !byte),
            _ => bytes[0] &= 0x7F,
        }
        Ok(bytes)
    }

    #[inline]
    pub fn string(&mut self, tag: Tag) -> Result<Cow<'a, [u8]>, Flaw> {
        self.skip(tag)?;
        if !IS_KEY {
            let Integer::Unsigned(len) = self.integer()? else {
                return Err(Flaw::new("a string's length is negative"));
            };
            return self.take(len.try_into().unwrap_or(usize::MAX)).map(Cow::Borrowed);
        }
        let len = self.0.iter().position(|&byte| byte == Tag::End as u8).ok_or(Flaw::Ended)?;
        let stored = &self.take(len + 1)?[..len];
        if stored.contains(&ESCAPE) { unescape(stored).map(Cow::Owned) } else { Ok(stored.into()) }
    }

    #[inline]
    pub fn text(&mut self) -> Result<Cow<'a, str>, Flaw> {
        match self.string(Tag::Text)? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::Borrowed).map_err(Flaw::new),
            Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::Owned).map_err(Flaw::new),
        }
    }
}

fn unescape(stored: &[u8]) -> Result<Vec<u8>, Flaw> {
    let (mut plain, mut stored) = (Vec::with_capacity(stored.len()), stored.iter().copied());
    while let Some(byte) = stored.next() {
        plain.push(match byte {
            ESCAPE => match stored.next() {
                Some(escaped @ (1 | 2)) => escaped - 1,
                _ => return Err(Flaw::new("a string has a malformed escape")),
            },
            _ => byte,
        });
    }
    Ok(plain)
}
