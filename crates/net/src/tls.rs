//! Mutual TLS 1.3: both sides show a certificate from the cluster's own authority.

use crate::transport::Stream;
use crate::{Address, Error, Result};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The PEM files of one machine.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The authority. Whoever holds a certificate from it can read and write everything.
    pub ca: PathBuf,
    /// This machine's certificate and any intermediates. It names the host of the node's address.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// One machine's identity, and whom it trusts.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl TlsFiles {
    /// The same files, with relative paths taken from `base`.
    pub fn under(&self, base: &Path) -> Self {
        Self { ca: base.join(&self.ca), cert: base.join(&self.cert), key: base.join(&self.key) }
    }

    /// Reads them.
    pub fn load(&self) -> Result<Tls> {
        let mut roots = RootCertStore::empty();
        for authority in read::<CertificateDer>(&self.ca, "certificate")? {
            roots.add(authority).map_err(|cause| unusable(&self.ca, cause))?;
        }
        let chain = read::<CertificateDer>(&self.cert, "certificate")?;
        let key = read::<PrivateKeyDer>(&self.key, "private key")?.swap_remove(0);
        #[allow(deprecated, reason = "it has no post-quantum key exchange, but builds in seconds")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|cause| unusable(&self.ca, cause))?;
        let configure = || {
            let server = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), key.clone_key())?;
            let client = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_client_auth_cert(chain, key)?;
            Ok(Tls { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
        };
        configure().map_err(|cause: tokio_rustls::rustls::Error| {
            unusable(&self.cert, format_args!("with the key {}: {cause}", self.key.display()))
        })
    }
}

fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let text = std::fs::read_to_string(path).map_err(|cause| unusable(path, cause))?;
    let items = T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
    match items.collect::<Result<Vec<T>, pem::Error>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        Ok(_) => Err(unusable(path, format_args!("it holds no {what} in PEM"))),
        Err(cause) => Err(unusable(path, cause)),
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot use {}: {cause}", path.display()))
}

impl Tls {
    pub(crate) async fn connect(&self, to: &Address, stream: Stream) -> Result<Stream> {
        let name = ServerName::try_from(to.host().to_owned()).map_err(handshake)?;
        Ok(Box::new(self.connector.connect(name, stream).await.map_err(handshake)?))
    }

    pub(crate) async fn accept(&self, stream: Stream) -> Result<Stream> {
        Ok(Box::new(self.acceptor.accept(stream).await.map_err(handshake)?))
    }
}

fn handshake(cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!("the TLS handshake failed: {cause}"))
}
