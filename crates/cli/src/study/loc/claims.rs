//! The paper's claims, and nvstore's own goals.

use super::findings as find;
use nvstore_study::{Claim, Results, Trial, Verdict};

const EFFECT: &str = "The effect is the ratio of the two means, less one. Reproduced within a \
    factor of 1.5 of the published effect, exceeded above that, and partly below it.";
const CASES: &str = "Reproduced if it holds for all six benchmarks, and partly for three.";
const GOAL: &str = Verdict::GOAL_RULE;

const CLAIMS: [Trial; 11] = [
    ("LOC-WAL cuts the overhead of H-WAL", "66.9% to 34.9%", EFFECT, find::overhead),
    (
        "Memory bytes written per program byte",
        "S-WAL 17.1%, H-WAL 20.0%, LOC-WAL 3.4%",
        "Reproduced if all three are within a factor of 1.5, and partly if two are.",
        find::traffic,
    ),
    ("LOC-WAL writes less than H-WAL", "5.9× less", EFFECT, find::less_traffic),
    ("Eager Commit alone beats H-WAL", "by 6.4%", EFFECT, find::eager_commit),
    ("LOC-Kiln is the fastest", "overhead 18.9%", CASES, find::kiln),
    ("Degree 32 beats degree 1", "by 95.5%", EFFECT, find::degree),
    (
        "LOC helps small transactions most",
        "stated without a figure",
        "Reproduced if LOC-WAL gains more over H-WAL at 2 operations than at 32.",
        find::size,
    ),
    (
        "Latency slows H-WAL and widens LOC's lead",
        "from 35 to 1000 ns",
        "A benchmark bears it out if both happen. Reproduced for all six, and partly for three.",
        find::latency,
    ),
    ("Goal: speculative:16 beats wal on nvm-inp", "2×, with fewer stores", GOAL, find::software),
    ("Goal: speculative:16 beats eager on a disk", "8× on nvm-inp", GOAL, find::disk),
    (
        "Goal: the simulator is fast",
        "5 million accesses/s",
        "Reproduced if every protocol meets it on every benchmark, and partly in half of the cases.",
        find::rate,
    ),
];

pub fn all(results: &Results) -> Vec<Claim> {
    Claim::judge(&CLAIMS, results)
}
