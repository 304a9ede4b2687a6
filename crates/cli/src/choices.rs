//! Reads the names that users choose things by. Case and surrounding spaces do not matter.

use crate::{Error, Result};
use nvstore_engine_core::EngineSpec;

/// The option that `name_of` calls `name`, or an error that lists them all.
pub fn choose<T: Copy>(
    what: &str,
    name: &str,
    options: &[T],
    name_of: impl Fn(T) -> &'static str,
) -> Result<T> {
    let named = options.iter().find(|option| name_of(**option).eq_ignore_ascii_case(name.trim()));
    named.copied().ok_or_else(|| {
        let names: Vec<_> = options.iter().copied().map(name_of).collect();
        Error::Usage(format!("unknown {what} {name:?}; choose from {}", names.join(", ")))
    })
}

/// The options in a list, in which `all` stands for every one.
pub fn choose_list<T: Copy>(
    what: &str,
    names: &[String],
    options: &[T],
    name_of: impl Fn(T) -> &'static str,
) -> Result<Vec<T>> {
    let mut chosen = Vec::new();
    for name in names {
        if name.trim().eq_ignore_ascii_case("all") {
            chosen.extend(options);
        } else {
            chosen.push(choose(what, name, options, &name_of)?);
        }
    }
    Ok(chosen)
}

pub fn engines(names: &[String], known: &[EngineSpec]) -> Result<Vec<EngineSpec>> {
    choose_list("engine", names, known, |engine| engine.name)
}
