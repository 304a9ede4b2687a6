//! What each module's time counts as.
//!
//! A stack inside a [task](TASKS) belongs to the outermost one, so a checkpoint's walk of the tree
//! is recovery. Any other belongs to its innermost frame that [`MODULES`] lists. The pool and the
//! emulator are not listed, so an access and the probe's delay count for the code that asked.

use super::frame::Frame;
use Part::{Index, Other, Recovery, Storage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Storage,
    Recovery,
    Index,
    Other,
}

/// A module with those inside it, or `module:function`. The first that matches decides.
type Rules = &'static [(&'static str, Part)];

const TASKS: Rules = &[
    ("engine-inp/checkpoint", Recovery),
    ("engine-cow/paged/engine:make_durable", Recovery),
    ("engine-log/lsm/flush", Storage),
    ("engine-log/lsm/compaction", Other),
    ("engine-log/nvm/drain", Other),
    // These lie in the module of the commit protocols, and only put data in its place.
    ("nvm-alloc/log/commit:apply_volatile", Storage),
    ("nvm-alloc/log/commit:write_new_blocks", Storage),
];

const MODULES: Rules = &[
    ("emulator/file:sync", Recovery),
    ("emulator/region:flush", Recovery),
    ("emulator/region:fence", Recovery),
    ("emulator/region:write_through", Recovery),
    ("nvm-alloc/log", Recovery),
    ("nvm-alloc/heap", Storage),
    // SSTables are read through the journal's handles.
    ("engine-core/journal/sealed", Storage),
    ("engine-core/journal", Recovery),
    ("engine-core/tree", Index),
    ("engine-core/record", Storage),
    ("engine-inp/hash_path", Index),
    ("engine-inp", Storage),
    ("engine-cow/paged/append", Index),
    ("engine-cow/paged/balance", Index),
    ("engine-cow/paged/node", Index),
    ("engine-cow/paged/write", Index),
    ("engine-cow", Storage),
    ("engine-log/bloom", Index),
    ("engine-log/nvm/filter", Index),
    ("engine-log/lsm/block", Index),
    ("engine-log/lsm/levels", Index),
    ("engine-log/lsm/maintenance", Other),
    ("engine-log/lsm/policy", Other),
    ("engine-log/nvm/pace", Other),
    ("engine-log", Storage),
    ("ycsb", Other),
];

impl Part {
    /// `frames` run from the innermost outwards.
    pub fn of(frames: &[&Frame]) -> Self {
        let task = frames.iter().rev().find_map(|frame| find(TASKS, frame));
        let module = |frame: &&Frame| {
            // A commit protocol is inlined into these, and only line tables show it there.
            let hides_protocol = !frame.is_from_line_table
                && ["engine-", "nvm-alloc"].iter().any(|name| frame.module.starts_with(name))
                && ["commit", "sync"].contains(&frame.function.as_str());
            if hides_protocol { Some(Recovery) } else { find(MODULES, frame) }
        };
        task.or_else(|| frames.iter().find_map(module)).unwrap_or(Other)
    }
}

fn find(rules: Rules, frame: &Frame) -> Option<Part> {
    let matches = |rule: &str| match rule.split_once(':') {
        Some((module, function)) => frame.is_in(module) && frame.function == function,
        None => frame.is_in(rule),
    };
    rules.iter().find(|(rule, _)| matches(rule)).map(|&(_, part)| part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    fn part(stack: &str) -> Part {
        let frame = |name: &str| {
            let (module, function) = name.split_once(':').unwrap_or((name, ""));
            Frame { module: module.into(), function: function.into(), is_from_line_table: true }
        };
        let frames = Vec::from_iter(stack.split(' ').map(frame));
        Part::of(&Vec::from_iter(&frames))
    }

    #[test]
    fn a_delay_counts_for_the_code_that_made_the_access() {
        let delay = "emulator/model/probe emulator/region:read nvm-alloc/pool";
        for (callers, expected) in [
            ("engine-core/tree/node engine-inp/table ycsb/script", Index),
            ("engine-core/record engine-core/tree engine-inp/table ycsb/script", Storage),
            ("engine-core/tree engine-inp/checkpoint engine-inp/traditional", Recovery),
            ("engine-cow/paged/nodes ycsb/script", Storage),
            ("ycsb/script", Other),
        ] {
            assert_eq!(part(&format!("{delay} {callers}")), expected, "{callers}");
        }
        assert_eq!(part("emulator/model/probe emulator/file:sync ycsb/target"), Recovery);
    }

    /// A rule that a renaming left behind would move time to another part unnoticed.
    #[test]
    fn every_rule_names_code_that_exists() {
        let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        for (rule, _) in TASKS.iter().chain(MODULES) {
            let (module, function) = rule.split_once(':').unwrap_or((rule, ""));
            let (name, path) = module.split_once('/').unwrap_or((module, "lib"));
            let read =
                |end| std::fs::read_to_string(crates.join(format!("{name}/src/{path}{end}")));
            let source = read(".rs").or_else(|_| read("/mod.rs")).expect(rule);
            assert!(function.is_empty() || source.contains(&format!("fn {function}(")), "{rule}");
        }
    }
}
