//! Only Linux has userfaultfd, so here no mapping can be made.

use super::Fault;
use crate::{Error, Result};
use std::ops::Range;
use std::sync::Arc;

pub enum Faults {}

pub struct Mapping {
    pub faults: Arc<Faults>,
}

impl Mapping {
    pub fn new(_: Range<u64>) -> Result<Self> {
        Err(Error::NoUserfaultfd("this system is not Linux".into()))
    }

    pub fn bytes(&self) -> &[u8] {
        match *self.faults {}
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match *self.faults {}
    }

    pub fn discard(&mut self, _: Range<usize>) -> Result<()> {
        match *self.faults {}
    }
}

impl Faults {
    pub fn next(&self) -> Option<Fault> {
        match *self {}
    }

    pub fn waiting(&self) -> Option<Fault> {
        match *self {}
    }

    pub fn stop(&self) {}

    pub fn fill(&self, _: usize, _: &[u8], _: bool) -> Result<()> {
        match *self {}
    }

    pub fn protect(&self, _: Range<usize>) -> Result<()> {
        match *self {}
    }

    pub fn copy_and_unprotect(&self, _: Range<usize>) -> Result<Vec<u8>> {
        match *self {}
    }

    pub fn wake(&self, _: Range<usize>) -> Result<()> {
        match *self {}
    }
}
