//! Keys and values to bytes and back, with the checks that keep a wrong one from being returned.
//!
//! Only a type's own `Deserialize` knows whether it can read what its `Serialize` wrote: a field
//! may be skipped and have no default, or an untagged variant pass for an earlier one. So whatever
//! is to be stored is first read back and encoded again.

use super::decode::decode;
use super::encode::encode;
use super::format::{Flaw, Tag};
use super::{KeyBound, Storable};
use crate::{Error, Result};
use nvstore_engine_core::Scratch;
use serde::Serialize;
use std::any::type_name;
use std::ops::{Bound, RangeBounds};

const KEY: bool = true;
const VALUE: bool = false;

/// The bytes to look a key up by.
pub fn key<K>(key: &(impl Serialize + ?Sized)) -> Result<Scratch> {
    encode::<KEY>(key).map_err(|flaw| refused::<K>("key", flaw))
}

pub fn key_to_store<K: Storable>(key: &(impl Serialize + ?Sized)) -> Result<Scratch> {
    let bytes = self::key::<K>(key)?;
    decode_key::<K>(&bytes).map_err(|flaw| refused::<K>("key", unreadable(flaw)))?;
    Ok(bytes)
}

pub fn value_to_store<V: Storable>(value: &(impl Serialize + ?Sized)) -> Result<Scratch> {
    let verified = encode::<VALUE>(value).and_then(|bytes| {
        let again = encode::<VALUE>(&decode::<VALUE, V>(&bytes).map_err(unreadable)?)?;
        // Two equal hash maps list their entries in different orders.
        match *again == *bytes || census(&again) == census(&bytes) {
            true => Ok(bytes),
            false => Err(Flaw::new("it would be read back as a different value")),
        }
    });
    verified.map_err(|flaw| refused::<V>("value", flaw))
}

pub fn stored_key<K: Storable>(bytes: &[u8]) -> Result<K> {
    decode_key(bytes).map_err(|flaw| wrong_type::<K>("key", flaw))
}

pub fn stored_value<V: Storable>(bytes: &[u8]) -> Result<V> {
    decode::<VALUE, V>(bytes).map_err(|flaw| wrong_type::<V>("value", flaw))
}

/// The value that `get_into` finds, if it finds one.
pub fn fetch<V: Storable>(
    get_into: impl FnOnce(&mut Vec<u8>) -> Result<bool>,
) -> Result<Option<V>> {
    let mut bytes = Scratch::default();
    get_into(&mut bytes)?.then(|| stored_value(&bytes)).transpose()
}

pub fn bounds<K, Q: KeyBound<K>>(
    range: impl RangeBounds<Q>,
) -> Result<(Bound<Scratch>, Bound<Scratch>)> {
    let encoded = |bound: Bound<&Q>| match bound {
        Bound::Included(bound) => key::<K>(bound).map(Bound::Included),
        Bound::Excluded(bound) => key::<K>(bound).map(Bound::Excluded),
        Bound::Unbounded => Ok(Bound::Unbounded),
    };
    Ok((encoded(range.start_bound())?, encoded(range.end_bound())?))
}

/// The bytes that keys with this prefix start with. It is one if a `K` read from it runs out of
/// bytes and finds nothing else wrong.
pub fn prefix<K: Storable>(prefix: &(impl Serialize + ?Sized)) -> Result<Scratch> {
    let misfit = |start: &[u8]| match decode::<KEY, K>(start) {
        Err(Flaw::Ended) => None,
        Err(flaw) => Some(flaw),
        Ok(_) => Some(Flaw::new("it is a whole key")),
    };
    let mut bytes = key::<K>(prefix)?;
    let (tag, unclosed) = (Tag::of(bytes[0]), bytes.len() - 1);
    let flaw = match tag {
        Some(Tag::Text | Tag::Bytes) if misfit(&bytes[..unclosed]).is_none() => {
            bytes.pop();
            None
        }
        Some(Tag::Sequence) => {
            bytes.pop();
            misfit(&bytes)
        }
        // A first field, without a tuple round it.
        _ => {
            bytes.insert(0, Tag::Sequence as u8);
            misfit(&bytes)
        }
    };
    flaw.map_or(Ok(bytes), |flaw| {
        Err(Error::Invalid(format!("no key of type {} has this prefix: {flaw}", type_name::<K>())))
    })
}

/// A key that would be encoded otherwise now could be listed, but never found or deleted.
fn decode_key<K: Storable>(bytes: &[u8]) -> Result<K, Flaw> {
    let key = decode::<KEY, K>(bytes)?;
    match *encode::<KEY>(&key)? == bytes {
        true => Ok(key),
        false => Err(Flaw::new("it reads as a different key, as when variants are reordered")),
    }
}

/// How often each byte occurs.
fn census(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

fn unreadable(flaw: Flaw) -> Flaw {
    Flaw::new(format_args!("it could not be read back: {flaw}"))
}

#[cold]
fn refused<T>(role: &str, flaw: Flaw) -> Error {
    Error::Invalid(format!("this {} cannot be a {role}: {flaw}", type_name::<T>()))
}

#[cold]
fn wrong_type<T>(role: &str, flaw: Flaw) -> Error {
    Error::WrongType(format!("a stored {role} is not of type {}: {flaw}", type_name::<T>()))
}
