//! Many tasks write at once and share syncs: `cargo run --example asynchronous --features tokio`.

use nvstore::AsyncDb;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let db = AsyncDb::open(directory.path()).await?;

    let mut tasks = JoinSet::new();
    for job in 0..64 {
        let db = db.clone();
        tasks.spawn(async move { db.put(format!("job/{job:02}"), "waiting").await });
    }
    tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;

    // The closure runs off the runtime, as one transaction.
    let done = db.table("done").await?;
    db.write(move |tx| {
        tx.delete("job/00")?;
        tx.table(done.blocking())?.put("job/00", "ok")
    })
    .await?;

    let mut jobs = db.range("job/00".."job/04");
    while let Some(job) = jobs.next().await {
        let (name, state) = job?;
        println!("{} is {}", name.escape_ascii(), state.escape_ascii());
    }
    drop(jobs);
    Ok(db.close().await?)
}
