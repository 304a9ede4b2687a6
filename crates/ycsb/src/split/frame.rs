//! Names the code at an address, if it is nvstore's.

use std::path::Path;

/// A function, by the names that line tables and symbols both give.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// The crate's folder and the module's path in it, such as `engine-core/tree/node`.
    pub module: String,
    pub function: String,
    pub is_from_line_table: bool,
}

impl Frame {
    /// The function that holds an address, after those that were inlined there.
    pub fn at(address: usize) -> Vec<Self> {
        let mut frames = Vec::new();
        backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
            let name = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
            frames.extend(Self::named(&name, symbol.filename()));
        });
        frames
    }

    pub fn named(name: &str, file: Option<&Path>) -> Option<Self> {
        let module = file.map_or_else(|| module_of_symbol(name), module_of_file)?;
        Some(Self { module, function: function_of(name), is_from_line_table: file.is_some() })
    }

    pub fn is_in(&self, module: &str) -> bool {
        let rest = self.module.strip_prefix(module);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// A crate's sources are in `crates/NAME` in a checkout, and `nvstore-NAME-VERSION` in a package.
fn module_of_file(file: &Path) -> Option<String> {
    let (root, module) = file.to_str()?.strip_suffix(".rs")?.rsplit_once("/src/")?;
    let (parent, folder) = root.rsplit_once('/')?;
    let name = match folder.strip_prefix("nvstore-") {
        Some(package) => package.split(|c: char| c.is_ascii_digit()).next()?.trim_end_matches('-'),
        None => parent.ends_with("crates").then_some(folder)?,
    };
    Some(format!("{name}/{}", module.trim_end_matches("/mod")))
}

fn module_of_symbol(symbol: &str) -> Option<String> {
    let path = symbol.trim_start_matches('<').strip_prefix("nvstore_")?;
    let (name, rest) = path.split_once("::")?;
    let (modules, _last) = rest.rsplit_once("::").unwrap_or_default();
    let modules = modules.split("::").take_while(|part| part.starts_with(char::is_lowercase));
    Some(modules.fold(name.replace('_', "-"), |path, module| path + "/" + module))
}

/// The last name of a path, without generic arguments.
fn function_of(name: &str) -> String {
    let mut depth = 0;
    let outside_brackets = |&c: &char| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth <= 0 && c != '>'
    };
    let plain: String = name.chars().filter(outside_brackets).collect();
    plain.trim_end_matches(':').rsplit("::").next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str, file: Option<&str>) -> Option<String> {
        let frame = Frame::named(name, file.map(Path::new))?;
        Some(format!("{} {}", frame.module, frame.function))
    }

    #[test]
    fn a_checkout_a_package_and_a_bare_symbol_give_the_same_names() {
        for (name, file) in [
            ("get<a::B>", Some("/src/nvstore/crates/engine-core/src/tree/mod.rs")),
            ("get", Some("/r/src/index/nvstore-engine-core-0.2.0-rc.1/src/tree/mod.rs")),
            ("nvstore_engine_core::tree::Tree::get", None),
            ("nvstore_engine_core::tree::get", None),
            ("<nvstore_engine_core::tree::Tree as other::Trait>::get::<u8>", None),
        ] {
            assert_eq!(named(name, file).unwrap(), "engine-core/tree get", "{name}");
        }
        assert_eq!(named("get", Some("/home/me/engine-log/src/tree.rs")), None);
        assert_eq!(named("<mine::Tree as nvstore_engine_core::engine::Engine>::get", None), None);
    }
}
