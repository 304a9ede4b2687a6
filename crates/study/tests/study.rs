//! A study whose cells are arithmetic, from its plan to its report.

use nvstore_study::{
    Cell, Change, Claim, Error, Experiment, Fields, Figure, Finding, Measure, Outcome, Plan, Shard,
    Spread, Store, Study, Verdict, compare, fields,
};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use tempfile::TempDir;

const HOSTILE: &str = "=<script>alert(\"&\")</script>\u{1}";

fn plan(repetitions: u32, offset: u32) -> Plan {
    let sweep = Experiment::new("sweep", repetitions).axis("size", [1, 10, 100]);
    Plan::new("sums").set("offset", offset).experiment(sweep.axis("kind", ["plain", HOSTILE]))
}

/// Repetitions differ by 1, and the offset counts once for each unit of size.
fn sum(cell: &Cell) -> Outcome {
    let [size, offset] = ["size", "offset"].map(|key| cell.settings[key].as_u64().unwrap());
    let factor = if cell.settings["kind"] == "plain" { 1 } else { 2 };
    Outcome::Measured(fields(
        json!({"sum": factor * (100 + size * offset + u64::from(cell.repetition))}),
    ))
}

/// Returns how many cells it measured.
fn run(plan: &Plan, directory: &Path, shard: Shard) -> usize {
    let (mut store, mut measured) = (Store::open(directory, plan).unwrap(), 0);
    let measure = |cell: &Cell, _| {
        measured += 1;
        Ok::<_, Error>(sum(cell))
    };
    store.measure(shard, &Fields::new(), measure).unwrap();
    measured
}

fn refusal(directory: &Path, plan: &Plan) -> String {
    Store::open(directory, plan).err().unwrap().to_string()
}

#[test]
fn shards_hold_each_cell_once_and_none_is_needlessly_empty() {
    let plan = plan(2, 0);
    for count in 1..=13 {
        let shards =
            (1..=count).map(|index| plan.shard(format!("{index}/{count}").parse().unwrap()));
        let shards = Vec::from_iter(shards);
        let ids = BTreeSet::from_iter(shards.iter().flatten().map(|cell| &cell.id));
        assert_eq!((ids.len(), shards.concat().len()), (12, 12));
        assert_eq!(shards.iter().filter(|shard| !shard.is_empty()).count(), count.min(12));
    }
    for broken in ["0/2", "3/2", "1/0", "1", "a/b", "-1/2"] {
        assert!(broken.parse::<Shard>().is_err(), "{broken}");
    }
}

#[test]
fn a_stopped_study_resumes_and_a_larger_plan_keeps_its_cells() {
    let (out, small) = (TempDir::new().unwrap(), plan(2, 0));
    let stopping = |cell: &Cell, at: nvstore_study::Position| match at.done {
        1 => Ok(Outcome::Failed),
        5 => Err(Error::Mismatch("stop".into())),
        _ => Ok(sum(cell)),
    };
    Store::open(out.path(), &small)
        .unwrap()
        .measure(Shard::ALL, &Fields::new(), stopping)
        .unwrap_err();
    fs::write(out.path().join("cells/.tmp123"), "{\"cell\":").unwrap();
    assert_eq!(run(&small, out.path(), Shard::ALL), 8);
    assert_eq!(run(&small, out.path(), Shard::ALL), 0);
    assert_eq!(run(&plan(3, 0), out.path(), Shard::ALL), 6);
}

#[test]
fn results_that_do_not_belong_are_refused_with_the_difference() {
    let (out, ours) = (TempDir::new().unwrap(), plan(2, 0));
    fs::write(out.path().join("report.html"), "mine").unwrap();
    assert!(refusal(out.path(), &ours).contains("has a report.html and no cells"));
    fs::remove_file(out.path().join("report.html")).unwrap();

    run(&ours, out.path(), Shard::ALL);
    assert!(refusal(out.path(), &plan(2, 7)).contains("offset is 0 there and 7 here"));
    assert!(refusal(out.path(), &plan(1, 0)).contains("more repetitions than 1"));
    assert!(refusal(out.path(), &Plan::new("other")).contains("of the study \"sums\""));
    let (larger, disk) = (plan(3, 0), fields(json!({"medium": "disk"})));
    let mixed = Store::open(out.path(), &larger)
        .unwrap()
        .measure(Shard::ALL, &disk, |cell, _| Ok::<_, Error>(sum(cell)));
    assert!(
        mixed.unwrap_err().to_string().contains("medium is none, which cannot be mixed with disk")
    );

    let id = &ours.cells()[0].id;
    fs::write(out.path().join(format!("cells/{id}.json")), "{").unwrap();
    assert!(refusal(out.path(), &ours).contains(&format!("{id}.json is damaged")));
}

#[test]
fn each_repetition_of_a_cell_goes_to_another_shard() {
    let first = plan(3, 0).shard("1/3".parse().unwrap());
    let sizes = Vec::from_iter(first.iter().map(|cell| cell.settings["size"].as_u64().unwrap()));
    assert_eq!(sizes, [1, 1, 100, 100, 10, 10]);
}

#[test]
fn what_a_value_stands_for_matters_only_to_its_own_cells() {
    let (out, explained) = (tempfile::tempdir().unwrap(), |meaning| {
        plan(1, 0).explain("kind", "unused", "anything").explain("kind", "plain", meaning)
    });
    assert_eq!(run(&plan(1, 0).explain("kind", "plain", "old"), out.path(), Shard::ALL), 6);
    assert_eq!(run(&explained("old"), out.path(), Shard::ALL), 0);
    let refusal = refusal(out.path(), &explained("new"));
    assert!(refusal.contains("kind plain is old there and new here"), "{refusal}");
}

#[test]
fn merged_shards_equal_one_run() {
    let ([one, two, whole], plan) = ([(); 3].map(|()| TempDir::new().unwrap()), plan(2, 1));
    assert_eq!(run(&plan, one.path(), "1/2".parse().unwrap()), 6);
    assert_eq!(run(&plan, two.path(), "2/2".parse().unwrap()), 6);
    run(&plan, whole.path(), Shard::ALL);
    Store::open(one.path(), &plan).unwrap().merge(two.path()).unwrap();
    let [merged, whole] = [one, whole].map(|out| Store::open(out.path(), &plan).unwrap().results());
    assert_eq!(merged.records, whole.records);
}

#[test]
fn a_comparison_tells_change_from_noise() {
    let [before, after, single] = [(3, 0), (3, 1), (1, 1)].map(|(repetitions, offset)| {
        let out = TempDir::new().unwrap();
        run(&plan(repetitions, offset), out.path(), Shard::ALL);
        out
    });
    let verdicts = |before: &TempDir, after: &TempDir| {
        let differences = compare(before.path(), after.path(), "sum").unwrap().differences;
        let plain = differences.into_iter().filter(|one| one.cell.contains("kind=plain"));
        Vec::from_iter(plain.map(|one| one.verdict))
    };
    assert_eq!(verdicts(&before, &after), [Change::WithinNoise, Change::Higher, Change::Higher]);
    assert_eq!(verdicts(&after, &before), [Change::WithinNoise, Change::Lower, Change::Lower]);
    assert_eq!(verdicts(&before, &single), [Change::Unknown; 3]);
    assert_eq!(compare(before.path(), after.path(), "sum").unwrap().conditions, ["offset: 0 → 1"]);
    let unknown = compare(before.path(), after.path(), "sun").unwrap_err().to_string();
    assert!(unknown.ends_with("has no measure \"sun\"; it has sum"), "{unknown}");
}

#[test]
fn a_gain_is_judged_by_its_size_and_its_spread() {
    for (samples, verdict) in [
        ([0.8, 0.9], Verdict::NotReproduced),
        ([0.9, 5.0], Verdict::Inconclusive),
        ([1.2, 1.4], Verdict::Partly),
        ([2.1, 2.2], Verdict::Reproduced),
        ([4.6, 4.7], Verdict::Exceeded),
    ] {
        assert_eq!(Verdict::of_gain(Spread::of(samples).unwrap(), 3.0), verdict);
    }
}

#[test]
fn the_report_has_the_figures_and_names_stay_text() {
    let (out, mut study) = (TempDir::new().unwrap(), Study::new(HOSTILE, plan(3, 1)));
    let sum = || Measure::new("sum", HOSTILE);
    study.figures = vec![
        Figure::lines("lines", HOSTILE, "sweep", "size", sum())
            .series("kind")
            .logarithmic()
            .headline(),
        Figure::bars("../bars", "Bars", "sweep", "size", sum()).series("kind").relative_to("plain"),
        Figure::bars("stack", "Stack", "sweep", "kind", sum())
            .stacked([("sum", HOSTILE), ("size", "size")]),
        Figure::bars("empty", "Empty", "sweep", "kind", Measure::new("absent", "None")),
    ];
    study.claims = |results| {
        let of = |kind| results.of("sweep").with("size", 10).with("kind", kind);
        let ratio = of(HOSTILE).ratio(&of("plain"), "sum").unwrap();
        let verdict = Verdict::of_gain(ratio, 2.0);
        let finding = Finding { measured: ratio.median.to_string(), verdict, why: HOSTILE.into() };
        vec![Claim {
            claim: HOSTILE.into(),
            published: "2".into(),
            rule: "Twice.".into(),
            finding,
            tuned: None,
        }]
    };
    run(&study.plan, out.path(), Shard::ALL);
    study.write(&Store::open(out.path(), &study.plan).unwrap().results(), out.path()).unwrap();

    let read = |name: &str| fs::read_to_string(out.path().join(name)).unwrap();
    let claims: Value = serde_json::from_str(&read("claims.json")).unwrap();
    assert_eq!(
        (&claims[0]["measured"], &claims[0]["verdict"]),
        (&json!("2"), &json!("reproduced"))
    );
    assert_eq!(serde_json::from_str::<Vec<Value>>(&read("results.json")).unwrap().len(), 18);
    assert_eq!(read("report.html").matches("<figure").count(), 3);
    for name in ["report.html", "charts/sums-lines.svg", "charts/sums-stack.svg"] {
        assert!(read(name).contains("&lt;script&gt;") && !read(name).contains("<script"), "{name}");
    }
    assert!(!read("charts/sums-stack.svg").contains('\u{1}'));
    assert!(
        read("claims.md").contains("\\<script\\>")
            && read("claims.md").contains("(charts/sums-lines.svg)")
    );

    let table = |name| {
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).from_path(out.path().join(name)).unwrap();
        Vec::from_iter(reader.records().map(Result::unwrap))
    };
    for name in ["results.csv", "charts/sums-stack.csv"] {
        assert!(table(name).iter().flatten().all(|field| !field.starts_with('=')), "{name}");
    }
    let figures =
        |name, row: usize| Vec::from_iter(table(name)[row].iter().skip(3).map(String::from));
    assert_eq!(figures("charts/sums-lines.csv", 3), ["111.0", "110.0", "112.0", "3"]);
    assert_eq!(figures("charts/sums----bars.csv", 2), ["2.0", "2.0", "2.0", "3"]);
}
