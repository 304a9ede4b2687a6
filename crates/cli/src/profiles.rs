//! The profiles that `--profile` names: built in, or described by a TOML file.

use crate::{Error, Result};
use nvstore_emulator::{PAPER_DRAM_NS, Profile};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use toml::Spanned;

/// Far more than any profile, so that naming a huge file by mistake is only a syntax error.
const FILE_LIMIT: u64 = 1 << 20;

/// A profile whose figures may still depend on the host's latency.
pub struct Choice {
    /// The built-in name, or the file's path as it was given.
    pub name: String,
    figures: Figures,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Figures {
    base: Option<String>,
    random_read_ns: Option<f64>,
    sequential_read_ns: Option<f64>,
    overlap: Option<f64>,
    persist_ns: Option<f64>,
    read_gb_per_sec: Option<f64>,
    write_gb_per_sec: Option<f64>,
    internal_line_bytes: Option<usize>,
    write_buffer_bytes: Option<usize>,
    cache_bytes: Option<usize>,
    cache_ways: Option<usize>,
}

/// Reads a list of built-in names, `all`, and paths of files.
pub fn choose(names: &[String]) -> Result<Vec<Choice>> {
    let mut choices = Vec::new();
    for name in names {
        match name.trim().to_ascii_lowercase().as_str() {
            "all" => choices.extend(Profile::NAMES.map(Choice::built_in)),
            known if Profile::NAMES.contains(&known) => choices.push(Choice::built_in(known)),
            _ => choices.push(Choice::parse(name, &read(name)?)?),
        }
    }
    Ok(choices)
}

fn read(path: &str) -> Result<String> {
    File::open(path).and_then(|file| io::read_to_string(file.take(FILE_LIMIT))).map_err(|cause| {
        Error::Usage(match cause.kind() {
            io::ErrorKind::NotFound => format!(
                "unknown profile {path:?}; choose from {}, or name a TOML file that exists",
                Profile::NAMES.join(", ")
            ),
            _ => format!("cannot read profile {path} as UTF-8 text: {cause}"),
        })
    })
}

impl Choice {
    fn built_in(name: &str) -> Self {
        Self {
            name: name.into(),
            figures: Figures { base: Some(name.into()), ..Figures::default() },
        }
    }

    fn parse(path: &str, text: &str) -> Result<Self> {
        let refuse = |offset: Option<usize>, cause: &str| {
            let line = offset.map(|end| text.bytes().take(end).filter(|&b| b == b'\n').count() + 1);
            let place = line.map(|line| format!(", line {line}")).unwrap_or_default();
            Error::Usage(format!("profile {path}{place}: {cause}"))
        };
        let malformed = |error: toml::de::Error| {
            let cause =
                error.message().replace("f64", "a number").replace("usize", "a whole number");
            refuse(error.span().map(|span| span.start), &cause)
        };
        let figures: Figures = toml::from_str(text).map_err(malformed)?;
        let keys: BTreeMap<String, Spanned<toml::Value>> =
            toml::from_str(text).map_err(malformed)?;
        let place_of = |key: &str| keys.get(key).map(|value| value.span().start);

        if figures.base.is_none() && figures.random_read_ns.is_none() {
            return Err(refuse(None, "set random_read_ns, or base to a built-in profile"));
        }
        let profile = figures.at(PAPER_DRAM_NS);
        let profile = profile.map_err(|cause| refuse(place_of("base"), &cause.to_string()))?;
        if let Err(cause) = profile.validate().map_err(|cause| cause.to_string()) {
            // The message starts with the field's name.
            return Err(refuse(cause.split(' ').next().and_then(place_of), &cause));
        }
        Ok(Self { name: path.into(), figures })
    }

    /// The size of its cache, if a file gave one.
    pub fn cache_bytes(&self) -> Option<usize> {
        self.figures.cache_bytes
    }

    /// Its figures on a host with this DRAM latency.
    pub fn at(&self, dram_ns: f64) -> Profile {
        self.figures.at(dram_ns).expect("the base was checked")
    }
}

impl Figures {
    fn at(&self, dram_ns: f64) -> nvstore_emulator::Result<Profile> {
        let base = match &self.base {
            Some(name) => Profile::named(&name.trim().to_ascii_lowercase(), dram_ns)?,
            None => Profile::named("dram", self.random_read_ns.unwrap_or(dram_ns))?,
        };
        let internal_line_bytes = self.internal_line_bytes.unwrap_or(base.internal_line_bytes);
        let least_buffer = base.write_buffer_bytes.max(internal_line_bytes);
        Ok(Profile {
            random_read_ns: self.random_read_ns.unwrap_or(base.random_read_ns),
            sequential_read_ns: self.sequential_read_ns.unwrap_or(base.sequential_read_ns),
            overlap: self.overlap.unwrap_or(base.overlap),
            persist_ns: self.persist_ns.unwrap_or(base.persist_ns),
            read_gb_per_sec: self.read_gb_per_sec.unwrap_or(base.read_gb_per_sec),
            write_gb_per_sec: self.write_gb_per_sec.unwrap_or(base.write_gb_per_sec),
            internal_line_bytes,
            write_buffer_bytes: self.write_buffer_bytes.unwrap_or(least_buffer),
            cache_bytes: self.cache_bytes.unwrap_or(base.cache_bytes),
            cache_ways: self.cache_ways.unwrap_or(base.cache_ways),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_overrides_its_base_however_it_was_saved() {
        let expected = Profile { persist_ns: 50.0, ..Profile::named("low", 100.0).unwrap() };
        for text in
            ["base = 'low'\npersist_ns = 50", "\u{feff}base = 'Low'\r\npersist_ns = 50.0\r\n"]
        {
            assert_eq!(Choice::parse("p", text).unwrap().at(100.0), expected);
        }
    }

    #[test]
    fn a_file_with_no_base_is_the_same_on_every_host() {
        let choice = Choice::parse("p", "random_read_ns = 500\ninternal_line_bytes = 512").unwrap();
        assert_eq!(choice.at(80.0), choice.at(400.0));
        assert_eq!((choice.at(80.0).persist_ns, choice.at(80.0).write_buffer_bytes), (500.0, 512));
    }

    #[test]
    fn a_broken_file_is_refused_with_its_line_and_cause() {
        for (text, start) in [
            ("", "p: set random_read_ns"),
            (
                "base = 'cxl'\r\n\r\nlatency = 3",
                "p, line 3: unknown field `latency`, expected one of",
            ),
            ("\nbase = 'flash'", "p, line 2: unknown profile \"flash\"; choose from dram"),
            (
                "base = 'cxl'\noverlap = 'x'",
                "p, line 2: invalid type: string \"x\", expected a number",
            ),
            ("base = 'cxl'\ncache_ways = 3", "p, line 2: cache_ways is 3; use a power of two"),
            ("random_read_ns = nan", "p, line 1: random_read_ns is NaN"),
            ("base = 'cxl'\nbase = 'low'", "p, line 2: duplicate key"),
            ("\n\nrandom_read_ns 5", "p, line 3: "),
        ] {
            let message = Choice::parse("p", text).err().unwrap().to_string();
            assert!(message.starts_with(&format!("profile {start}")), "{message}");
        }
    }
}
