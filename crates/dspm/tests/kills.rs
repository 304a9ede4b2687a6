//! Four real processes that commit all the time, and are killed and wiped.
//!
//! `NVSTORE_KILLS=100 cargo test -p nvstore-dspm --test kills -- --include-ignored` kills more.

#![cfg(target_os = "linux")]

use nvstore_dspm::{Config, Dataset, Error, Memory, Node, Result, Shape, retry};
use nvstore_net::testing::{Server, free_address};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const DEGREE: u8 = 3;

/// Each node counts its commits on this many pages of its own, and on one page that all share.
const OWN_PAGES: usize = 3;

/// Written once, and read only at the end.
const COLD_PAGES: usize = 64;

fn page() -> usize {
    Shape::new(1).page_size as usize
}

fn open(node: &Node, name: &str, pages: usize) -> Result<Dataset> {
    node.create(
        name,
        Shape::new((pages * page()) as u64).chunk_size(page() as u64).degree(DEGREE),
    )?;
    node.open(name)
}

/// Adds one in each place, and returns what was there.
fn count(memory: &mut Memory, index: usize) -> Result<Vec<u64>> {
    let own = (0..OWN_PAGES).map(|part| (1 + index * OWN_PAGES + part) * page());
    let add =
        |offset| memory.at_mut::<u64>(offset).map(|count| std::mem::replace(count, *count + 1));
    own.chain([8 * index]).map(add).collect()
}

fn persist<T>(mut work: impl FnMut() -> Result<T>) -> T {
    loop {
        match retry(&mut work) {
            Err(Error::Conflict | Error::Unavailable(_) | Error::Unconfirmed(_)) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// A node's process. It prints each count once that is acknowledged, and ends when nobody listens.
#[test]
#[ignore = "the other tests run it"]
fn child() {
    let Ok((path, index)) = std::env::var("NVSTORE_NODE").map(|text| {
        text.split_once(' ')
            .map(|(index, path)| (path.to_owned(), index.parse::<usize>().unwrap()))
            .unwrap()
    }) else {
        return;
    };
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(0)
    });
    let node = Node::start(&Config::load(path).unwrap(), NAMES[index]).unwrap();
    let mut hot = persist(|| open(&node, "hot", 1 + NAMES.len() * OWN_PAGES));
    loop {
        let found = persist(|| hot.write(|memory| count(memory, index)));
        assert!(found.iter().all(|&count| count == found[0]), "part of a commit: {found:?}");
        println!("\n{}", found[0] + 1);
        std::thread::sleep(Duration::from_micros(500));
    }
}

struct Process {
    child: Child,
    listener: Option<JoinHandle<()>>,
}

impl Process {
    fn start(path: &Path, index: usize, acknowledged: &Arc<AtomicU64>) -> Option<Self> {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "child", "--ignored", "--nocapture"])
            .env("NVSTORE_NODE", format!("{index} {}", path.display()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, acknowledged) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), acknowledged.clone());
        let listen = move || {
            for count in lines.filter_map(|line| line.unwrap().parse::<u64>().ok()) {
                assert!(
                    acknowledged.swap(count, SeqCst) < count,
                    "node {index} lost commit {count}"
                );
            }
        };
        Some(Self { child, listener: Some(std::thread::spawn(listen)) })
    }

    fn is_sound(&self) -> bool {
        self.listener.as_ref().is_some_and(|listener| !listener.is_finished())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        assert!(self.listener.take().unwrap().join().is_ok() || std::thread::panicking());
    }
}

fn kill_and_wipe(etcd: Option<&Server>) {
    let (home, kills) = (
        tempfile::tempdir_in("/dev/shm").unwrap(),
        std::env::var("NVSTORE_KILLS").map_or(8, |count| count.parse().unwrap()),
    );
    let mut text = etcd.map_or(String::new(), |etcd| format!("etcd = ['{}']", etcd.address));
    text += "\nfailure_timeout = '400ms'";
    NAMES.iter().for_each(|name| {
        text += &format!("\n[[node]]\nname = '{name}'\naddress = '{}'", free_address().unwrap())
    });
    let path = home.path().join("cluster.toml");
    std::fs::write(&path, text).unwrap();
    let config = Config::load(&path).unwrap();
    let with_cold = |work: &dyn Fn(&mut Dataset) -> Result<()>| {
        let nodes = NAMES.map(|name| Node::start(&config, name).unwrap());
        persist(|| work(&mut open(&nodes[0], "cold", COLD_PAGES)?));
    };
    with_cold(&|cold| {
        cold.write(|memory| memory.slice_mut(0, memory.size()).map(|bytes| bytes.fill(7u8)))
    });

    let acknowledged: [Arc<AtomicU64>; 4] = Default::default();
    let mut nodes = [0, 1, 2, 3].map(|index| Process::start(&path, index, &acknowledged[index]));
    let all_commit = |nodes: &[Option<Process>]| {
        let (before, start) =
            (acknowledged.each_ref().map(|count| count.load(SeqCst)), Instant::now());
        while nodes
            .iter()
            .zip(before)
            .zip(&acknowledged)
            .any(|((node, before), now)| node.is_some() && now.load(SeqCst) < before + 20)
        {
            assert!(
                nodes.iter().flatten().all(Process::is_sound)
                    && start.elapsed() < Duration::from_secs(120)
            );
            std::thread::sleep(Duration::from_millis(3));
        }
        let statuses = Node::statuses(&config).unwrap().into_iter().flatten();
        let cold = statuses.flat_map(|status| status.datasets).filter(|(name, ..)| name == "cold");
        assert!(
            cold.map(|(.., pages)| pages).sum::<u64>() >= u64::from(DEGREE) * COLD_PAGES as u64
        );
    };
    for kill in 0..kills {
        all_commit(&nodes);
        // One to four die together, and none to two of them lose their memory.
        let victims = Vec::from_iter(
            (0..1 + kill % 7 % 4).map(|offset| (kill + offset * (1 + kill / 4 % 2 * 2)) % 4),
        );
        victims.iter().for_each(|&victim| nodes[victim].as_mut().unwrap().child.kill().unwrap());
        victims.iter().for_each(|&victim| nodes[victim] = None);
        victims
            .iter()
            .take((kill + 1) % 3)
            .for_each(|&victim| std::fs::remove_dir_all(&config.nodes[victim].dir).unwrap());
        if etcd.is_some() && victims.len() == 1 {
            all_commit(&nodes);
        }
        victims.iter().for_each(|&victim| {
            nodes[victim] = Process::start(&path, victim, &acknowledged[victim])
        });
    }
    all_commit(&nodes);
    drop(nodes);
    with_cold(&|cold| {
        cold.read(|memory| {
            memory.slice(0, memory.size()).map(|bytes: &[u8]| bytes.iter().all(|&byte| byte == 7))
        })
        .map(|is_whole| assert!(is_whole))
    });
    println!(
        "{kills} kills, {} commits",
        acknowledged.iter().map(|count| count.load(SeqCst)).sum::<u64>()
    );
}

#[test]
fn with_a_list_of_nodes_no_acknowledged_commit_is_lost() {
    kill_and_wipe(None);
}

#[test]
#[ignore = "needs etcd"]
fn with_etcd_the_others_go_on_and_no_acknowledged_commit_is_lost() {
    let home = tempfile::tempdir().unwrap();
    kill_and_wipe(Some(&Server::etcd(home.path()).unwrap()));
}
