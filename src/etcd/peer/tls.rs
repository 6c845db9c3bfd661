//! Mutual TLS between agents, with etcd's peer certificates.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WantsServerCert, WebPkiClientVerifier},
};

use crate::{etcd::pod::Credential, x509::ReaderAuthority};

/// Both ends of the peer protocol for one etcd cluster. Each accepts only holders of the peer CA's
/// certificates.
#[derive(Clone)]
pub struct PeerTls {
    pub client: Arc<ClientConfig>,
    pub(super) server: Arc<ServerConfig>,
}

impl PeerTls {
    pub fn new(credential: &Credential) -> Result<Self> {
        let roots = roots(&credential.authorities)?;
        let chain = certificates(&credential.identity)?;
        let key = PrivateKeyDer::from_pem_slice(credential.identity.as_bytes())?;

        let server = accepting(roots.clone())?.with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(server.crypto_provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self {
            client: client.into(),
            server: without_resumption(server),
        })
    }

    /// A server with the same certificate, which accepts readers and nobody else.
    pub(super) fn server_for(&self, readers: &ReaderAuthority) -> Result<Arc<ServerConfig>> {
        let roots = roots(&readers.authority(Timestamp::now())?.bundle.pem())?;
        let server = accepting(roots)?.with_cert_resolver(self.server.cert_resolver.clone());
        Ok(without_resumption(server))
    }
}

fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?)
}

fn roots(authorities: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authorities)?);
    Ok(Arc::new(roots))
}

/// The start of a server that requires a certificate from one of `roots`.
fn accepting(roots: Arc<RootCertStore>) -> Result<ConfigBuilder<ServerConfig, WantsServerCert>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
    Ok(ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier))
}

/// A resumed session would skip the check of a certificate that has since expired.
fn without_resumption(mut server: ServerConfig) -> Arc<ServerConfig> {
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    Arc::new(server)
}
