//! The two applications of shared memory, as real processes.

#![cfg(target_os = "linux")]

use assert_cmd::assert::OutputAssertExt;
use nvstore_net::testing::free_address;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const NAMES: [&str; 3] = ["a", "b", "c"];
const VERTICES: usize = 3000;
const ITERATIONS: usize = 400;

fn home() -> TempDir {
    let home = TempDir::new_in("/dev/shm").unwrap();
    let node =
        |name| format!("[[node]]\nname = '{name}'\naddress = '{}'\n", free_address().unwrap());
    std::fs::write(home.path().join("c.toml"), NAMES.map(node).concat()).unwrap();
    home
}

fn dspm(home: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
    command.arg("dspm").args(arguments.split(' ')).current_dir(home);
    command
}

/// Killed if the test ends first.
struct Running(Child);

impl Running {
    fn start(mut command: Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Its output, and what is left of its progress.
    fn finish(mut self) -> (String, String) {
        let output = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let progress = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert!(self.0.wait().unwrap().success(), "{progress}");
        (output, progress)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn plain_pagerank(edges: &[[usize; 2]]) -> Vec<f64> {
    let (count, mut degrees) = (VERTICES as f64, vec![0.0; VERTICES]);
    edges.iter().for_each(|&[source, _]| degrees[source] += 1.0);
    (0..ITERATIONS).fold(vec![1.0 / count; VERTICES], |ranks, _| {
        let dangling: f64 = ranks
            .iter()
            .zip(&degrees)
            .filter(|(_, degree)| **degree == 0.0)
            .map(|(rank, _)| rank)
            .sum();
        let mut next = vec![0.15 / count + 0.85 * dangling / count; VERTICES];
        edges
            .iter()
            .for_each(|&[source, target]| next[target] += 0.85 * ranks[source] / degrees[source]);
        next
    })
}

#[test]
fn pagerank_matches_a_plain_one_with_and_without_kills() {
    let edges =
        Vec::from_iter((0..5 * VERTICES).map(|edge| [edge * edge % 2503, edge * 7 % VERTICES]));
    let expected = plain_pagerank(&edges);
    for kills in [false, true] {
        let home = home();
        let text = String::from_iter(
            edges.iter().map(|[source, target]| format!("{source}\t{target}\r\n")),
        );
        std::fs::write(home.path().join("edges"), text).unwrap();
        let start = |name| {
            Running::start(dspm(
                &home,
                &format!("pagerank c.toml {name} edges --iterations {ITERATIONS}"),
            ))
        };
        let [mut a, mut b, c] = NAMES.map(start);
        if kills {
            let mut progress = BufReader::new(a.0.stderr.take().unwrap()).lines();
            assert!(progress.any(|line| line.unwrap().starts_with("iteration 5 ")));
            drop((a, b));
            std::fs::remove_dir_all(home.path().join("b")).unwrap();
            [a, b] = ["a", "b"].map(start);
        }
        let [(ranks, progress), ..] = [a, b, c].map(Running::finish);
        assert_eq!(progress.contains("resuming after iteration"), kills);
        assert!(
            progress.contains(&format!("iteration {ITERATIONS} of")),
            "the kill came after the end"
        );
        let ranks = Vec::from_iter(
            ranks
                .lines()
                .skip(1)
                .map(|line| line.split_once(',').unwrap().1.parse::<f64>().unwrap()),
        );
        assert_eq!(ranks.len(), VERTICES);
        assert!(ranks.iter().zip(&expected).all(|(ours, plain)| (ours / plain - 1.0).abs() < 1e-9));
    }
}

#[test]
fn every_node_writes_under_ycsb() {
    let home = home();
    dspm(&home, "ycsb c.toml a --workload e").assert().code(2);
    dspm(&home, "status c.toml").assert().code(1);
    let nodes = NAMES.map(|name| {
        Running::start(dspm(
            &home,
            &format!("ycsb c.toml {name} --workload f --records 200 --ops 500"),
        ))
    });
    assert!(
        nodes
            .map(Running::finish)
            .iter()
            .all(|(report, _)| report.contains("[UPDATE], Operations"))
    );
}
