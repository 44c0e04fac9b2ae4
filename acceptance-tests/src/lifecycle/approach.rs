//! The provider's way to a sandbox cluster in the shared scenario: a proxy, and tokens that can be made to expire.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::json;

use crate::ordeal::{Blow, Plot};
use crate::process::Scratch;
use crate::proxy::{Fault, Proxy, Upstream};
use crate::sandbox::{Access, ApiServer, Cluster, EXEC_API};
use crate::{Lazy, lock, random_hex};

/// Every token that the provider gets starts with this.
pub const TOKEN_MARKER: &str = "marker-of-a-token-";

/// Hands out tokens through a credential plugin. Only the latest is good.
#[derive(Clone)]
struct Issuer {
    file: PathBuf,
    upstream: Upstream,
}

impl Issuer {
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

pub struct Approach<'a> {
    pub cluster: &'a Cluster,
    pub proxy: Proxy,
    /// What the provider is told.
    pub access: Access,
    issuer: Issuer,
    spare: Lazy<Arc<Mutex<ApiServer>>>,
    _scratch: Scratch,
}

impl<'a> Approach<'a> {
    pub fn to(cluster: &'a Cluster) -> Result<Self> {
        let (proxy, scratch) = (Proxy::start(&cluster.admin)?, Scratch::new()?);
        let issuer = Issuer {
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

    /// Lets `plot` judge the provider's requests. One that restarts the API server moves them to a spare one for good.
    pub fn follow(&self, plot: Option<Plot>) -> Result<()> {
        let Some(plot) = plot else {
            self.proxy.heal();
            return Ok(());
        };
        let spare = plot.restarts().then(|| self.spare()).transpose()?;
        let (issuer, admin) = (self.issuer.clone(), self.cluster.admin.clone());
        self.proxy.inject(move |seen| {
            let request = format!(
                "{} {}{} {}",
                seen.method,
                admin.server,
                seen.path,
                seen.is_watch()
            );
            let struck = match plot.judge(request, seen.is_write(), seen.is_watch())? {
                Blow::Reset => return Some(Fault::Reset),
                Blow::Status(429) => return Some(Fault::Status(429, "TooManyRequests")),
                Blow::Status(code) => return Some(Fault::Status(code, "InternalError")),
                Blow::LostAnswer => return Some(Fault::LostAnswer),
                Blow::Silence => return Some(Fault::HangAfter),
                Blow::Expiry => issuer.issue(&admin),
                Blow::Restart => lock(spare.as_ref()?).restart(),
            };
            // No run gets past this, so a blow that missed fails the scenario.
            struck.err().map(|_| Fault::Status(418, "TheHarnessFailed"))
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
