//! What to do about a web application that does not come to serve.

use super::Webapp;
use harmony_kubernetes::backend::Advice;
use harmony_kubernetes::wait::Cause;
use harmony_workload::certificate::NO_CERT_MANAGER;
use harmony_workload::exposure::{Kind, NO_CLASS, certificate_advice};
use harmony_workload::pod;

const CONSTRAINT_NEEDED: &str = "OKD admits a user of your choice only if the account in `service_account_name` may use the \
    constraint nonroot-v2, or anyuid for root: `oc adm policy add-scc-to-user nonroot-v2 --serviceaccount NAME`.";

impl Webapp {
    /// For the Job, the database and the kind of route.
    fn advice_on_blocks(&self) -> Vec<Advice> {
        let app = &self.app;
        let job = |words, text| {
            Advice::new(Cause::Failed, "before_rollout", text)
                .followed_by("No pod was changed, so any old ones go on serving.")
                .if_it_mentions(words)
        };
        let mut advice = vec![
            job("BackoffLimitExceeded", "The next apply runs it again."),
            job("DeadlineExceeded", "Raise `timeout` in `before_rollout`."),
        ];
        advice.extend(app.postgres.as_ref().map(|postgres| {
            let text = "Name the `connection_secret` of a PostgreSQL resource in this namespace and on this cluster.";
            Advice::new(Cause::Configuration, "postgres.secret", text).if_it_mentions(postgres.secret.to_string())
        }));
        let (kind, text) = match app.expose_kind {
            Kind::Route => (
                "Route",
                "Routes are OKD's. Elsewhere, remove `expose_kind`.",
            ),
            _ => (
                "HTTPRoute",
                "Install the Gateway API, or remove `expose_kind`.",
            ),
        };
        advice.push(Advice::new(Cause::NotServed, "expose_kind", text).if_it_mentions(kind));
        if app.expose_kind == Kind::Gateway {
            let text = "Check the `gateway_*` arguments, `dns` and `aliases` against the Gateway's listeners.";
            advice.push(Advice::new(Cause::RouteRefused, "gateway_name", text));
        }
        advice.extend(app.aliases.iter().map(|alias| {
            Advice::new(
                Cause::RouteRefused,
                "aliases",
                "Change `aliases`, or remove what holds that host.",
            )
            .if_it_mentions(alias.to_string())
        }));
        advice
    }

    pub(super) fn advice(&self, assigns_user: bool) -> Vec<Advice> {
        let issuer = if self.app.tls_issuer.is_some() {
            "tls_issuer"
        } else {
            "tls_cluster_issuer"
        };
        let port = |cause| {
            Advice::new(
                cause,
                "port",
                "Check `port` and `health_path`, or raise `startup_timeout`.",
            )
        };
        let mut advice = [
            self.advice_on_blocks(),
            self.app.pod.advice(),
            pod::advice(),
        ]
        .concat();
        advice.extend(certificate_advice("tls_secret"));
        advice.extend([
            Advice::new(
                Cause::Volume,
                "volume",
                "Check `storage_class`, `access_mode` and `claim_name` in `volume`.",
            ),
            port(Cause::Starting),
            port(Cause::TooSlow),
            Advice::new(Cause::NoIngressClass, "ingress_class", NO_CLASS),
            Advice::new(
                Cause::RouteRefused,
                "dns",
                "Change `dns`, or remove what holds it.",
            ),
            Advice::new(Cause::NotServed, issuer, NO_CERT_MANAGER),
            Advice::new(
                Cause::Failed,
                issuer,
                "`kubectl describe` on the Certificate and its issuer says more.",
            ),
        ]);
        if self.app.run_as_user != Some(0) {
            let own_user = Advice::new(
                Cause::CrashLoop,
                "image",
                "It does not run as root. If the image needs its own user, set `run_as_user`.",
            );
            advice.push(if assigns_user {
                own_user.followed_by(CONSTRAINT_NEEDED)
            } else {
                own_user
            });
        }
        if self.app.run_as_user.is_some() {
            let refused = Advice::new(Cause::PodsRefused, "run_as_user", CONSTRAINT_NEEDED);
            advice.insert(0, refused.if_it_mentions("runAsUser"));
        }
        advice
    }
}
