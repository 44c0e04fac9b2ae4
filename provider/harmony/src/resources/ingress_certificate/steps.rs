//! Making the cluster trust the CA, and then the router use the certificate; and the way back.

use super::trust::{self, BUNDLE};
use super::{CHAIN, IngressCertificate, KEY, checks, secret};
use crate::lifecycle::{Error, Live, Run, Steps};
use crate::types::Certificate;
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch, Rollout};
use harmony_kubernetes::{Kind, Object, ObjectRef, Session, kinds};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

const CONTROLLER: Kind = Kind {
    api_version: "operator.openshift.io/v1",
    name: "IngressController",
};
const PROXY: Kind = Kind {
    api_version: "config.openshift.io/v1",
    name: "Proxy",
};
/// The bundle that we make where the Proxy names none.
const OWN_BUNDLE: &str = "harmony-trusted-ca";
const NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_hours(14 * 24);

fn controller() -> ObjectRef {
    CONTROLLER.named("openshift-ingress-operator", "default")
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

fn bundle_in_use(all: &Live) -> &str {
    all.get(&proxy()).text("/spec/trustedCA/name")
}

fn trusted(all: &Live) -> Vec<Certificate> {
    let name = bundle_in_use(all);
    Certificate::all_in(if name.is_empty() {
        ""
    } else {
        all.get(&bundle(name)).text(BUNDLE)
    })
}

fn is_in_use(all: &Live) -> bool {
    all.get(&controller()).text("/spec/defaultCertificate/name") == secret().name
}

impl IngressCertificate {
    fn authorities(&self) -> Vec<Certificate> {
        self.ca_certificate
            .iter()
            .flat_map(|roots| roots.iter().cloned())
            .collect()
    }

    fn check(&self, all: &Live, existing: &Json) -> Result<(), Diagnostic> {
        let (chain, router) = (&self.certificate, all.get(&controller()));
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
        if let Some(stored) = existing
            .secret_data(KEY)
            .filter(|_| self.private_key_wo.is_none())
        {
            checks::is_key_of(&chain.first, &String::from_utf8_lossy(&stored))?;
        }
        if self.ca_certificate.is_some()
            || checks::is_trusted(
                chain,
                &trust::without_ours(all.get(&bundle(bundle_in_use(all)))),
            )
        {
            return Ok(());
        }
        let public: Vec<_> = rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .filter_map(|der| Certificate::from_der(der))
            .collect();
        if checks::is_trusted(chain, &public) {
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

    /// Takes back the CAs that we added, but for those to `keep`.
    async fn withdraw(&self, run: &Run<'_>, keep: &[Certificate]) -> Result<(), Error> {
        let session = run.session;
        let all = self.consult(session, &Live::default()).await?;
        let (name, own) = (bundle_in_use(&all), bundle(OWN_BUNDLE));
        let mut rest = session.get(&own).await?.unwrap_or_default();
        trust::withdraw(&mut rest, keep);
        if name != OWN_BUNDLE || !rest.text(BUNDLE).trim().is_empty() {
            session
                .amend(&bundle(name), |map| trust::withdraw(map, keep))
                .await?;
        }
        // The Proxy must never name a bundle that is empty or missing.
        if rest.text(BUNDLE).trim().is_empty() {
            session
                .amend(&proxy(), |proxy| {
                    trust::point_back(proxy, "trustedCA", OWN_BUNDLE)
                })
                .await?;
            run.delete_dependents(Live::fetch(session, vec![own]).await?, false)
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Steps for IngressCertificate {
    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        let mut all = Live::fetch(session, vec![controller(), proxy()]).await?;
        all.0.extend(
            Live::fetch(session, vec![bundle(bundle_in_use(&all))])
                .await?
                .0,
        );
        Ok(all)
    }

    fn drift(&self, all: &Live) -> Vec<String> {
        let trusted = trusted(all);
        let untrusted = self
            .authorities()
            .into_iter()
            .filter(|root| !trusted.contains(root));
        let unused =
            (!is_in_use(all)).then(|| format!("{} does not use this certificate.", controller()));
        unused
            .into_iter()
            .chain(untrusted.map(|root| format!("{} does not trust {:?}.", proxy(), root.subject)))
            .collect()
    }

    fn concern(&self, _: &Live) -> Option<Diagnostic> {
        let (end, detail) = (
            self.not_after(),
            "The console and the login page stop working without a valid one. Renew `certificate`.",
        );
        let left = end.duration_since(jiff::Timestamp::now());
        let verb = if left.is_negative() {
            "expired"
        } else {
            "expires"
        };
        (left < NOTICE).then(|| {
            Diagnostic::warning(format!("The router's certificate {verb} at {end}"), detail)
        })
    }

    fn remains(&self, all: &Live) -> bool {
        is_in_use(all)
    }

    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = self.consult(run.session, run.live).await?;
        self.check(&all, run.live.get(&secret()))?;
        let (roots, reference) = (self.authorities(), bundle(bundle_in_use(&all)));
        if roots.is_empty() {
            return Ok(());
        }
        let add = |map: &mut Json| {
            if map.is_null() {
                *map = reference.skeleton();
            }
            trust::add(map, roots.iter());
            Ok::<_, Error>(())
        };
        run.session.edit(&reference, add).await?;
        run.session
            .amend(&proxy(), |proxy| {
                trust::point(proxy, "trustedCA", &reference.name)
            })
            .await?;
        Ok(())
    }

    async fn after_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        run.session
            .amend(&controller(), |router| {
                trust::point(router, "defaultCertificate", &secret().name)
            })
            .await?;
        run.until(Routers::new(true)).await?;
        self.withdraw(run, &self.authorities()).await
    }

    async fn before_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        run.session
            .amend(&controller(), |router| {
                trust::point_back(router, "defaultCertificate", &secret().name)
            })
            .await?;
        run.until(Routers::new(false)).await?;
        self.withdraw(run, &[]).await
    }
}

/// The routers have rolled out with our Secret, or without it.
struct Routers {
    rollout: Rollout,
    with_ours: bool,
}

impl Routers {
    fn new(with_ours: bool) -> Self {
        let deployment = kinds::DEPLOYMENT.named("openshift-ingress", "router-default");
        // A host-network router finds its port free only when the old one has drained.
        Self {
            rollout: Rollout::new(deployment, &Json::Null, Duration::MAX),
            with_ours,
        }
    }
}

impl Condition for Routers {
    fn subject(&self) -> &ObjectRef {
        self.rollout.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        self.rollout.related()
    }

    fn assess(&mut self, deployment: Option<&Json>, related: &RelatedObjects) -> Progress {
        let volumes = deployment.map_or(&[][..], |deployment| {
            deployment.items("/spec/template/spec/volumes")
        });
        match deployment {
            _ if volumes
                .iter()
                .any(|volume| volume.text("/secret/secretName") == secret().name)
                != self.with_ours =>
            {
                Progress::pending("The ingress operator has not changed it yet.")
            }
            None => Progress::Ready,
            Some(_) => self.rollout.assess(deployment, related),
        }
    }
}
