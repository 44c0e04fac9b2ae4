//! `harmony_manifest`: any objects, from their text.

mod export;
mod normal;
mod parse;
mod ready;

use crate::lifecycle::{
    Address, Blueprint, Desired, Error, Facts, Live, Run, Stage, Steps, imported,
};
use crate::types::DnsLabel;
use crate::workload::pod;
use harmony_kubernetes::{Object, ObjectRef, Session, kinds};
use parse::{Document, Documents};
use ready::{WaitFor, awaited_objects_exist};
use serde_json::Value as Json;
use tfplugin::{Diagnostic, Model, Parsed, async_trait};

/// Kinds that others need first, in the order of writing. All others follow in the order of the text.
const FIRST: [&str; 12] = [
    "Namespace",
    "CustomResourceDefinition",
    "PriorityClass",
    "StorageClass",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
];

/// Any Kubernetes objects, from YAML or JSON text.
///
/// It plans before their CRDs exist, waits until they are ready, and deletes those that leave the text.
#[derive(Model)]
#[tf(rule = each_once(content, namespace), rule = awaited_objects_exist(content, wait_for))]
pub struct Manifest {
    /// The objects: one document or several, or a `List`. It enters the state and the plan, Secrets included.
    content: Parsed<Documents>,
    /// The namespace of those that need one and name none. It is created if missing, and never deleted.
    #[tf(default = "default")]
    namespace: DnsLabel,
    /// Refuses to delete a Namespace, CustomResourceDefinition, PersistentVolumeClaim,
    /// PersistentVolume or CloudNativePG Cluster of the text.
    #[tf(default = true)]
    deletion_protection: bool,
    #[tf(block)]
    wait_for: Vec<WaitFor>,
}

fn each_once(content: &Parsed<Documents>, namespace: &DnsLabel) -> Result<(), Diagnostic> {
    let mut seen = std::collections::BTreeMap::new();
    content.all.iter().try_for_each(
        |Document {
             reference, line, ..
         }| {
            let within = Some(&*reference.namespace)
                .filter(|own| !own.is_empty())
                .unwrap_or(namespace);
            seen.insert(
                (reference.group(), &reference.kind, within, &reference.name),
                line,
            )
            .map_or(Ok(()), |first| {
                Diagnostic::invalid(
                    "content",
                    format!("{reference} is there twice, from line {first} and from line {line}."),
                )
            })
        },
    )
}

/// The key of the fact that says whether a kind has namespaces.
fn scope_key(reference: &ObjectRef) -> String {
    format!("namespaced:{}/{}", reference.group(), reference.kind)
}

fn is_definition(reference: &ObjectRef) -> bool {
    reference.is(kinds::NAMESPACE) || reference.is(kinds::CRD)
}

/// Kubernetes makes these in every namespace, so only the text's fields are ours.
fn is_the_namespaces(reference: &ObjectRef) -> bool {
    reference.is(kinds::SERVICE_ACCOUNT) && reference.name == "default"
        || reference.is(kinds::CONFIG_MAP) && reference.name == "kube-root-ca.crt"
}

impl Manifest {
    fn in_order(&self) -> Vec<&Document> {
        let mut all: Vec<_> = self.content.all.iter().collect();
        let rank = |reference: &ObjectRef| {
            FIRST
                .iter()
                .position(|kind| *kind == reference.kind)
                .unwrap_or(FIRST.len())
        };
        all.sort_by_key(|it| (!is_definition(&it.reference), rank(&it.reference)));
        all
    }

    /// From a CRD in the text, or else from the cluster.
    fn is_namespaced(&self, reference: &ObjectRef, facts: &Facts) -> Option<bool> {
        let defines = |crd: &&Document| {
            crd.reference.is(kinds::CRD)
                && crd.body.text("/spec/group") == reference.group()
                && crd.body.text("/spec/names/kind") == reference.kind
        };
        let own = self
            .content
            .all
            .iter()
            .find(defines)
            .map(|crd| crd.body.text("/spec/scope") != "Cluster");
        own.or_else(|| facts.get(&scope_key(reference)).map(|fact| fact == "true"))
    }

    fn place(&self, reference: &ObjectRef, facts: &Facts) -> ObjectRef {
        let namespace = match self.is_namespaced(reference, facts) {
            _ if is_definition(reference) => "",
            Some(false) => "",
            _ if reference.namespace.is_empty() => &self.namespace,
            _ => &reference.namespace,
        };
        ObjectRef {
            namespace: namespace.to_owned(),
            ..reference.clone()
        }
    }

    /// An object's key with a namespace, even if its kind has none: the address cannot wait for the facts.
    fn address_of(&self, document: &Document) -> Address {
        let mut reference = document.reference.clone();
        if reference.namespace.is_empty() && !is_definition(&reference) {
            reference.namespace = self.namespace.to_string();
        }
        Address {
            namespace: String::new(),
            name: reference.key(),
        }
    }
}

fn references(address: &Address) -> impl Iterator<Item = ObjectRef> {
    address
        .name
        .split(',')
        .filter_map(|key| key.trim().parse().ok())
}

impl Blueprint for Manifest {
    const NAME: &'static str = "harmony_manifest";
    const MANUAL: &'static str = include_str!("manifest/manual.md");
    const NEVER_TAINTED: bool = true;
    const IS_NAMED_AFTER_OBJECTS: bool = true;
    type Outputs = ();

    fn address(&self) -> Address {
        let first = self
            .in_order()
            .into_iter()
            .min_by_key(|it| is_the_namespaces(&it.reference))
            .map(|it| self.address_of(it));
        first.unwrap_or(Address {
            namespace: String::new(),
            name: String::new(),
        })
    }

    fn id(address: &Address, cluster: Option<&str>) -> String {
        cluster.map_or_else(
            || address.to_string(),
            |cluster| format!("{cluster}:{address}"),
        )
    }

    fn parse_id(id: &str) -> Result<(Option<String>, Address), Diagnostic> {
        // An object's name can have a colon too.
        let colon = id.split('/').next().and_then(|start| start.rfind(':'));
        let (cluster, keys) =
            colon.map_or((None, id), |at| (Some(id[..at].to_owned()), &id[at + 1..]));
        if keys
            .split(',')
            .any(|key| key.trim().parse::<ObjectRef>().is_err())
        {
            let detail = format!(
                "Expected [cluster:]apiVersion/Kind/[namespace/]name, or several of those with commas, not {id:?}."
            );
            return Err(Diagnostic::error("Invalid id", detail));
        }
        Ok((
            cluster,
            Address {
                namespace: String::new(),
                name: keys.to_owned(),
            },
        ))
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, facts: &Facts) -> Vec<Stage> {
        let mut stages = [Stage::default(), Stage::default()];
        for Document {
            reference, body, ..
        } in self.in_order()
        {
            let (stage, reference) = (
                &mut stages[usize::from(!is_definition(reference))],
                self.place(reference, facts),
            );
            stage
                .ready
                .extend(ready::conditions(&reference, body, &self.wait_for));
            let object = Desired::new(reference, "content", body.clone());
            stage.objects.push(if is_the_namespaces(&object.reference) {
                object.shared()
            } else {
                object
            });
        }
        stages
            .into_iter()
            .filter(|stage| !stage.objects.is_empty())
            .collect()
    }

    fn outputs(&self, _: &Live) {}

    fn lacks_facts(&self, facts: &Facts) -> bool {
        self.content.all.iter().any(|it| {
            !is_definition(&it.reference) && self.is_namespaced(&it.reference, facts).is_none()
        })
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        references(address).collect()
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let mut arguments = export::arguments(&references(address).collect::<Vec<_>>(), live)?;
        arguments["deletion_protection"] = live.is_protected(Self::holds_data).into();
        imported(&arguments)
    }

    fn learn(_: &Address, live: &Live, facts: &mut Facts) {
        facts.extend(live.0.keys().map(|reference| {
            (
                scope_key(reference),
                (!reference.namespace.is_empty()).to_string(),
            )
        }));
    }

    /// The lifecycle itself refuses what a claim cannot become.
    fn check_adoption(&self, _: &Live) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn holds_data(object: &ObjectRef) -> bool {
        is_definition(object)
            || object.is(kinds::CLAIM)
            || object.is(kinds::VOLUME)
            || (object.group(), &*object.kind) == ("postgresql.cnpg.io", "Cluster")
    }

    fn is_protected(&self) -> bool {
        self.deletion_protection
    }

    fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
        pod::mask(object, mask);
    }
}

#[async_trait]
impl Steps for Manifest {
    async fn survey(&self, session: &Session, facts: &mut Facts) -> Result<(), Error> {
        for Document { reference, .. } in &self.content.all {
            if self.is_namespaced(reference, facts).is_none() {
                session
                    .await_kind(reference)
                    .await
                    .map_err(|error| Error::Refused("content", error))?;
                facts.insert(
                    scope_key(reference),
                    session.is_namespaced(reference).await?.to_string(),
                );
            }
        }
        Ok(())
    }

    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        for Document { body, .. } in self
            .content
            .all
            .iter()
            .filter(|document| document.reference.is(kinds::SECRET))
        {
            let values = body["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(key, _)| body.secret_data(key));
            values.for_each(|value| run.session.conceal(&String::from_utf8_lossy(&value)));
        }
        Ok(())
    }
}
