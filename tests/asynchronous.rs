//! The async handles. Tests run on one thread unless they say otherwise, so a call that blocked the
//! runtime would hang them.

use nvstore::{AsyncDb, Db, EngineKind, Error, Options, Result};
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

async fn open(options: Options) -> (TempDir, AsyncDb) {
    let dir = tempfile::tempdir().unwrap();
    let db = options.open_async(dir.path()).await.unwrap();
    (dir, db)
}

/// Polls once, which starts a call. Returns whether it is still under way.
fn start(call: Pin<&mut impl Future>) -> bool {
    call.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// A transaction that has put "first", and holds the store until it may put "second".
struct Stalled {
    go_on: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Stalled {
    async fn begin(db: &AsyncDb) -> Self {
        let ((entered, has_entered), (go_on, may_go_on)) = (oneshot::channel(), oneshot::channel());
        let db = db.clone();
        let task = tokio::spawn(async move {
            db.write(|tx| {
                tx.put("first", "")?;
                entered.send(()).unwrap();
                may_go_on.blocking_recv().unwrap();
                tx.put("second", "")
            })
            .await
        });
        has_entered.await.unwrap();
        Self { go_on, task }
    }

    async fn finish(self) {
        self.go_on.send(()).unwrap();
        self.task.await.unwrap().unwrap();
    }
}

/// Lets every task that is ready run until it has to wait.
async fn settle() {
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_writes_are_all_kept() -> Result<()> {
    for (engine, partitions) in EngineKind::ALL.into_iter().zip([1, 4, 1, 1, 4, 4]) {
        let (dir, db) = open(Options::new().engine(engine).partitions(partitions)).await;
        let mut tasks = JoinSet::new();
        for task in 0..32u8 {
            let db = db.clone();
            tasks.spawn(async move {
                let table = db.table(["even", "odd"][usize::from(task % 2)]).await?;
                table.put([task], "value").await?;
                assert!(table.patch([task], 0, [task]).await?);
                assert!(!db.delete([task]).await?);
                let mut seen: Option<Vec<u8>> = None;
                loop {
                    let next = [seen.as_ref().map_or(1, |count| count[0] + 1)];
                    match db.compare_and_swap("count", seen.as_deref(), Some(&next)).await? {
                        Ok(()) => return Ok::<_, Error>(()),
                        Err(mismatch) => seen = mismatch.current,
                    }
                }
            });
        }
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        db.close().await?;
        let db = Db::open(dir.path())?;
        assert_eq!(db.get("count")?, Some(vec![32]));
        assert_eq!(db.table("odd")?.iter().count(), 16);
        assert_eq!(db.table("odd")?.get([7])?.unwrap(), b"\x07alue");
        db.check()?;
    }
    Ok(())
}

#[tokio::test]
async fn the_runtime_ticks_while_more_calls_wait_than_the_queues_hold() -> Result<()> {
    let (_dir, db) = open(Options::new()).await;
    let (stalled, mut calls) = (Stalled::begin(&db).await, JoinSet::new());
    for number in 0..900u16 {
        let (db, key) = (db.clone(), number.to_be_bytes());
        calls.spawn(async move {
            match number % 6 {
                0 => db.get("second").await.map(|value| assert!(value.is_some())),
                1 => db.write(move |tx| tx.put(key, "")).await,
                2 => db.iter().next().await.unwrap().map(drop),
                _ => db.put(key, "").await,
            }
        });
    }
    for _ in 0..3 {
        settle().await;
        assert!(calls.try_join_next().is_none());
    }
    stalled.finish().await;
    calls.join_all().await.into_iter().collect::<Result<()>>()?;
    assert_eq!(db.scan("", usize::MAX).await?.len(), 602);
    Ok(())
}

#[tokio::test]
async fn a_write_cancelled_before_its_turn_never_happens() -> Result<()> {
    let (dir, db) = open(Options::new()).await;
    let stalled = Stalled::begin(&db).await;
    assert!(start(pin!(db.put("put", ""))));
    assert!(start(pin!(db.write(|tx| tx.put("write", "")))));
    assert!(start(pin!(db.clear())));
    stalled.finish().await;
    db.close().await?;
    let keys = Db::open(dir.path())?.iter().map(|record| record.unwrap().0).collect::<Vec<_>>();
    assert_eq!(keys, [&b"first"[..], b"second"]);
    Ok(())
}

#[tokio::test]
async fn a_transaction_cancelled_half_way_commits_whole_and_a_reopen_waits_for_it() -> Result<()> {
    let (dir, db) = open(Options::new()).await;
    let Stalled { go_on, task } = Stalled::begin(&db).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    drop(db);
    let mut reopening = pin!(AsyncDb::open(dir.path()));
    assert!(start(reopening.as_mut()));
    settle().await;
    go_on.send(()).unwrap();
    assert_eq!(reopening.await?.scan("", 10).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_write_never_overtakes_a_later_one() -> Result<()> {
    let (_dir, db) = open(Options::new()).await;
    for _ in 0..100 {
        start(pin!(db.put("key", "cancelled")));
        db.write(|tx| tx.put("key", "later")).await?;
        assert_eq!(db.get("key").await?.unwrap(), b"later");
        start(pin!(db.write(|tx| tx.put("key", "cancelled"))));
        db.put("key", "later").await?;
        assert_eq!(db.get("key").await?.unwrap(), b"later");
    }
    Ok(())
}

#[tokio::test]
async fn a_write_that_fails_takes_no_other_with_it() -> Result<()> {
    for engine in EngineKind::ALL {
        let (_dir, db) = open(Options::new().engine(engine).max_size(2 << 20)).await;
        let stalled = Stalled::begin(&db).await;
        let (before, long_key, bad_patch, too_much, ()) = tokio::join!(
            db.compare_and_swap("once", None, Some(b"1")),
            db.put([0; nvstore::MAX_KEY + 1], ""),
            db.patch("once", 5, "x"),
            db.put("large", vec![1; 4 << 20]),
            stalled.finish(),
        );
        assert_eq!(before?, Ok(()), "{engine}");
        assert!(matches!(long_key, Err(Error::TooLarge { .. })), "{engine}");
        assert!(matches!(bad_patch, Err(Error::Invalid(_))), "{engine}");
        assert!(matches!(too_much, Err(Error::Full)), "{engine}");
        assert_eq!(db.get("once").await?.unwrap(), b"1");
        db.check().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_panic_reaches_its_caller_and_rolls_back() -> Result<()> {
    let (_dir, db) = open(Options::new()).await;
    let other = db.clone();
    let task = tokio::spawn(async move {
        other.write(|tx| tx.put("lost", "").map(|()| panic!("on purpose"))).await
    });
    let panic = task.await.map(|_: Result<()>| ()).unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
    db.put("kept", "").await?;
    assert_eq!(db.scan("", 10).await?, [(b"kept".to_vec(), vec![])]);
    Ok(())
}

#[tokio::test]
async fn waiting_for_the_store_inside_its_transaction_is_an_error() {
    let (_dir, db) = open(Options::new()).await;
    let (inner, runtime) = (db.clone(), tokio::runtime::Handle::current());
    let outcome = db.write(move |_| runtime.block_on(inner.put("key", ""))).await;
    assert!(matches!(outcome, Err(Error::Reentered)));
}

#[tokio::test]
async fn an_iterator_loses_nothing_to_cancellation_and_its_ends_meet() -> Result<()> {
    let (_dir, db) = open(Options::new().partitions(3)).await;
    let all: Vec<Vec<u8>> = (0..500u16).map(|number| number.to_be_bytes().into()).collect();
    let keys = all.clone();
    db.write(move |tx| keys.iter().try_for_each(|key| tx.put(key, ""))).await?;
    let (mut records, mut front, mut back) = (db.iter(), Vec::new(), Vec::new());
    let stalled = Stalled::begin(&db).await;
    assert!(start(pin!(records.next())));
    stalled.finish().await;
    assert_eq!(db.delete_range("a"..).await?, 2);
    while let Some(record) = records.next().await {
        front.push(record?.0);
        back.extend(records.next_back().await.transpose()?.map(|(key, _)| key));
    }
    front.extend(back.into_iter().rev());
    assert_eq!(front, all);
    Ok(())
}

#[tokio::test]
async fn maintenance_and_opening() -> Result<()> {
    let ((dir, db), copy) = (open(Options::new()).await, tempfile::tempdir().unwrap());
    db.table("users").await?.put("1", "Ada").await?;
    db.compact().await?;
    db.backup(copy.path()).await?;
    assert!(matches!(AsyncDb::open(dir.path()).await, Err(Error::Locked)));
    let copy = Options::new().read_only(true).open_async(copy.path()).await?;
    let users = copy.existing_table("users").await?.unwrap();
    copy.close().await?;
    assert_eq!(users.get("1").await?.unwrap(), b"Ada");
    assert!(matches!(users.delete("1").await, Err(Error::ReadOnly)));
    Ok(())
}
