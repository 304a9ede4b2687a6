//! Connections over real loopback sockets, with and without TLS, and a real etcd.

use nvstore_net::testing::{Server, free_address};
use nvstore_net::{Connection, Coordinator, Endpoint, Etcd, Greeting, Result, Tcp, TlsFiles};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

const PATIENCE: Duration = Duration::from_secs(20);

fn greeting() -> Greeting {
    Greeting { service: "test".into(), version: 1, cluster: "ours".into() }
}

fn endpoint(greeting: Greeting, files: Option<&TlsFiles>) -> Endpoint {
    Endpoint::new(Arc::new(Tcp), files.map(|files| files.load().unwrap()), greeting, PATIENCE)
}

async fn meet(server: &Endpoint, client: &Endpoint) -> (Result<Connection>, Result<Connection>) {
    let address = free_address().unwrap();
    let listener = server.listen(&address).await.unwrap();
    let admit = async { server.admit(&mut listener.accept().await).await };
    tokio::join!(admit, client.connect(&address))
}

fn refusal(outcome: Result<Connection>) -> String {
    outcome.err().expect("it is refused").to_string()
}

/// A new authority, and a certificate from it for `host`.
fn identity(directory: &std::path::Path, host: &str) -> TlsFiles {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &authority).unwrap();
    let directory = tempfile::tempdir_in(directory).unwrap().keep();
    let files =
        TlsFiles { ca: "ca".into(), cert: "cert".into(), key: "key".into() }.under(&directory);
    std::fs::write(&files.ca, format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")))
        .unwrap();
    std::fs::write(&files.cert, cert.pem()).unwrap();
    std::fs::write(&files.key, key.serialize_pem()).unwrap();
    files
}

#[tokio::test]
async fn frames_of_every_size_arrive_whole_and_in_order() {
    let directory = tempfile::tempdir().unwrap();
    for files in [None, Some(&identity(directory.path(), "127.0.0.1"))] {
        let both = endpoint(greeting(), files);
        let (Ok(mut server), Ok(mut client)) = meet(&both, &both).await else { panic!("refused") };
        let sizes = [0, 1, 16_000, 17_000, 3, 4 << 20, 5];
        sizes.iter().for_each(|&size| client.outgoing.push(&size, &vec![size as u8; size]));
        let read = async {
            for size in sizes {
                let (message, payload) = server.receive::<usize>().await.unwrap();
                assert!(message == size && payload == vec![size as u8; size]);
            }
        };
        tokio::join!(client.flush(), read).0.unwrap();
        assert_eq!(both.traffic().messages(), 2 + sizes.len() as u64);
    }
}

#[tokio::test]
async fn both_sides_learn_why_a_greeting_is_refused() {
    for (other, cause) in [
        (Greeting { service: "other".into(), ..greeting() }, "speaks"),
        (Greeting { version: 2, ..greeting() }, "protocol version"),
        (Greeting { cluster: "theirs".into(), ..greeting() }, "of the cluster"),
    ] {
        let (server, client) = meet(&endpoint(greeting(), None), &endpoint(other, None)).await;
        assert!(refusal(server).contains(cause) && refusal(client).contains(cause));
    }
}

#[tokio::test]
async fn garbage_is_refused_with_its_cause() {
    let (server, address) = (endpoint(greeting(), None), free_address().unwrap());
    let listener = server.listen(&address).await.unwrap();
    let cases = [(&b"GET / HTTP/1.1\r\n\r\n"[..], "over the limit"), (&[0; 20], "checksum")];
    for (garbage, cause) in cases {
        let mut stream = tokio::net::TcpStream::connect(address.to_string()).await.unwrap();
        stream.write_all(garbage).await.unwrap();
        assert!(refusal(server.admit(&mut listener.accept().await).await).contains(cause));
    }
}

#[tokio::test]
async fn only_the_clusters_own_certificates_are_admitted() {
    let directory = tempfile::tempdir().unwrap();
    let [ours, theirs] = [(); 2].map(|()| identity(directory.path(), "127.0.0.1"));
    let server = endpoint(greeting(), Some(&ours));

    let stranger = TlsFiles { ca: ours.ca.clone(), ..theirs.clone() };
    let (admitted, connected) = meet(&server, &endpoint(greeting(), Some(&stranger))).await;
    assert!(refusal(admitted).contains("invalid peer certificate"));
    assert!(refusal(connected).contains("this side's certificate"));
    let (admitted, connected) = meet(&server, &endpoint(greeting(), Some(&theirs))).await;
    assert!(refusal(connected).contains("invalid peer certificate") && admitted.is_err());
    let (admitted, connected) = meet(&server, &endpoint(greeting(), None)).await;
    assert!(refusal(admitted).contains("TLS") && refusal(connected).contains("TLS"));

    let misnamed = endpoint(greeting(), Some(&identity(directory.path(), "elsewhere.example")));
    assert!(refusal(meet(&misnamed, &misnamed).await.1).contains("not valid for name"));
    let mismatched = TlsFiles { key: theirs.key, ..ours };
    assert!(mismatched.load().err().unwrap().to_string().contains("with the key"));
}

#[test]
fn any_address_but_loopback_needs_tls() {
    let refused = endpoint(greeting(), None).ensure_safe(&"db1.example:7101".parse().unwrap());
    assert!(refused.unwrap_err().to_string().contains("needs mutual TLS"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_swaps_once_and_ends_a_lease() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::etcd(directory.path()).unwrap();
    let members = [free_address().unwrap(), server.address.clone()];
    let etcd = Etcd::new(&endpoint(greeting(), None), &members, "/test/".into(), PATIENCE).unwrap();
    assert!(etcd.get("key").await.unwrap_err().to_string().contains("cannot use etcd"));

    assert_eq!(etcd.get("key").await.unwrap(), None);
    assert!(etcd.swap("key", None, b"one").await.unwrap());
    assert!(!etcd.swap("key", None, b"two").await.unwrap());
    let first = etcd.get("key").await.unwrap().unwrap();
    assert_eq!(first.value, b"one");
    assert!(etcd.swap("key", Some(first.revision), b"two").await.unwrap());
    assert!(!etcd.swap("key", Some(first.revision), b"three").await.unwrap());

    for _ in 0..2 {
        etcd.hold("alive", Duration::from_secs(2)).await.unwrap();
        etcd.hold("alive", Duration::from_secs(2)).await.unwrap();
        assert!(etcd.get("alive").await.unwrap().is_some());
        while etcd.get("alive").await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
