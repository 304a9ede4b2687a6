//! Java properties that remember where each came from, so that an error can say.

use crate::{Error, Result};
use java_properties::{LineContent, PropertiesIter};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

const LARGEST_FILE: u64 = 1 << 20;

struct Property {
    value: String,
    /// A file and line, or a flag.
    origin: String,
}

#[derive(Default)]
pub struct Properties(BTreeMap<String, Property>);

/// A small text file: UTF-8, or what its byte order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let refuse =
        |cause: &dyn Display| Error::Usage(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| refuse(&cause))? as u64 > LARGEST_FILE {
        return Err(refuse(&"it is over 1 MiB, which no workload needs"));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(refuse(&"it is not text; save it as UTF-8"));
    }
    Ok(text.into())
}

impl Properties {
    /// Adds a file's properties, over those that are there.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        // The parser would drop a last line that ends in a backslash.
        let text = read_text(path)? + "\n";
        let origin = |line| format!("{}, line {line}", path.display());
        let is_comment = |line: usize| {
            text.lines().nth(line - 1).is_some_and(|line| line.trim_start().starts_with(['#', '!']))
        };
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            match line.map_err(|cause| cause.line_number().unwrap_or(1)) {
                Ok(line) => {
                    if let LineContent::KVPair(key, value) = line.content() {
                        self.set(key, value, origin(line.line_number()));
                    }
                }
                // Java reads no escapes in a comment.
                Err(line) if is_comment(line) => {}
                Err(line) => {
                    let cause = r"\u must be followed by a character's four hex digits; write \\ for a backslash";
                    return Err(Error::Usage(format!("{}: {cause}", origin(line))));
                }
            }
        }
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: &str, origin: String) {
        self.0.insert(key.trim().into(), Property { value: value.trim().into(), origin });
    }

    /// Each key, and where it came from.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, property)| (&**key, &*property.origin))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        debug_assert!(super::names::USED.contains(&key), "{key} would be warned of");
        self.0.get(key).map(|property| &*property.value)
    }

    /// An error that names a property, its place and its value, and then gives `advice`.
    pub fn refuse(&self, key: &str, advice: impl Display) -> Error {
        Error::Usage(match self.0.get(key) {
            Some(Property { value, origin }) => {
                format!("{origin}: {key} is {value:.80}; {advice}", value = format!("{value:?}"))
            }
            None => format!("{key} is not set; {advice}"),
        })
    }

    /// The value as `parse` reads it, or an error with `advice` if it cannot.
    pub fn parsed<T>(
        &self,
        key: &str,
        advice: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.text(key).map(|text| parse(text).ok_or_else(|| self.refuse(key, advice))).transpose()
    }

    pub fn whole(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        self.within(key, "a whole number", range)
    }

    pub fn number(&self, key: &str, range: RangeInclusive<f64>, default: f64) -> Result<f64> {
        Ok(self.within(key, "a number", range)?.unwrap_or(default))
    }

    /// One of `choices`, by default the first.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let named =
            |text: &str| choices.iter().copied().find(|name| name.eq_ignore_ascii_case(text));
        Ok(self
            .parsed(key, format!("choose from {}", choices.join(", ")), named)?
            .unwrap_or(choices[0]))
    }

    /// Whether a property is `true`. It is false by default.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.choice(key, &["false", "true"])? == "true")
    }

    fn within<T: FromStr + PartialOrd + Display>(
        &self,
        key: &str,
        what: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        let advice = format!("use {what} from {} to {}", range.start(), range.end());
        self.parsed(key, advice, |text| text.parse().ok().filter(|number| range.contains(number)))
    }
}
