//! Lets the crash lab find a missing flush: `cargo run --example buggy -- crash`.

fn main() -> std::process::ExitCode {
    nvstore_cli::main(&[seventh_engine::BUGGY])
}
