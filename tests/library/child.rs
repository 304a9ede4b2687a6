//! Runs a test's other half in a process of its own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const DIRECTORY: &str = "NVSTORE_TEST_CHILD_DIRECTORY";
const ARGUMENT: &str = "NVSTORE_TEST_CHILD_ARGUMENT";

/// Said by a child once it is under way.
pub const READY: &str = "the child is ready";

/// In a child, its directory and argument.
pub fn orders() -> Option<(PathBuf, String)> {
    Some((std::env::var_os(DIRECTORY)?.into(), std::env::var(ARGUMENT).ok()?))
}

/// Runs the calling test again as a child, after the shell commands in `preamble`.
pub fn command(preamble: &str, directory: &Path, argument: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{preamble}\nexec \"$@\""), "sh"])
        .arg(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command
        .env(DIRECTORY, directory)
        .env(ARGUMENT, argument)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    command
}

/// A child that is killed when this is dropped.
pub struct Running(Child);

impl Running {
    /// Returns once the child has said [`READY`].
    pub fn start(directory: &Path, argument: &str) -> Self {
        let mut child = Self(command("", directory, argument).spawn().unwrap());
        let mut lines = BufReader::new(child.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with(READY)), "the child failed");
        child
    }

    /// Kills the child, which must not have ended by itself.
    pub fn kill(mut self) {
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().code(), None, "the child ended by itself");
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// In a child, waits to be killed, and exits if the parent has gone.
pub fn await_death() -> ! {
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(1)
}
