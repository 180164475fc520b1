//! The mutual TLS of `externalgrpc`.

use crate::*;
use bellows_cloud::CloudProvider;
use bellows_cloud_grpc::External;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use tempfile::TempDir;
use tonic::transport::{Certificate, Identity};

struct KeyedCertificate {
    cert: String,
    key: String,
}

fn self_signed(name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> KeyedCertificate {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    adjust(&mut params);
    let key = KeyPair::generate().unwrap();
    KeyedCertificate { cert: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

fn plain() -> KeyedCertificate {
    self_signed("localhost", |_| {})
}

/// What `openssl req -x509` does.
fn mark_as_ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

/// rcgen cannot make one. Any key will do, since the test's handshake ends before a signature is checked.
fn version_1() -> KeyedCertificate {
    KeyedCertificate { cert: include_str!("fixtures/version-1.crt").into(), ..plain() }
}

/// The client's `--cloud-config`, with its three files written to `folder`.
fn config(folder: &TempDir, address: &str, [cert, key, cacert]: [&str; 3]) -> String {
    let mut config = format!("address: {address}\n");
    for (name, text) in [("cert", cert), ("key", key), ("cacert", cacert)] {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        config += &format!("{name}: {}\n", path.display());
    }
    config
}

/// Reads the groups of a server that presents `served` and admits only `admitted`.
async fn read(served: &KeyedCertificate, admitted: &KeyedCertificate, client_files: [&str; 3]) -> Result<(), String> {
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(&served.cert, &served.key))
        .client_ca_root(Certificate::from_pem(&admitted.cert));
    let server = external::server(Some(tls)).await;
    let folder = tempfile::tempdir().unwrap();
    let client = External::provider(&config(&folder, &server.address, client_files), defaults(), true).unwrap();
    client.inventory(&[]).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn each_side_admits_only_whom_it_trusts() {
    let (server, client, other) = (plain(), plain(), plain());
    assert_eq!(read(&server, &client, [&client.cert, &client.key, &server.cert]).await, Ok(()));
    assert!(read(&server, &client, [&other.cert, &other.key, &server.cert]).await.is_err());
    assert!(read(&server, &client, [&client.cert, &client.key, &other.cert]).await.is_err());
}

#[tokio::test]
async fn a_server_may_present_the_trusted_ca_certificate_itself_if_its_name_and_dates_are_right() {
    let client = plain();
    let right = self_signed("localhost", mark_as_ca);
    let same_name = self_signed("localhost", mark_as_ca);
    let other_name = self_signed("elsewhere", mark_as_ca);
    let expired = self_signed("localhost", |params| {
        mark_as_ca(params);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    });
    assert_eq!(read(&right, &client, [&client.cert, &client.key, &right.cert]).await, Ok(()));
    for (served, trusted, cause) in [
        (&same_name, &right, "not in the file of cacert"),
        (&other_name, &other_name, "not valid for name"),
        (&expired, &expired, "expired"),
    ] {
        let error = read(served, &client, [&client.cert, &client.key, &trusted.cert]).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

/// Records the client's certificate and ends the handshake. rustls' own verifier cannot read version 1.
#[derive(Debug, Default)]
struct CertificateRecorder(Mutex<Vec<u8>>);

impl ClientCertVerifier for CertificateRecorder {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        *self.0.lock().unwrap() = certificate.to_vec();
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}

#[tokio::test]
async fn a_client_certificate_of_version_1_is_presented() {
    let (server, client) = (plain(), version_1());
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let recorder = Arc::new(CertificateRecorder::default());
    let server_config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(recorder.clone())
            .with_single_cert(vec![der(&server.cert)], PrivateKeyDer::from_pem_slice(server.key.as_bytes()).unwrap())
            .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let listener = tokio::net::UnixListener::bind(&socket).unwrap();
    let handshake = tokio::spawn(async move {
        let (stream, _) = listener.accept().await.unwrap();
        tokio_rustls::TlsAcceptor::from(Arc::new(server_config)).accept(stream).await.map(drop)
    });

    let config = config(&folder, &format!("unix:{}", socket.display()), [&client.cert, &client.key, &server.cert]);
    let client_error = External::provider(&config, defaults(), true).unwrap().inventory(&[]).await.unwrap_err();
    let server_error = handshake.await.unwrap().unwrap_err();
    assert_eq!(*recorder.0.lock().unwrap(), der(&client.cert).to_vec(), "{client_error}; {server_error}");
}

#[test]
fn a_wrong_file_is_named() {
    let (own, other) = (plain(), plain());
    let folder = tempfile::tempdir().unwrap();
    for (files, expected) in [
        ([&own.key, &own.key, &own.cert], "the file of cert is not a certificate"),
        ([&own.cert, &own.cert, &own.cert], "the file of key is not an unencrypted private key"),
        ([&own.cert, &other.key, &own.cert], "the file of key is not the key of the certificate"),
        ([&own.cert, &own.key, &own.key], "the file of cacert is not a certificate"),
    ] {
        let config = config(&folder, "localhost:1", files.map(String::as_str));
        let error = External::provider(&config, defaults(), true).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
