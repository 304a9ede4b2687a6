//! A frame: a length, a checksum, a message in postcard, and then any bytes at all.

use crate::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most bytes in a frame: 4 MiB of payload, and room for what describes it.
pub const MAX_FRAME: usize = (4 << 20) + (256 << 10);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    len: U32,
    /// TCP's own has 16 bits, and what passes it is stored for good.
    checksum: U64,
}

const HEADER: usize = size_of::<Header>();

const _: () = assert!(HEADER == 12);

/// Frames that are waiting to be written.
#[derive(Default)]
pub struct Frames {
    pub(crate) bytes: Vec<u8>,
    pub(crate) count: u64,
}

impl Frames {
    /// Their bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Adds a frame. The caller keeps it under [`MAX_FRAME`], or the other side refuses it.
    pub fn push(&mut self, message: &impl Serialize, payload: &[u8]) {
        let Ok(()) = self.push_with(message, |bytes| {
            bytes.extend_from_slice(payload);
            Ok::<_, std::convert::Infallible>(())
        });
    }

    /// Adds a frame whose payload `fill` appends, which spares a copy. An error adds nothing.
    pub fn push_with<E>(
        &mut self,
        message: &impl Serialize,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; HEADER]);
        self.bytes = postcard::to_extend(message, std::mem::take(&mut self.bytes))
            .expect("messages are plain data");
        fill(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        let (header, body) = self.bytes[start..].split_at_mut(HEADER);
        let (len, checksum) = ((body.len() as u32).into(), XxHash3_64::oneshot(body).into());
        header.copy_from_slice(Header { len, checksum }.as_bytes());
        self.count += 1;
        Ok(())
    }
}

/// The size of the frame that `bytes` start with, or that of a header until they hold one.
pub fn size(bytes: &[u8], limit: usize) -> Result<usize> {
    match Header::ref_from_prefix(bytes).map_or(0, |(header, _)| header.len.get() as usize) {
        len if len <= limit => Ok(HEADER + len),
        len => Err(Error::Refused(format!(
            "a frame of {len} bytes is over the limit of {limit}: the other side is not nvstore, \
             or only one side uses TLS"
        ))),
    }
}

/// The message and payload of a whole frame.
pub fn parse<M: DeserializeOwned>(frame: &[u8]) -> Result<(M, &[u8])> {
    let (_, body) = Header::ref_from_prefix(frame)
        .ok()
        .filter(|(header, body)| header.checksum == XxHash3_64::oneshot(body))
        .ok_or_else(|| Error::Refused("a frame fails its checksum".into()))?;
    postcard::take_from_bytes(body)
        .map_err(|cause| Error::Refused(format!("a frame holds no known message: {cause}")))
}
