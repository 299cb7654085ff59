//! Both ends of TLS for the hosts that have secrets: a CA made for this run, and the check of the real server.

use crate::{
    error::{Doing, Error, ErrorKind, Result},
    protocol::EGRESS_FOLDER_IN_PROXY,
    task::tls_provider,
};
use futures::{StreamExt, future::ready};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use std::{fs, io, path::Path, sync::Arc};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::io::{ReaderStream, StreamReader};
use url::Host;

/// The file, beside the proxy's socket, that has the run's CA and the operator's.
pub const EXTRA_CA_NAME: &str = "extra-ca.pem";
/// The file that has the public CAs too.
pub const ALL_CAS_NAME: &str = "ca.pem";
const HTTP_1: &[u8] = b"http/1.1";
const READ_BYTES: usize = 64 << 10;

/// The CAs that real servers are checked against, in PEM.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TrustedCas {
    pub public: String,
    pub extra: String,
}

pub struct Tls {
    /// Its key exists only in this process's memory.
    run_ca: CertifiedIssuer<'static, KeyPair>,
    provider: Arc<CryptoProvider>,
    connector: TlsConnector,
}

impl Tls {
    /// Makes the run's CA, and writes the files through which the sandbox trusts it.
    pub fn start(trusted: &TrustedCas) -> Result<Self> {
        let run_ca = make_ca().map_err(tls_failure)?;
        let extra = format!("{}\n{}\n", run_ca.pem(), trusted.extra);
        let folder = Path::new(EGRESS_FOLDER_IN_PROXY);
        fs::write(folder.join(ALL_CAS_NAME), format!("{extra}{}", trusted.public))
            .and_then(|()| fs::write(folder.join(EXTRA_CA_NAME), extra))
            .doing("write the run's CA")?;

        let mut roots = RootCertStore::empty();
        for pem in [&trusted.public, &trusted.extra] {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        }
        if roots.is_empty() {
            let advice = "install ca-certificates on the daemon's machine, or set SANDBOX_EXTRA_CA_FILE";
            return Err(ErrorKind::Failed.error(format!("there is no CA to check servers against: {advice}")));
        }
        let provider = Arc::new(tls_provider());
        let mut config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(tls_failure)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Self {
            run_ca,
            provider,
            connector: Arc::new(config).into(),
        })
    }

    /// Each connection gets a new certificate, which is cheaper than its handshake.
    pub fn config_to_act_as(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let key = KeyPair::generate().map_err(tls_failure)?;
        let mut params = CertificateParams::new([name_of(host)]).map_err(tls_failure)?;
        params.distinguished_name.push(DnType::CommonName, "egress proxy");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 insists on this.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.run_ca).map_err(tls_failure)?;
        let private_key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(tls_failure)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], private_key.into())
            .map_err(tls_failure)?;
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Arc::new(config))
    }

    /// Fails unless the server proves that it is that host.
    pub async fn connect<S>(&self, host: &Host, server: S) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let name = ServerName::try_from(name_of(host)).map_err(io::Error::other)?;
        let (reader, writer) = tokio::io::split(self.connector.connect(name, server).await?);
        // Many servers close without TLS's last message. A reply with a length or with chunks still shows if it was cut.
        let chunks = ReaderStream::with_capacity(reader, READ_BYTES).take_while(|chunk| {
            let has_ended = matches!(chunk, Err(error) if error.kind() == io::ErrorKind::UnexpectedEof);
            ready(!has_ended)
        });
        Ok(tokio::io::join(StreamReader::new(chunks), writer))
    }
}

fn make_ca() -> Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
    let mut params = CertificateParams::default();
    let name = format!("sandbox-executor run {}", uuid::Uuid::new_v4());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

/// An IPv6 address has no brackets here.
fn name_of(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}

fn tls_failure(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Failed.error(format!("can't set up TLS: {cause}"))
}
