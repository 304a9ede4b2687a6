//! Mirrored nodes as real processes.
//!
//! `NVSTORE_KILLS=100 cargo test -p nvstore-cli --test cluster -- --ignored` kills more of them.

use assert_cmd::assert::OutputAssertExt;
use nvstore_mirror::{Client, Config, Error, Role, Status, Write};
use nvstore_net::testing::{Server, free_address};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const NAMES: [&str; 3] = ["a", "b", "c"];
const PARTS: u8 = 3;

struct Cluster {
    config: Config,
    path: PathBuf,
}

fn nvstore() -> Command {
    Command::new(env!("CARGO_BIN_EXE_nvstore"))
}

impl Cluster {
    fn new(home: &TempDir, mut text: String) -> Self {
        for name in NAMES {
            text +=
                &format!("\n[[node]]\nname = '{name}'\naddress = '{}'", free_address().unwrap());
        }
        let path = home.path().join("cluster.toml");
        std::fs::write(&path, text).unwrap();
        Self { config: Config::load(&path).unwrap(), path }
    }

    fn start(&self, index: usize) -> Option<Server> {
        let mut node = nvstore();
        node.arg("node").arg(&self.path).arg(NAMES[index]).stderr(Stdio::null());
        Some(Server::start(&mut node, self.config.nodes[index].address.clone()).unwrap())
    }

    /// Standard output and error of a command whose first argument is the file.
    fn run(&self, command: &str, arguments: &str, code: i32) -> String {
        let mut run = nvstore();
        run.args(command.split(' ')).arg(&self.path).args(arguments.split_whitespace());
        let output = run.assert().code(code).get_output().clone();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Waits until every node is fed, and the mirror is up to date.
    fn whole(&self, client: &mut Client) -> Vec<Status> {
        let mut all = Vec::new();
        wait_for(|| {
            all = Vec::from_iter(NAMES.iter().filter_map(|name| client.status(name).ok()));
            let is_current =
                |it: &Status| it.is_ready && it.position.is_some_and(|at| at.epoch == all[0].epoch);
            all.len() == NAMES.len()
                && all.iter().all(is_current)
                && all.iter().any(|it| it.role == Role::Mirror)
        });
        all
    }
}

fn wait_for(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came to hold");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_demo_fails_over() {
    let output = nvstore().arg("demo").assert().success().get_output().stdout.clone();
    assert!(String::from_utf8(output).unwrap().contains("Every node has all 1001 records"));
}

#[test]
fn an_operator_watches_uses_and_promotes() {
    let home = TempDir::new().unwrap();
    let cluster = Cluster::new(&home, String::new());
    assert!(cluster.run("status", "", 1).contains("unreachable"));
    assert!(cluster.run("node", "d", 2).contains("choose from a, b, c"));
    let mut nodes = [0, 1, 2].map(|index| cluster.start(index));
    for record in ["pear green", "plum blue", "quince yellow"] {
        cluster.run("remote put", record, 0);
    }
    assert_eq!(cluster.run("remote get", "pear --node b", 0), "green");
    assert!(cluster.run("status", "--format csv", 0).contains(",mirror,"));

    cluster.whole(&mut Client::new(&cluster.config).unwrap());
    nodes[0] = None;
    assert!(cluster.run("promote", "c", 1).contains("--force"));
    assert!(cluster.run("promote", "b", 0).contains("b is primary"));
    cluster.run("remote delete", "plum", 0);
    assert!(cluster.run("remote get", "plum", 1).contains("there is no key"));
    assert_eq!(cluster.run("remote scan", "--prefix p", 0), "key   value\npear  green\n");
}

/// Commits numbered transactions until told to stop. Returns the numbers that were confirmed.
fn write(config: &Config, next: &AtomicU64, newest: &AtomicU64, is_done: &AtomicBool) -> Vec<u64> {
    let (mut client, mut confirmed) = (Client::new(config).unwrap(), Vec::new());
    while !is_done.load(SeqCst) {
        let number = next.fetch_add(1, SeqCst);
        let put = |part| Write::Put {
            key: [&number.to_be_bytes()[..], &[part]].concat(),
            value: vec![part; 20],
        };
        match client.write((0..PARTS).map(put).collect()) {
            Ok(_) => {
                confirmed.push(number);
                newest.fetch_max(number, SeqCst);
            }
            Err(Error::Store(nvstore::Error::Unconfirmed(_) | nvstore::Error::Unavailable(_))) => {}
            Err(error) => assert!(matches!(error, Error::Network(_)), "{error}"),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    confirmed
}

/// The transactions on a node. Panics if one is there in part.
fn transactions(client: &mut Client, name: &str) -> BTreeSet<u64> {
    let (mut numbers, mut from) = (Vec::new(), Vec::new());
    while let page @ [.., (last, _)] = &client.scan(Some(name), &from, u32::MAX).unwrap()[..] {
        numbers.extend(page.iter().map(|(key, _)| u64::from_be_bytes(*key.first_chunk().unwrap())));
        from = [last, &[0][..]].concat();
    }
    assert!(numbers.chunk_by(u64::eq).all(|parts| parts.len() == usize::from(PARTS)));
    numbers.into_iter().collect()
}

fn signal(name: &str, node: &Option<Server>) {
    let id = node.as_ref().unwrap().id();
    Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).assert().success();
}

#[test]
#[ignore = "needs etcd"]
fn kills_under_etcd_lose_no_confirmed_commit() {
    let kills = std::env::var("NVSTORE_KILLS").map_or(6, |count| count.parse().unwrap());
    let home = TempDir::new().unwrap();
    let etcd = Server::etcd(&home.path().join("etcd")).unwrap();
    let cluster = Cluster::new(
        &home,
        format!("etcd = ['{}']\npartitions = 2\npatience = '3s'", etcd.address),
    );
    let (mut nodes, mut client) =
        ([0, 1, 2].map(|index| cluster.start(index)), Client::new(&cluster.config).unwrap());
    let (next, newest, is_done) = (AtomicU64::new(1), AtomicU64::new(0), AtomicBool::new(false));
    let resumes = || {
        let (start, begun) = (Instant::now(), next.load(SeqCst));
        wait_for(|| newest.load(SeqCst) >= begun);
        start.elapsed()
    };

    let mut failovers = Vec::new();
    let confirmed = std::thread::scope(|scope| {
        let writers =
            [(); 2].map(|()| scope.spawn(|| write(&cluster.config, &next, &newest, &is_done)));
        let stop = StopOnDrop(&is_done);
        for kill in 0..kills {
            let all = cluster.whole(&mut client);
            let [primary, mirror, backup] = [Role::Primary, Role::Mirror, Role::Backup]
                .map(|role| all.iter().position(|it| it.role == role).unwrap());
            resumes();
            let victims = [
                vec![primary],
                vec![mirror],
                vec![primary, mirror],
                vec![backup],
                vec![primary],
                vec![primary],
            ];
            let (case, wipes) = (kill % victims.len(), kill % 4 == 0);
            if case == 4 {
                // It wakes believing that it is the primary, with writes in hand.
                signal("STOP", &nodes[primary]);
                wait_for(|| {
                    client.status(NAMES[mirror]).is_ok_and(|status| status.role == Role::Primary)
                });
                signal("CONT", &nodes[primary]);
                resumes();
            }
            victims[case].iter().for_each(|&victim| nodes[victim] = None);
            match case {
                0 => failovers.push(resumes()),
                1 | 3 => drop(resumes()),
                _ => {}
            }
            if wipes && case != 2 {
                std::fs::remove_dir_all(&cluster.config.nodes[victims[case][0]].dir).unwrap();
            }
            victims[case].iter().for_each(|&victim| nodes[victim] = cluster.start(victim));
        }
        cluster.whole(&mut client);
        resumes();
        drop(stop);
        BTreeSet::from_iter(writers.into_iter().flat_map(|writer| writer.join().unwrap()))
    });

    wait_for(|| {
        cluster.whole(&mut client).windows(2).all(|pair| pair[0].position == pair[1].position)
    });
    let kept = NAMES.map(|name| transactions(&mut client, name));
    assert!(kept.iter().all(|found| *found == kept[0]));
    assert_eq!(confirmed.difference(&kept[0]).next(), None);
    let (count, slowest) = (failovers.len(), failovers.iter().max());
    println!(
        "{kills} kills, {} commits confirmed; the slowest of {count} failovers: {slowest:.2?}",
        confirmed.len()
    );
}

/// Ends the writers, after a panic too.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
