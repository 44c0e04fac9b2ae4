//! Whom to trust, and the TLS configuration that follows from it.

use std::{path::Path, sync::Arc};

use harmony_transport::tls::{self, Authorities, Verifier};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, ServerName},
    sign::SingleCertAndKey,
};
use tokio_rustls::TlsConnector;

use super::{
    Environment,
    error::Problem,
    material::Material,
    pem::{self, Identity, PemError},
};

/// Where the trusted certificates come from.
pub(super) enum Trust {
    /// The system's authorities. The phrase names the setting that would replace them.
    System(String),
    Authority(Material),
    Anyone,
}

pub(super) fn server_name(text: &str) -> Option<ServerName<'static>> {
    ServerName::try_from(text.trim().trim_matches(['[', ']']).to_owned()).ok()
}

/// A TLS configuration. It has no client certificate until [`Self::present`] gives it one.
#[derive(Clone)]
pub(super) struct Tls {
    config: Arc<ClientConfig>,
    pub authority_sha256: Option<String>,
}

impl Tls {
    /// Blocks while it reads files.
    pub fn new(trust: &Trust, environment: &Environment) -> Result<Self, Problem> {
        match trust {
            Trust::Anyone => Self::verifying(tls::Trust::Anyone, None),
            Trust::System(setting) => {
                let authorities = Authorities::new(system_roots(environment));
                if authorities.is_empty() {
                    return Err(Problem::NoSystemRoots(setting.clone()));
                }
                Self::verifying(tls::Trust::Authorities(authorities), None)
            }
            Trust::Authority(material) => {
                let authorities = read_authorities(material, Vec::new())?;
                let sha256 = authorities.sha256();
                Self::verifying(tls::Trust::Authorities(authorities), Some(sha256))
            }
        }
    }

    /// For an https proxy. kubectl trusts the proxy as it trusts the cluster; here the system's authorities count as well.
    pub fn for_proxy(trust: &Trust, environment: &Environment) -> Result<Self, Problem> {
        let Trust::Authority(material) = trust else {
            return Self::new(trust, environment);
        };
        let authorities = read_authorities(material, system_roots(environment))?;
        Self::verifying(tls::Trust::Authorities(authorities), None)
    }

    fn verifying(trust: tls::Trust, authority_sha256: Option<String>) -> Result<Self, Problem> {
        let config = Verifier::new(trust).client_config().map_err(Problem::Tls)?;
        Ok(Self {
            config: Arc::new(config),
            authority_sha256,
        })
    }

    pub fn connector(&self) -> TlsConnector {
        Arc::clone(&self.config).into()
    }

    pub fn present(&mut self, identity: &Identity) {
        let config = Arc::make_mut(&mut self.config);
        config.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(Arc::clone(&identity.certified)));
        // A session resumed from an earlier certificate would keep that certificate.
        config.resumption = rustls::client::Resumption::default();
    }
}

fn read_authorities(
    material: &Material,
    others: Vec<CertificateDer<'static>>,
) -> Result<Authorities, Problem> {
    material.read_pem(|bytes| {
        let given = pem::certificates(bytes)?
            .into_iter()
            .map(|certificate| certificate.der);
        let authorities = Authorities::new(given.chain(others));
        if authorities.is_empty() {
            return Err(PemError::NoCertificate);
        }
        Ok(authorities)
    })
}

fn system_roots(environment: &Environment) -> Vec<CertificateDer<'static>> {
    let variable = |name| environment.get(name).filter(|value| !value.is_empty());
    let (file, folders) = (
        variable("SSL_CERT_FILE").map(Path::new),
        variable("SSL_CERT_DIR"),
    );
    if file.is_none() && folders.is_none() {
        return rustls_native_certs::load_native_certs().certs;
    }
    let mut roots = rustls_native_certs::load_certs_from_paths(file, None).certs;
    for folder in folders.into_iter().flat_map(std::env::split_paths) {
        roots.extend(rustls_native_certs::load_certs_from_paths(None, Some(&folder)).certs);
    }
    roots
}
