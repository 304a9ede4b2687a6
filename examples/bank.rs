//! Threads move money between accounts and record it in a ledger: `cargo run --example bank`.

use nvstore::{Db, Table, WriteTx};

const ACCOUNTS: [&str; 4] = ["ada", "bob", "cy", "dee"];
const OPENING_BALANCE: u64 = 100;

#[derive(Debug, thiserror::Error)]
enum BankError {
    #[error("the account has too little money")]
    Overdrawn,
    #[error("the account does not exist, or its balance is malformed")]
    BadAccount,
    #[error(transparent)]
    Store(#[from] nvstore::Error),
}

fn balance(stored: Option<Vec<u8>>) -> Result<u64, BankError> {
    let bytes = stored.and_then(|bytes| bytes.try_into().ok());
    bytes.map(u64::from_be_bytes).ok_or(BankError::BadAccount)
}

fn adjust(tx: &mut WriteTx, account: &str, change: i64) -> Result<(), BankError> {
    let adjusted = balance(tx.get(account)?)?.checked_add_signed(change);
    Ok(tx.put(account, adjusted.ok_or(BankError::Overdrawn)?.to_be_bytes())?)
}

fn make_transfers(teller: usize, accounts: &Table, ledger: &Table) -> Result<(), BankError> {
    for turn in 0..50 {
        let [from, to] = [turn, turn + 1 + teller].map(|at| ACCOUNTS[at % ACCOUNTS.len()]);
        let amount = (turn as i64 * 37) % 150;
        let outcome = accounts.write(|tx| {
            adjust(tx, to, amount)?;
            // If this fails, the credit above is undone.
            adjust(tx, from, -amount)?;
            let entry = format!("{from} paid {to} {amount}");
            Ok(tx.table(ledger)?.put(format!("{teller}/{turn:02}"), entry)?)
        });
        if !matches!(outcome, Err(BankError::Overdrawn)) {
            outcome?;
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let db = Db::open(directory.path())?;
    let (accounts, ledger) = (&db.table("accounts")?, &db.table("ledger")?);
    accounts.write(|tx| {
        ACCOUNTS.iter().try_for_each(|name| tx.put(name, OPENING_BALANCE.to_be_bytes()))
    })?;

    std::thread::scope(|scope| {
        let tellers = [0, 1, 2].map(|id| scope.spawn(move || make_transfers(id, accounts, ledger)));
        tellers.into_iter().try_for_each(|teller| teller.join().expect("a teller panicked"))
    })?;

    let (total, transfers) = accounts.read(|tx| {
        let total = ACCOUNTS.iter().map(|name| balance(tx.get(name)?)).sum::<Result<u64, _>>()?;
        Ok::<_, BankError>((total, tx.table(ledger)?.scan("", usize::MAX, |_, _| {})?))
    })?;
    assert_eq!(total, OPENING_BALANCE * ACCOUNTS.len() as u64);
    println!("after {transfers} transfers the bank still holds {total}");
    Ok(())
}
