//! The typed way into a dataset's bytes.

use crate::faults::Mapping;
use crate::pager::Pager;
use crate::{Error, Result};
use nvstore_net::lock;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The caller itself brings in a borrow of this many pages, which is quicker than their faults.
const FEW_PAGES: usize = 2;

/// A type that any bytes are a value of, and that has no padding: derive zerocopy's three traits.
pub trait Plain: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

/// The address of a `T` in a dataset. It can be stored there, and means the same on every node and
/// after every restart.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Pointer<T>(u64, PhantomData<fn() -> T>);

/// A dataset's bytes. What it lends is plain memory: a page that is not here is fetched when it is
/// touched, and copied when it is first written. The kernel cannot do that, so copy the bytes
/// before you pass them to a system call.
pub struct Memory {
    pub(crate) mapping: Mapping,
    pub(crate) pager: Arc<Pager>,
    pub(crate) size: usize,
    /// The pages that have been lent since this was last emptied.
    pub(crate) lent: Mutex<Vec<Range<u32>>>,
}

impl<T> Pointer<T> {
    /// Points to nothing, as zeroed memory does.
    pub const NULL: Self = Self(0, PhantomData);

    /// Whether it is [`Pointer::NULL`].
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The virtual address.
    pub fn address(self) -> u64 {
        self.0
    }
}

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T> std::fmt::Debug for Pointer<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}

impl Memory {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// `count` values from a byte offset, which is a multiple of their alignment.
    pub fn slice<T: Plain>(&self, offset: usize, count: usize) -> Result<&[T]> {
        let bytes = self.lend::<T>(offset, count, false)?;
        <[T]>::ref_from_bytes(&self.mapping.bytes()[bytes]).map_err(Error::invalid)
    }

    /// The same, to change.
    pub fn slice_mut<T: Plain>(&mut self, offset: usize, count: usize) -> Result<&mut [T]> {
        let bytes = self.lend::<T>(offset, count, true)?;
        <[T]>::mut_from_bytes(&mut self.mapping.bytes_mut()[bytes]).map_err(Error::invalid)
    }

    /// The value at a byte offset.
    pub fn at<T: Plain>(&self, offset: usize) -> Result<&T> {
        self.slice(offset, 1).map(|one| &one[0])
    }

    /// The same, to change.
    pub fn at_mut<T: Plain>(&mut self, offset: usize) -> Result<&mut T> {
        self.slice_mut(offset, 1).map(|one| &mut one[0])
    }

    /// The address of a byte offset.
    pub fn pointer<T>(&self, offset: usize) -> Pointer<T> {
        Pointer(
            (self.mapping.bytes().as_ptr().addr() as u64).wrapping_add(offset as u64),
            PhantomData,
        )
    }

    /// The byte offset of an address in this dataset.
    pub fn offset_of<T>(&self, pointer: Pointer<T>) -> Result<usize> {
        let offset = pointer.0.wrapping_sub(self.pointer::<T>(0).0) as usize;
        let outside =
            || Error::invalid(format_args!("{pointer:?} does not point into the dataset"));
        Some(offset).filter(|&offset| offset < self.size).ok_or_else(outside)
    }

    /// What a pointer points to.
    pub fn get<T: Plain>(&self, pointer: Pointer<T>) -> Result<&T> {
        self.at(self.offset_of(pointer)?)
    }

    /// The same, to change.
    pub fn get_mut<T: Plain>(&mut self, pointer: Pointer<T>) -> Result<&mut T> {
        self.at_mut(self.offset_of(pointer)?)
    }

    pub(crate) fn bytes_at(&self, offset: usize, len: Option<usize>) -> Result<Range<usize>> {
        let end = len.and_then(|len| len.checked_add(offset)).filter(|&end| end <= self.size);
        let outside = || {
            Error::invalid(format_args!(
                "the bytes from {offset} pass the end of a dataset of {}",
                self.size
            ))
        };
        end.map(|end| offset..end).ok_or_else(outside)
    }

    fn lend<T>(&self, offset: usize, count: usize, is_write: bool) -> Result<Range<usize>> {
        if size_of::<T>() == 0 || !offset.is_multiple_of(align_of::<T>()) {
            let (name, align) = (std::any::type_name::<T>(), align_of::<T>());
            return Err(Error::invalid(format_args!(
                "a {name} needs a size, and an offset that is a multiple of {align}"
            )));
        }
        let bytes = self.bytes_at(offset, size_of::<T>().checked_mul(count))?;
        let numbers = self.pager.numbers_of(&bytes);
        if numbers.len() <= FEW_PAGES {
            let pages = &mut self.pager.pages();
            // After a failed fault some pages hold zeros, and the whole call is going to fail.
            pages.failure.as_ref().map_or(Ok(()), |_| Err(Error::Conflict))?;
            numbers
                .clone()
                .try_for_each(|number| self.pager.provide(pages, number, is_write).map(drop))?;
        }
        let mut lent = lock(&self.lent);
        match lent.last_mut() {
            Some(last) if (last.start..=last.end).contains(&numbers.start) => {
                last.end = last.end.max(numbers.end)
            }
            _ => lent.push(numbers),
        }
        if lent.len() == lent.capacity() && lent.len() > 1024 {
            // So that it grows with the pages, and not with the calls.
            lent.sort_unstable_by_key(|range| (range.start, range.end));
            lent.dedup();
            let room = lent.len();
            lent.reserve(room);
        }
        Ok(bytes)
    }
}
