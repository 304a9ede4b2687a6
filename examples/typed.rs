//! Typed tables and an index kept in step: `cargo run --example typed --features serde`.

use nvstore::{Db, TypedTable};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
struct Book {
    title: String,
    author: String,
    year: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let db = Db::open(directory.path())?;
    let books: TypedTable<u64, Book> = db.typed_table("books")?;
    let by_author: TypedTable<(String, i32, u64), ()> = db.typed_table("books by author")?;

    let shelf = [("Metamorphoses", "Ovid", 8), ("Aeneid", "Virgil", -19), ("Amores", "Ovid", -16)];
    for (id, (title, author, year)) in (1..).zip(shelf) {
        let book = Book { title: title.into(), author: author.into(), year, tags: Vec::new() };
        db.write(|tx| {
            tx.typed(&books)?.put(&id, &book)?;
            tx.typed(&by_author)?.put(&(book.author, year, id), &())
        })?;
    }

    // Keys sort by value, so the year -16 comes first.
    for entry in by_author.prefix("Ovid") {
        let ((_, _, id), ()) = entry?;
        println!("{:?}", books.get(&id)?.ok_or("the index names a missing book")?);
    }
    Ok(())
}
