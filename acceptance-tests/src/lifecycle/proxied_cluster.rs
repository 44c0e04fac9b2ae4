//! A sandbox cluster behind a proxy, with tokens that can be made to expire.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::json;

use crate::faults::{Fault, FaultInjector};
use crate::process::Scratch;
use crate::proxy::{self, Proxy, Upstream};
use crate::sandbox::{Access, ApiServer, Cluster, EXEC_API};
use crate::{Lazy, lock, random_hex};

/// Every token that the provider gets starts with this.
pub const TOKEN_MARKER: &str = "marker-of-a-token-";

/// Hands out tokens through a credential plugin. Only the latest is good.
#[derive(Clone)]
struct TokenIssuer {
    file: PathBuf,
    upstream: Upstream,
}

impl TokenIssuer {
    /// The new token has the rights of `user`.
    fn issue(&self, user: &Access) -> Result<()> {
        let (token, draft) = (
            format!("{TOKEN_MARKER}{}", random_hex(8)?),
            self.file.with_extension("new"),
        );
        let credential = json!({ "apiVersion": EXEC_API, "kind": "ExecCredential", "status": { "token": token } });
        fs::write(&draft, credential.to_string())?;
        fs::rename(draft, &self.file)?;
        self.upstream
            .exchange(&token, user.token.as_deref().unwrap_or_default())
    }
}

pub struct ProxiedCluster<'a> {
    pub cluster: &'a Cluster,
    pub proxy: Proxy,
    /// What the provider is told.
    pub access: Access,
    issuer: TokenIssuer,
    spare: Lazy<Arc<Mutex<ApiServer>>>,
    _scratch: Scratch,
}

impl<'a> ProxiedCluster<'a> {
    pub fn new(cluster: &'a Cluster) -> Result<Self> {
        let (proxy, scratch) = (Proxy::start(&cluster.admin)?, Scratch::new()?);
        let issuer = TokenIssuer {
            file: scratch.path().join("credential.json"),
            upstream: proxy.upstream.clone(),
        };
        issuer.issue(&cluster.admin)?;
        let access = Access {
            credential_file: Some(issuer.file.clone()),
            ..proxy.access.clone()
        };
        Ok(Self {
            cluster,
            proxy,
            access,
            issuer,
            spare: Lazy::new(),
            _scratch: scratch,
        })
    }

    /// Gives the provider the rights of `user`.
    pub fn sign_in(&self, user: &Access) -> Result<()> {
        self.issuer.issue(user)
    }

    /// Has `injector` decide which of the provider's requests fail. If it restarts the API server,
    /// all requests go to a spare API server from then on.
    pub fn inject(&self, injector: Option<FaultInjector>) -> Result<()> {
        let Some(injector) = injector else {
            self.proxy.heal();
            return Ok(());
        };
        let spare = injector.restarts().then(|| self.spare()).transpose()?;
        let (issuer, admin) = (self.issuer.clone(), self.cluster.admin.clone());
        self.proxy.inject(move |seen| {
            let request = format!(
                "{} {}{} {}",
                seen.method,
                admin.server,
                seen.path,
                seen.is_watch()
            );
            let injected = match injector.fault_for(request, seen.is_write(), seen.is_watch())? {
                Fault::Reset => return Some(proxy::Fault::Reset),
                Fault::Status(429) => return Some(proxy::Fault::Status(429, "TooManyRequests")),
                Fault::Status(code) => return Some(proxy::Fault::Status(code, "InternalError")),
                Fault::LostAnswer => return Some(proxy::Fault::LostAnswer),
                Fault::NoAnswer => return Some(proxy::Fault::HangAfter),
                Fault::ExpiredToken => issuer.issue(&admin),
                Fault::Restart => lock(spare.as_ref()?).restart(),
            };
            // No run gets past this, so a fault that could not be injected fails the scenario.
            injected
                .err()
                .map(|_| proxy::Fault::Status(418, "TheHarnessFailed"))
        });
        Ok(())
    }

    fn spare(&self) -> Result<Arc<Mutex<ApiServer>>> {
        let spare = self
            .spare
            .get(|| Ok(Arc::new(Mutex::new(self.cluster.spare_api_server()?))))?;
        let mut server = lock(spare);
        server.await_ready()?;
        self.proxy.upstream.redirect(&server.admin)?;
        Ok(spare.clone())
    }
}
