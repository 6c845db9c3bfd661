//! Mutual TLS between agents, with etcd's peer certificates.

use std::sync::Arc;

use anyhow::Result;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};

use crate::etcd::pod::Credential;

/// Both ends of the peer protocol for one etcd cluster. Each accepts only holders of the peer CA's
/// certificates.
#[derive(Clone)]
pub struct PeerTls {
    pub client: Arc<ClientConfig>,
    pub(super) server: Arc<ServerConfig>,
}

impl PeerTls {
    pub fn new(credential: &Credential) -> Result<Self> {
        let certificates = |text: &str| {
            CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&credential.authorities)?);
        let roots = Arc::new(roots);
        let chain = certificates(&credential.identity)?;
        let key = PrivateKeyDer::from_pem_slice(credential.identity.as_bytes())?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let mut server = server
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())?;
        // A resumed session would skip the check of a certificate that has since expired.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        let client =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let client = client
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self {
            client: client.into(),
            server: server.into(),
        })
    }
}
