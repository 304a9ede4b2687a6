//! A directed graph from a list of edges.

use crate::{Error, Result};
use std::io::{BufRead, Read};
use zerocopy::IntoBytes;

const LONGEST_LINE: u64 = 4096;

/// The vertices that appear in some edge, numbered in the order of their ids.
pub struct Graph {
    /// The id of each vertex.
    pub ids: Vec<u64>,
    /// The target and source of each edge, sorted.
    pub(super) edges: Vec<[u32; 2]>,
    pub(super) out_degrees: Vec<u32>,
}

impl Graph {
    /// Reads a source and a target on each line: whole numbers, with spaces, a tab, a comma or a
    /// semicolon between. Blank lines are skipped, and so are those that start with `#` or `%`.
    pub fn read(mut text: impl BufRead) -> Result<Self> {
        let (mut edges, mut line) = (Vec::new(), Vec::new());
        for number in 1u64.. {
            let refuse =
                |cause: &dyn std::fmt::Display| Error::Invalid(format!("line {number}: {cause}"));
            line.clear();
            match (&mut text)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
                .map_err(|cause| refuse(&cause))? as u64
            {
                0 => break,
                LONGEST_LINE => return Err(refuse(&"it is over 4 KiB long")),
                _ => {}
            }
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            let fields = line
                .split(|c: char| c.is_whitespace() || ",;\"".contains(c))
                .filter(|field| !field.is_empty());
            let mut fields = fields.map(str::parse::<u64>);
            match [fields.next(), fields.next(), fields.next()] {
                _ if line.contains('\0') => return Err(refuse(&"it is not UTF-8 text")),
                _ if line.contains('\r') => {
                    return Err(refuse(&"its lines end in CR alone; use LF or CRLF"));
                }
                _ if line.starts_with(['#', '%']) => {}
                [None, ..] => {}
                [Some(Ok(source)), Some(Ok(target)), None] => edges.push([source, target]),
                _ => {
                    let shown: String = line.chars().take(60).collect();
                    return Err(refuse(&format_args!(
                        "{shown:?} is not two whole numbers; start a heading with #"
                    )));
                }
            }
        }
        Self::new(&edges)
    }

    /// From the source and target of each edge. One that is listed twice counts twice.
    pub fn new(edges: &[[u64; 2]]) -> Result<Self> {
        if !(1..u32::MAX as usize / 2).contains(&edges.len()) {
            return Err(Error::Invalid(format!(
                "a graph has 1 to 2 billion edges, and this has {}",
                edges.len()
            )));
        }
        let mut ids = edges.as_flattened().to_vec();
        ids.sort_unstable();
        ids.dedup();
        ids.shrink_to_fit();
        let vertex = |id: u64| ids.partition_point(|&other| other < id) as u32;
        let mut edges =
            Vec::from_iter(edges.iter().map(|&[source, target]| [vertex(target), vertex(source)]));
        edges.sort_unstable();
        let mut out_degrees = vec![0; ids.len()];
        edges.iter().for_each(|&[_, source]| out_degrees[source as usize] += 1);
        Ok(Self { ids, edges, out_degrees })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        nvstore_engine_core::checksum(self.edges.as_bytes(), self.ids.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_typed_and_a_bad_line_is_named() {
        let clean = Graph::read(&b"7 9\n9 30"[..]).unwrap();
        let typed =
            Graph::read("\u{feff}# a comment\r\n\r\n \"9\",\"30\",\r\n7\t9 \r\n".as_bytes())
                .unwrap();
        assert_eq!((typed.fingerprint(), typed.ids), (clean.fingerprint(), vec![7, 9, 30]));
        for (text, cause) in
            [("1 2\n1 2 0.5", "line 2"), ("from,to", "heading"), ("-1 2", "whole"), ("", "has 0")]
        {
            assert!(Graph::read(text.as_bytes()).err().unwrap().to_string().contains(cause));
        }
    }
}
