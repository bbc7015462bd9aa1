use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sortyard_model::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::{Accept, TlsAcceptor};

/// A certificate chain with the key that matches it.
pub struct Certificate(Arc<ServerConfig>);

impl Certificate {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        if chain.is_empty() {
            return Err(Error::invalid("tls.cert holds no certificate in PEM form"));
        }
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::invalid("tls.key holds no unencrypted private key in PEM form"))?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| Error::invalid(format!("tls.cert and tls.key cannot be used together: {cause}")))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config)))
    }
}

/// The certificate that new connections get.
pub struct Tls(ArcSwap<ServerConfig>);

impl Tls {
    pub fn new(certificate: Certificate) -> Self {
        Self(ArcSwap::new(certificate.0))
    }

    pub fn replace(&self, certificate: Certificate) {
        self.0.store(certificate.0);
    }

    pub(super) fn accept(&self, stream: TcpStream) -> Accept<TcpStream> {
        TlsAcceptor::from(self.0.load_full()).accept(stream)
    }
}
