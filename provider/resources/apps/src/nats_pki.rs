//! `harmony_nats_pki`: a CA and the certificates of a NATS cluster, from cert-manager.

mod secrets;
mod spec;

pub use spec::NatsPki;

use harmony_engine::{
    Args, Change, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, Step,
    imported,
};
use harmony_kubernetes::backend::{
    Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster, Stage,
};
use harmony_kubernetes::kinds::{CERTIFICATE, ISSUER};
use harmony_kubernetes::wait::{Cause, Condition, Issued, IssuerReadiness, is_issued};
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use harmony_workload::certificate::NO_CERT_MANAGER;
use harmony_workload::put;
use secrets::Status;
use serde_json::{Value as Json, json};
use spec::Outputs;
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

const LEAVES: [&str; 3] = ["server", "route", "gateway"];
const HOURS_A_YEAR: u32 = 365 * 24;
/// Annotation on the root, for an argument that it has no field for.
const KEEP_CA: &str = "harmony/keep-ca";

fn part(address: &Address, kind: Kind, role: &str) -> ObjectRef {
    kind.named(&address.namespace, format!("{}-{role}", address.name))
}

/// The names that the NATS Helm chart gives a release called `name`.
fn own_names(
    Address { namespace, name }: &Address,
    role: &str,
    cluster_domain: &str,
) -> Vec<String> {
    let pods = format!("*.{name}-headless");
    let services = if role == "route" {
        vec![pods]
    } else {
        vec![name.clone(), pods]
    };
    let suffixes = [
        String::new(),
        format!(".{namespace}"),
        format!(".{namespace}.svc"),
        format!(".{namespace}.svc.{cluster_domain}"),
    ];
    services
        .iter()
        .flat_map(|service| {
            suffixes
                .iter()
                .map(move |suffix| format!("{service}{suffix}"))
        })
        .collect()
}

impl NatsPki {
    fn certificate(
        &self,
        role: &str,
        issuer: &str,
        mut spec: Json,
    ) -> (Desired, Box<dyn Condition>) {
        let address = self.address();
        let (certificate, issuer) = (
            part(&address, CERTIFICATE, role),
            part(&address, ISSUER, issuer),
        );
        (spec["secretName"], spec["issuerRef"]) = (
            certificate.name.as_str().into(),
            json!({"kind": "Issuer", "name": issuer.name}),
        );
        (spec["privateKey"]["algorithm"], spec["privateKey"]["size"]) =
            ("ECDSA".into(), 256.into());
        let desired = Desired::new(certificate.clone(), "name", json!({"spec": spec}));
        let issued = Issued::new(certificate, &desired.body);
        (desired, Box::new(issued))
    }

    fn issuer(&self, role: &str, spec: Json) -> (Desired, Box<dyn Condition>) {
        let issuer = part(&self.address(), ISSUER, role);
        (
            Desired::new(issuer.clone(), "name", json!({"spec": spec})),
            Box::new(IssuerReadiness(issuer)),
        )
    }

    fn leaf(&self, role: &str) -> (Desired, Box<dyn Condition>) {
        let mut names = own_names(&self.address(), role, &self.cluster_domain);
        names.extend(self.extra_names(role).iter().map(ToString::to_string));
        let usages = ["digital signature", "server auth"]
            .into_iter()
            .chain((role != "server").then_some("client auth"));
        let mut spec = json!({
            "dnsNames": names, "usages": usages.collect::<Json>(), "duration": format!("{}h0m0s", self.certificate_days * 24),
            "privateKey": {"rotationPolicy": "Always"},
        });
        put(
            &mut spec,
            "ipAddresses",
            self.ip_addresses
                .iter()
                .map(ToString::to_string)
                .collect::<Json>(),
        );
        self.certificate(role, "ca", spec)
    }
}

fn parts(address: &Address) -> Vec<ObjectRef> {
    let certificates = ["ca"]
        .into_iter()
        .chain(LEAVES)
        .map(|role| part(address, CERTIFICATE, role));
    ["self-signed", "ca"]
        .into_iter()
        .map(|role| part(address, ISSUER, role))
        .chain(certificates)
        .collect()
}

impl NatsPki {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let (root, leaf) = (live.needed(&part(address, CERTIFICATE, "ca"))?, |role| {
            &live.get(&part(address, CERTIFICATE, role))["spec"]
        });
        let hours = |spec: &Json| {
            humantime::parse_duration(spec.text("/duration"))
                .ok()
                .map(|span| span.as_secs() / 3600)
        };
        let domain = leaf("route")
            .items("/dnsNames")
            .iter()
            .find_map(|name| Some(name.as_str()?.split_once(".svc.")?.1));
        let extra = |role| {
            let own = own_names(address, role, domain.unwrap_or_default());
            leaf(role)
                .items("/dnsNames")
                .iter()
                .filter(|name| !own.iter().any(|own| *name == own))
                .collect::<Vec<_>>()
        };
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "cluster_domain": domain,
            "server_names": extra("server"), "route_names": extra("route"), "gateway_names": extra("gateway"),
            "ip_addresses": leaf("server")["ipAddresses"], "keep_ca": root.annotation(KEEP_CA) != "false",
            "ca_years": hours(&root["spec"]).map(|hours| hours.div_ceil(HOURS_A_YEAR.into())),
            "certificate_days": hours(leaf("server")).map(|hours| hours.div_ceil(24)),
        }))
    }
}

#[async_trait]
impl Definition for NatsPki {
    const TYPE: ResourceType =
        ResourceType::new("harmony_nats_pki", include_str!("nats_pki/manual.md")).never_tainted();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address()).within(Duration::from_secs(10 * 60))
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let secrets = ["ca"]
            .into_iter()
            .chain(LEAVES)
            .map(|role| self.secret(role));
        run.status.secrets = Live::fetch(&run.site().backend()?.session, secrets.collect()).await?;
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        let outputs = [
            ("ca_secret", "ca"),
            ("server_secret", "server"),
            ("route_secret", "route"),
            ("gateway_secret", "gateway"),
        ];
        for (output, role) in outputs {
            change.derive(
                &["name"],
                output,
                &part(&self.address(), kinds::SECRET, role).name,
            );
        }
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        // A renewal must keep the root's key, or no peer would trust the site any more.
        let root = json!({
            "isCA": true, "commonName": format!("{:.64}", format!("{}.{} NATS CA", self.name, self.namespace)),
            "duration": format!("{}h0m0s", self.ca_years * HOURS_A_YEAR), "privateKey": {"rotationPolicy": "Never"},
        });
        let mut root = self.certificate("ca", "self-signed", root);
        root.0.body["metadata"]["annotations"][KEEP_CA] = self.keep_ca.to_string().into();
        let signer = self.issuer("ca", json!({"ca": {"secretName": root.0.reference.name}}));
        let stages = [
            vec![self.issuer("self-signed", json!({"selfSigned": {}}))],
            vec![root],
            vec![signer],
            LEAVES.map(|role| self.leaf(role)).into(),
        ];
        let stages = stages
            .into_iter()
            .map(|stage| stage.into_iter().unzip())
            .map(|(objects, ready)| Stage { objects, ready })
            .collect();
        Objects {
            advice: vec![Advice::new(Cause::NotServed, "name", NO_CERT_MANAGER)],
            ..Objects::new(stages)
        }
        .into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending(self.steps(run)?))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let secrets = &run.status.secrets;
        let address = self.address();
        let secret = |role| part(&address, kinds::SECRET, role).name;
        let root = self.certificate_in(secrets, "ca");
        let outputs = Outputs {
            ca_certificate: root.as_ref().map(|root| root.pem()),
            ca_not_after: root.map(|root| root.not_after.to_string()),
            ca_secret: secret("ca"),
            server_secret: secret("server"),
            route_secret: secret("route"),
            gateway_secret: secret("gateway"),
            ready: LEAVES
                .iter()
                .all(|role| is_issued(run.live().get(&part(&address, CERTIFICATE, role)))),
        };
        let drift = self.orphans(secrets).into_iter().map(|secret| {
            format!("{secret} is signed by an earlier CA, and will be issued again.")
        });
        Report {
            drift: drift.collect(),
            remains: !self.deleted_at_destroy(secrets).objects.is_empty(),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, parts(address), |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
