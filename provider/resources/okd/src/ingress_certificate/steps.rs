//! Making the cluster trust the CA, and then the router use the certificate; and the way back.

use super::trust::{self, BUNDLE};
use super::{CHAIN, IngressCertificate, KEY, checks, secret};
use crate::ingress_controller::{self, DEFAULT, Routers};
use harmony_engine::{Phase, Run, Step};
use harmony_kubernetes::backend::{actions, is_secret_intact};
use harmony_kubernetes::{Kind, Object, ObjectRef, Session, kinds};
use harmony_workload::Certificate;
use serde_json::Value as Json;
use tfplugin::Diagnostic;

const PROXY: Kind = Kind {
    api_version: "config.openshift.io/v1",
    name: "Proxy",
};
/// The bundle that we make where the Proxy names none.
const OWN_BUNDLE: &str = "harmony-trusted-ca";

fn controller() -> ObjectRef {
    ingress_controller::named(DEFAULT)
}

fn proxy() -> ObjectRef {
    PROXY.named("", "cluster")
}

fn bundle(name: &str) -> ObjectRef {
    kinds::CONFIG_MAP.named(
        "openshift-config",
        if name.is_empty() { OWN_BUNDLE } else { name },
    )
}

/// The objects of the cluster's own that the resource edits.
#[derive(Default)]
pub struct Status {
    /// The IngressController of the default router.
    controller: Json,
    /// The name of the bundle of trusted CAs that the Proxy names; empty if it names none.
    bundle_name: String,
    /// That bundle, or else ours.
    bundle: Json,
    /// Our own bundle. It is read only for a change.
    own_bundle: Json,
    /// Before a write: the CAs that this machine trusts.
    public_roots: Vec<Certificate>,
}

impl Status {
    pub async fn read(session: &Session, phase: Phase) -> Result<Self, Diagnostic> {
        let (controller, proxy) = (controller(), proxy());
        let (controller, proxy) = tokio::try_join!(session.get(&controller), session.get(&proxy))?;
        let bundle_name = proxy
            .unwrap_or_default()
            .text("/spec/trustedCA/name")
            .to_owned();
        let mut status = Self {
            controller: controller.unwrap_or_default(),
            bundle: session
                .get(&bundle(&bundle_name))
                .await?
                .unwrap_or_default(),
            bundle_name,
            ..Self::default()
        };
        if phase != Phase::Reading {
            status.own_bundle = session.get(&bundle(OWN_BUNDLE)).await?.unwrap_or_default();
        }
        if phase == Phase::BeforeWrite {
            status.public_roots = system_roots();
        }
        Ok(status)
    }

    pub fn is_in_use(&self) -> bool {
        self.controller.text("/spec/defaultCertificate/name") == secret().name
    }

    fn trusted(&self) -> Vec<Certificate> {
        Certificate::all_in(if self.bundle_name.is_empty() {
            ""
        } else {
            self.bundle.text(BUNDLE)
        })
    }

    /// Takes back the CAs that we added, but for those to `keep`.
    fn withdraw(&self, keep: Vec<Certificate>) -> Vec<Step<IngressCertificate>> {
        let (mut steps, mut rest) = (Vec::new(), self.own_bundle.clone());
        trust::withdraw(&mut rest, &keep);
        let is_own_empty = rest.text(BUNDLE).trim().is_empty();
        if self.bundle_name != OWN_BUNDLE || !is_own_empty {
            steps.push(actions::amend(
                "withdraw our CAs",
                bundle(&self.bundle_name),
                move |map| trust::withdraw(map, &keep),
            ));
        }
        // The Proxy must never name a bundle that is empty or missing.
        if is_own_empty {
            steps.push(actions::amend("point the Proxy back", proxy(), |proxy| {
                trust::point_back(proxy, "trustedCA", OWN_BUNDLE)
            }));
            steps.push(actions::amend(
                "delete our bundle",
                bundle(OWN_BUNDLE),
                |map| *map = Json::Null,
            ));
        }
        steps
    }
}

fn system_roots() -> Vec<Certificate> {
    let found = rustls_native_certs::load_native_certs().certs;
    found
        .iter()
        .filter_map(|der| Certificate::from_der(der))
        .collect()
}

impl IngressCertificate {
    fn authorities(&self) -> Vec<Certificate> {
        self.ca_certificate
            .iter()
            .flat_map(|roots| roots.iter().cloned())
            .collect()
    }

    fn check_cluster(&self, status: &Status, existing: &Json) -> Result<(), Diagnostic> {
        let (chain, router) = (&self.certificate, &status.controller);
        let domain = ["/status/domain", "/spec/domain"]
            .into_iter()
            .map(|at| router.text(at))
            .find(|it| !it.is_empty());
        let missing = || {
            let detail = format!(
                "There is no {} with a domain. This resource needs a full OKD cluster.",
                controller()
            );
            Diagnostic::error("The cluster has no default router", detail)
        };
        checks::covers(&chain.first, domain.ok_or_else(missing)?)?;
        if existing.secret_data(CHAIN) != Some(chain.pem().into()) {
            checks::is_valid_now(chain)?;
        }
        if !is_secret_intact(existing) {
            self.check_key_to_write()?;
        }
        if self.private_key_wo.is_none()
            && let Some(stored) = existing.secret_data(KEY)
        {
            let advice = format!(
                "That is the key in {}. Set `private_key_wo` to replace it.",
                secret()
            );
            checks::is_key_of(&chain.first, &String::from_utf8_lossy(&stored))
                .map_err(|error| error.note(advice))?;
        }
        if self.ca_certificate.is_some()
            || checks::is_trusted(chain, &trust::without_ours(&status.bundle))
        {
            return Ok(());
        }
        if checks::is_trusted(chain, &status.public_roots) {
            return Ok(());
        }
        let detail = format!(
            "The chain ends with a certificate that {:?} signed, which neither this machine nor the cluster's Proxy trusts. \
             The console could not reach the login page.\n\nAdd the missing intermediate, or set `ca_certificate`.",
            checks::last_issuer(chain)
        );
        Err(
            Diagnostic::error("The cluster would not trust the certificate", detail)
                .at("certificate"),
        )
    }

    pub(super) fn drift(&self, status: &Status) -> Vec<String> {
        let trusted = status.trusted();
        let untrusted = self
            .authorities()
            .into_iter()
            .filter(|root| !trusted.contains(root));
        let unused = (!status.is_in_use())
            .then(|| format!("{} does not use this certificate.", controller()));
        unused
            .into_iter()
            .chain(untrusted.map(|root| format!("{} does not trust {:?}.", proxy(), root.subject)))
            .collect()
    }

    pub(super) fn expiry_warning(&self) -> Option<Diagnostic> {
        let (end, detail) = (
            self.certificate.not_after(),
            "The console and the login page stop working without a valid one. Renew `certificate`.",
        );
        let left = end.duration_since(jiff::Timestamp::now());
        let verb = if left.is_negative() {
            "expired"
        } else {
            "expires"
        };
        self.certificate.expires_soon().then(|| {
            Diagnostic::warning(format!("The router's certificate {verb} at {end}"), detail)
        })
    }

    pub(super) fn steps(&self, run: &Run<'_, Self>) -> Result<Vec<Step<Self>>, Diagnostic> {
        let (status, roots, mut steps) = (&run.status, self.authorities(), Vec::new());
        match run.phase() {
            Phase::BeforeWrite => {
                self.check_cluster(status, run.live().get(&secret()))?;
                if !roots.is_empty() {
                    steps.extend(trust_roots(bundle(&status.bundle_name), roots));
                }
            }
            Phase::AfterWrite => {
                steps.push(actions::amend(
                    "use the certificate",
                    controller(),
                    |router| trust::point(router, "defaultCertificate", &secret().name),
                ));
                steps.push(actions::wait("wait for the routers", routers(true)));
                steps.extend(status.withdraw(roots));
            }
            Phase::BeforeDelete => {
                steps.push(actions::amend(
                    "use the earlier certificate",
                    controller(),
                    |router| trust::point_back(router, "defaultCertificate", &secret().name),
                ));
                steps.push(actions::wait("wait for the routers", routers(false)));
                steps.extend(status.withdraw(Vec::new()));
            }
            Phase::Reading | Phase::AfterDelete => {}
        }
        Ok(steps)
    }
}

/// Adds these CAs to a bundle, and makes the Proxy name it.
fn trust_roots(bundle: ObjectRef, roots: Vec<Certificate>) -> [Step<IngressCertificate>; 2] {
    let (skeleton, name) = (bundle.skeleton(), bundle.name.clone());
    let add = move |map: &mut Json| {
        if map.is_null() {
            *map = skeleton.clone();
        }
        trust::add(map, roots.iter());
        Ok(())
    };
    [
        actions::edit("add our CAs", bundle, add),
        actions::amend("point the Proxy at the bundle", proxy(), move |proxy| {
            trust::point(proxy, "trustedCA", &name)
        }),
    ]
}

/// The routers have rolled out with our Secret, or without it.
fn routers(with_ours: bool) -> Routers {
    Routers::new(DEFAULT, move |deployment| {
        let mut volumes = deployment.items("/spec/template/spec/volumes").iter();
        volumes.any(|volume| volume.text("/secret/secretName") == secret().name) == with_ours
    })
}
