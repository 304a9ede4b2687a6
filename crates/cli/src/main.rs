//! The `nvstore` command, over the six built-in engines.

fn main() -> std::process::ExitCode {
    nvstore_cli::main(&nvstore::ENGINES)
}
