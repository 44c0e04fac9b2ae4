//! ClusterServiceVersions and their Deployments. The one that is replaced stays, as `Replacing`, until its successor has succeeded.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::packages::Package;
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::sandbox::stand_in::{StandIn, owned_by, rollout};
use crate::sandbox::{argocd, nmstate, postgres};
use crate::{items, text};

const STEP: Duration = Duration::from_millis(200);
const TARGETS: &str = "olm.targetNamespaces";

struct Controller {
    kubectl: Kubectl,
    groups: Watched,
    accounts: Watched,
    subscriptions: Watched,
    deployments: Watched,
    /// The stand-ins of the operators that it has installed.
    operators: Vec<StandIn>,
}

pub(super) fn start(kubectl: &Kubectl) -> StandIn {
    let mut controller = Controller {
        kubectl: kubectl.clone(),
        groups: kubectl.watch(kind::OPERATOR_GROUP),
        accounts: kubectl.watch("v1/ServiceAccount"),
        subscriptions: kubectl.watch(kind::SUBSCRIPTION),
        deployments: kubectl.watch(kind::DEPLOYMENT),
        operators: Vec::new(),
    };
    StandIn::start(
        kubectl.watch(kind::CSV),
        move |csv, memory, csvs| match Package::of(name_of(csv)) {
            Some((package, _)) if memory.age_of(&csv["status"]) >= STEP => {
                controller.step(csv, package, csvs)
            }
            _ => Ok(()),
        },
    )
}

fn status(phase: &str, reason: &str, message: &str) -> Value {
    json!({ "phase": phase, "reason": reason, "message": message, "requirementStatus": null })
}

fn unmet(kind: &str, name: &str, state: &str, message: &str) -> Value {
    let mut status = status(
        "Pending",
        "RequirementsNotMet",
        "one or more requirements couldn't be found",
    );
    status["requirementStatus"] = json!([{ "group": "", "version": "v1", "kind": kind, "name": name, "status": state, "message": message }]);
    status
}

impl Controller {
    fn step(&mut self, csv: &Value, package: &Package, csvs: &Watched) -> Result<()> {
        let namespace = namespace_of(csv);
        let all = csvs.all();
        let successor = all
            .iter()
            .find(|it| namespace_of(it) == namespace && it["spec"]["replaces"] == name_of(csv));
        let next = match successor {
            Some(it) if it["status"]["phase"] == "Succeeded" => {
                return self.kubectl.delete(kind::CSV, namespace, name_of(csv));
            }
            Some(_) => status("Replacing", "BeingReplaced", "being replaced"),
            // It stays so even if its successor is deleted.
            None if csv["status"]["phase"] == "Replacing" => return Ok(()),
            None => self.next_status(csv, package)?,
        };
        if next["reason"] != csv["status"]["reason"] {
            self.kubectl.set_status(csv, &next)?;
            if next["phase"] == "Succeeded" {
                self.start_operator(package)?;
            }
        }
        Ok(())
    }

    /// The namespaces that the operator is to watch, or why its group does not fit.
    fn targets(&self, namespace: &str, package: &Package) -> Result<String, &'static str> {
        let mut groups = self.groups.all();
        groups.retain(|group| namespace_of(group) == namespace);
        let targets: Vec<_> = match &groups[..] {
            [] => return Err("NoOperatorGroup"),
            [group] => items(&group["spec"]["targetNamespaces"])
                .map(text)
                .collect(),
            _ => return Err("TooManyOperatorGroups"),
        };
        let mode = match targets[..] {
            [] => "AllNamespaces",
            [only] if only == namespace => "OwnNamespace",
            [_] => "SingleNamespace",
            _ => "MultiNamespace",
        };
        package
            .modes
            .contains(&mode)
            .then(|| targets.join(","))
            .ok_or("UnsupportedOperatorGroup")
    }

    fn next_status(&self, csv: &Value, package: &Package) -> Result<Value> {
        let (namespace, name) = (namespace_of(csv), name_of(csv));
        let targets = match self.targets(namespace, package) {
            Ok(targets) => targets,
            Err(reason) => return Ok(status("Failed", reason, "the OperatorGroup does not fit")),
        };
        if csv["metadata"]["annotations"][TARGETS] != targets {
            self.kubectl.patch(
                kind::CSV,
                namespace,
                name,
                &json!({ "metadata": { "annotations": { TARGETS: targets } } }),
            )?;
        }
        if csv["spec"]["minKubeVersion"] == "99.0.0" {
            let message =
                "CSV version requirement not met: minKubeVersion (99.0.0) > server version";
            return Ok(unmet(
                "ClusterServiceVersion",
                name,
                "PresentNotSatisfied",
                message,
            ));
        }
        let account = self
            .accounts
            .get(namespace, package.name)
            .unwrap_or_default();
        if account["metadata"]["ownerReferences"][0]["name"] != name {
            return Ok(unmet(
                "ServiceAccount",
                package.name,
                "PresentNotSatisfied",
                "Service account is not owned by this ClusterServiceVersion",
            ));
        }
        let installing = status(
            "Installing",
            "InstallWaiting",
            "waiting for deployment to become ready",
        );
        let wanted = self.deployment(csv, package);
        let live = self
            .deployments
            .get(namespace, package.name)
            .unwrap_or_default();
        let is_current = [
            "/metadata/ownerReferences/0/uid",
            "/spec/template/spec/containers/0/env",
            "/spec/template/spec/nodeSelector",
        ]
        .iter()
        .all(|at| live.pointer(at) == wanted.pointer(at).filter(|it| !it.is_null()));
        Ok(match rollout(&live) {
            _ if !is_current => self.kubectl.apply(&wanted).map(|_| installing)?,
            Ok(true) => status(
                "Succeeded",
                "InstallSucceeded",
                "install strategy completed with no errors",
            ),
            Ok(false) => installing,
            Err(message) => status("Failed", "InstallCheckFailed", &message),
        })
    }

    /// The CSV's Deployment with its Subscription's settings.
    fn deployment(&self, csv: &Value, package: &Package) -> Value {
        let mut subscriptions = self.subscriptions.all();
        subscriptions.retain(|it| {
            namespace_of(it) == namespace_of(csv) && it["spec"]["name"] == package.name
        });
        let mut spec = csv["spec"]["install"]["spec"]["deployments"][0]["spec"].clone();
        if let Some(config) = subscriptions.first().map(|it| &it["spec"]["config"]) {
            let pod = &mut spec["template"]["spec"];
            (pod["containers"][0]["env"], pod["nodeSelector"]) =
                (config["env"].clone(), config["nodeSelector"].clone());
        }
        let metadata = json!({ "namespace": namespace_of(csv), "name": package.name, "ownerReferences": owned_by(csv) });
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec })
    }

    /// Later than OLM would, so that what depends on the operator has to wait for its kinds.
    fn start_operator(&mut self, package: &Package) -> Result<()> {
        let kubectl = &self.kubectl;
        match package.name {
            "cloudnative-pg" if !postgres::CRD.is_installed(kubectl)? => {
                self.operators.push(postgres::start(kubectl)?)
            }
            "kubernetes-nmstate-operator" if !nmstate::INSTANCE.is_installed(kubectl)? => {
                self.operators.push(nmstate::start_operator(kubectl)?);
            }
            "argocd-operator" if !argocd::INSTANCE.is_installed(kubectl)? => {
                self.operators.extend([
                    argocd::start_operator(kubectl)?,
                    argocd::controller::start(kubectl),
                ]);
            }
            _ => {}
        }
        Ok(())
    }
}
