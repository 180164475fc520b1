//! Mutual TLS to a provider. It accepts two kinds of certificate that Go's TLS accepts and rustls' defaults do not:
//! a client certificate of X.509 version 1, and a server certificate that is its own authority.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// The contents of the three PEM files that `--cloud-config` names.
pub(crate) struct PemFiles {
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
    pub cacert: Vec<u8>,
}

#[derive(Clone)]
pub struct Tls(TlsConnector);

impl Tls {
    /// An error names the file by its key in `--cloud-config`, and quotes nothing from it.
    pub(crate) fn new(files: &PemFiles) -> Result<Self, String> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let identity = client_identity(files, &provider)?;
        let verifier = ServerVerifier::new(&files.cacert, provider.clone())?;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    /// `host` is the name or IP address that the server's certificate must have.
    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.0.connect(name, stream).await.map_err(explain_handshake_failure)
    }
}

fn certificates(pem: &[u8], key: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(format!("the file of {key} is not a certificate in PEM form")),
    }
}

fn client_identity(files: &PemFiles, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let chain = certificates(&files.cert, "cert")?;
    let key = PrivateKeyDer::from_pem_slice(&files.key)
        .map_err(|_| "the file of key is not an unencrypted private key in PEM form")?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|_| "the file of key is not an ECDSA or Ed25519 key, or an RSA key of at least 2048 bits")?;
    let identity = CertifiedKey::new(chain, key);
    // Any other error means that rustls cannot parse the certificate. Only the server has to.
    if matches!(identity.keys_match(), Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch))) {
        return Err("the file of key is not the key of the certificate in cert".into());
    }
    Ok(identity)
}

/// The cause of a certificate error for which rustls has no variant of its own.
fn webpki_cause(error: &Error) -> Option<&webpki::Error> {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return None };
    other.0.downcast_ref()
}

fn explain_handshake_failure(error: io::Error) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) else { return error };
    let problem = match (cause, webpki_cause(cause)) {
        (_, Some(webpki::Error::UnsupportedCertVersion)) => "is of X.509 version 1; issue it with a subjectAltName",
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => "is a CA certificate that is not in the file of cacert",
        (Error::InvalidCertificate(CertificateError::UnknownIssuer), _) => "was not issued by the CA in cacert",
        _ => return error,
    };
    io::Error::other(format!("the provider's certificate {problem}"))
}

/// rustls' own verifier, which also accepts a server that presents one of the trusted CA certificates itself.
/// `openssl req -x509` marks each certificate that it makes as a CA.
#[derive(Debug)]
struct ServerVerifier {
    standard: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerVerifier {
    fn new(cacert: &[u8], provider: Arc<CryptoProvider>) -> Result<Self, String> {
        let trusted = certificates(cacert, "cacert")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider)
            .build()
            .map_err(|_| "the file of cacert holds no valid certificate")?;
        Ok(Self { standard, trusted })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let result = self.standard.verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now);
        let cause = result.as_ref().err().and_then(webpki_cause);
        if matches!(cause, Some(webpki::Error::CaUsedAsEndEntity)) && self.trusted.contains(end_entity) {
            // webpki checks the dates before it gives that error, so only the name is left to check.
            verify_server_name(&ParsedCertificate::try_from(end_entity)?, server_name)?;
            return Ok(ServerCertVerified::assertion());
        }
        result
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
