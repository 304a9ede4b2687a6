//! Keys and values as users type and see them: as text where they are text, and otherwise in hex.

use crate::{Error, output};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Notation {
    /// Take and show keys and values in hexadecimal
    #[arg(long)]
    pub hex: bool,
}

impl Notation {
    /// The bytes that an argument stands for.
    pub fn argument(self, what: &str, typed: &OsStr) -> crate::Result<Vec<u8>> {
        self.decode(typed.as_bytes().to_vec())
            .map_err(|cause| Error::usage(format_args!("{what} is not hexadecimal: {cause}")))
    }

    pub fn decode(self, mut typed: Vec<u8>) -> Result<Vec<u8>, const_hex::FromHexError> {
        if !self.hex {
            return Ok(typed);
        }
        typed.retain(|byte| !byte.is_ascii_whitespace());
        const_hex::decode(typed)
    }

    /// The bytes as text, if they are to be shown so. Other control characters than these mark
    /// binary data, such as a small integer, which would take six bytes each in JSON.
    pub fn text(self, bytes: &[u8]) -> Option<&str> {
        let is_binary = |byte: u8| (byte < b' ') & !matches!(byte, b'\t' | b'\n' | b'\r');
        let is_text = !self.hex && !has_any(bytes, is_binary);
        is_text.then(|| str::from_utf8(bytes).ok()).flatten()
    }

    /// The bytes on one line, for people.
    pub fn show(self, bytes: &[u8]) -> String {
        match self.text(bytes) {
            Some(text) => output::printable(text),
            None if self.hex => const_hex::encode(bytes),
            None => const_hex::encode_prefixed(bytes),
        }
    }

    /// Writes a record's two fields of a JSON object, each as `name` or as `name_hex`.
    pub fn write_json(self, out: &mut impl Write, key: &[u8], value: &[u8]) -> io::Result<()> {
        for (name, bytes) in [(&b"\"key"[..], key), (b",\"value", value)] {
            out.write_all(name)?;
            // Most text needs no escape, which the serializer would find out a byte at a time.
            if !self.hex && !has_any(bytes, is_escaped) && is_utf8(bytes) {
                [b"\":\"", bytes, b"\""].into_iter().try_for_each(|part| out.write_all(part))?;
            } else if let Some(text) = self.text(bytes) {
                out.write_all(b"\":")?;
                serde_json::to_writer(&mut *out, text)?;
            } else {
                out.write_all(b"_hex\":\"")?;
                write_hex(out, bytes)?;
                out.write_all(b"\"")?;
            }
        }
        Ok(())
    }
}

/// Whether a JSON string cannot hold the byte as it is.
fn is_escaped(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

fn has_any(bytes: &[u8], is_sought: impl Fn(u8) -> bool) -> bool {
    // Pieces of a fixed length with no early exit, so that each is one vector operation. The last
    // overlaps the one before.
    let is_in = |piece: &[u8]| piece.iter().fold(false, |seen, &byte| seen | is_sought(byte));
    match bytes.last_chunk::<16>() {
        Some(last) => bytes.as_chunks::<16>().0.iter().any(|piece| is_in(piece)) || is_in(last),
        None => is_in(bytes),
    }
}

pub fn write_hex(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    const PIECE: usize = 256;
    let mut digits = [0; 2 * PIECE];
    bytes.chunks(PIECE).try_for_each(|piece| {
        let digits = &mut digits[..2 * piece.len()];
        const_hex::encode_to_slice(piece, digits).expect("a byte takes two digits");
        out.write_all(digits)
    })
}

/// Refuses a key or value that no store would take, before a store is made for it.
pub fn check_sizes(key: &[u8], value: &[u8]) -> nvstore::Result<()> {
    let limits = [("a key", key, nvstore::MAX_KEY), ("a value", value, nvstore::MAX_VALUE)];
    limits.into_iter().find(|(_, bytes, limit)| bytes.len() > *limit).map_or(Ok(()), |excess| {
        let (what, size, limit) = (excess.0, excess.1.len() as u64, excess.2 as u64);
        Err(nvstore::Error::TooLarge { what, size, limit })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_survives_as_json() {
        for (len, at) in [(1, 0), (15, 14), (16, 0), (40, 17), (40, 39)] {
            for byte in 0..=u8::MAX {
                let (mut value, mut line) = (vec![b'a'; len], b"{".to_vec());
                value[at] = byte;
                Notation::default().write_json(&mut line, "é".as_bytes(), &value).unwrap();
                line.push(b'}');
                let expected = match byte {
                    b' '..0x80 | b'\t' | b'\n' | b'\r' => {
                        serde_json::json!({"key": "é", "value": str::from_utf8(&value).unwrap()})
                    }
                    _ => serde_json::json!({"key": "é", "value_hex": const_hex::encode(&value)}),
                };
                assert_eq!(str::from_utf8(&line).unwrap(), expected.to_string());
            }
        }
    }
}
