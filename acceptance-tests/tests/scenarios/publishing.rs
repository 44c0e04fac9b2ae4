//! A refused change leaves the old thing serving. A client asks the site throughout each.

mod database;
mod manifest;
mod model;
mod route;
mod webapp;

use acceptance_tests::https::{Authority, Certificates};
use acceptance_tests::kubectl::{Kubectl, kind, name_of};
use acceptance_tests::sandbox::Cluster;
use acceptance_tests::visitor::Visitor;
use acceptance_tests::{Context, Run, Scenario, Workspace, block, scenarios};
use anyhow::{Result, ensure};
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    [
        webapp::all(),
        model::all(),
        route::all(),
        database::all(),
        manifest::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The scenario's namespace with these TLS Secrets, and a client of its host.
///
/// | Secret | Has |
/// |---|---|
/// | `good`, `renewed` | A certificate for the host, and its key |
/// | `opaque` | The same, in a Secret of another type |
/// | `mismatch` | Another certificate's key |
/// | `elsewhere` | A certificate for another host |
/// | `sha1` | An intermediate that is signed with SHA-1 |
struct Site<'a> {
    kubectl: &'a Kubectl,
    ns: &'a str,
    host: String,
    authority: Authority,
    visitor: Visitor,
    ws: Workspace,
}

impl<'a> Site<'a> {
    /// With a host that the router's default certificate covers.
    fn on(cx: &'a Context, cluster: &'a Cluster) -> Result<Self> {
        Self::at(cx, cluster, format!("{}.example.test", cx.namespace))
    }

    /// With a host that it does not cover, so that the client notices a router that falls back to it.
    fn with_own_domain(cx: &'a Context, cluster: &'a Cluster) -> Result<Self> {
        Self::at(cx, cluster, format!("{}.shop.test", cx.namespace))
    }

    fn at(cx: &'a Context, cluster: &'a Cluster, host: String) -> Result<Self> {
        let (kubectl, ns) = (&cluster.kubectl, cx.namespace.as_str());
        let authority = Authority::new()?;
        kubectl.namespace(ns)?;
        let issue = || authority.issue(&[&host, &format!("new-{host}")]);
        let mut opaque = issue()?.secret(ns, "opaque");
        opaque["type"] = "Opaque".into();
        let mut weak = issue()?;
        weak.certificate += include_str!("weak-certificates/sha1.crt");
        let secrets = [
            issue()?.secret(ns, "good"),
            issue()?.secret(ns, "renewed"),
            opaque,
            Certificates {
                key: issue()?.key,
                ..issue()?
            }
            .secret(ns, "mismatch"),
            authority
                .issue(&["elsewhere.example.test"])?
                .secret(ns, "elsewhere"),
            weak.secret(ns, "sha1"),
        ];
        secrets
            .iter()
            .try_for_each(|secret| kubectl.create(secret).map(drop))?;
        Ok(Self {
            visitor: Visitor::new(cluster, &host, &authority.own().certificate)?,
            ws: cx.workspace_on(&cluster.admin)?,
            kubectl,
            ns,
            host,
            authority,
        })
    }

    /// Fails unless the apply fails with all of the `words`, and not by its timeout, while the site goes on serving.
    fn refuses(&self, config: &str, words: &[&str]) -> Result<()> {
        self.visitor.sees_no_error_during(|| {
            self.ws
                .write(config)?
                .fails(&["apply"])?
                .complains(words)?
                .omits(&["Timed out"])?;
            self.expect_no_trial()
        })
    }

    /// Fails unless the apply succeeds while the site goes on serving, and the next plan is empty.
    fn accepts(&self, config: &str) -> Result<Run> {
        self.visitor.sees_no_error_during(|| {
            let run = self.ws.write(config)?.apply()?;
            self.ws.expect_no_changes()?.omits(&["is refused"])?;
            self.expect_no_trial().map(|()| run)
        })
    }

    fn expect_no_trial(&self) -> Result<()> {
        for kind in [kind::ROUTE, kind::HTTP_ROUTE, kind::TLS_ROUTE] {
            let routes = self.kubectl.find(kind, self.ns, "")?.unwrap_or_default();
            let mut names = acceptance_tests::items(&routes["items"]).map(name_of);
            ensure!(
                !names.any(|name| name.contains("trial")),
                "a trial is left: {routes}"
            );
        }
        Ok(())
    }

    /// A host that a Route of another namespace holds. That is younger than the site's Route, and so would lose its host.
    fn claimed_host(&self) -> Result<String> {
        let host = format!("claimed-{}", self.host);
        self.kubectl.create(&json!({
            "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": { "name": self.ns, "namespace": "default" },
            "spec": { "host": host, "to": { "kind": "Service", "name": "theirs" } },
        }))?;
        self.kubectl.until(kind::ROUTE, "default", self.ns, |it| {
            it["status"].is_object()
        })?;
        Ok(host)
    }

    /// Gives the Secret `good` another certificate's key, by hand.
    fn spoil_certificate(&self) -> Result<()> {
        let key = self.authority.issue(&[&self.host])?.key;
        self.kubectl
            .patch(
                kind::SECRET,
                self.ns,
                "good",
                &json!({ "stringData": { "tls.key": key } }),
            )
            .map(drop)
    }

    /// Waits until a refresh warns with these words, and fails unless `attribute` is then false.
    fn refresh_warns(&self, words: &[&str], address: &str, attribute: &str) -> Result<()> {
        acceptance_tests::retry(|| {
            self.ws
                .run(&["apply", "-refresh-only", "-json"])?
                .warns(words)
                .map(drop)
        })?;
        assert_eq!(self.ws.resource(address)?[attribute], false);
        Ok(())
    }
}

fn with_service<'a>(cx: &'a Context, cluster: &'a Cluster) -> Result<Site<'a>> {
    let site = Site::on(cx, cluster)?;
    site.kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: web, namespace: {}}}, spec: {{ports: [{{port: 8000}}]}}}}",
        site.ns
    ))?;
    Ok(site)
}
