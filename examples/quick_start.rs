//! Writes, reads, a transaction and a scan: `cargo run --example quick_start`.

use nvstore::{Db, Error};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let db = Db::open(directory.path())?;

    db.put("fruit/pear", "green")?;
    db.put("fruit/plum", "purple")?;
    db.write(|tx| {
        let colour = tx.get("fruit/pear")?.unwrap_or_default();
        tx.put("fruit/lime", colour)?;
        tx.delete("fruit/pear")?;
        Ok::<_, Error>(())
    })?;
    db.close()?;

    let db = Db::open(directory.path())?;
    for record in db.prefix("fruit/") {
        let (key, value) = record?;
        println!("{} is {}", key.escape_ascii(), value.escape_ascii());
    }
    let medium = db.stats()?.medium;
    println!("on {medium}, a commit survives {}", medium.survives());
    Ok(())
}
