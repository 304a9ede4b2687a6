//! Every nvstore command, with one more engine beside the six.

use seventh_engine::APPEND_LOG;

fn main() -> std::process::ExitCode {
    nvstore_cli::main(&[&nvstore::ENGINES[..], &[APPEND_LOG]].concat())
}
