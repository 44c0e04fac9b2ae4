//! `harmony_manifest`: any objects, from their text.

mod export;
mod normal;
mod parse;
mod ready;

use harmony_engine::{
    Args, Definition, Goal, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_kubernetes::backend::{Desired, Error, Kubernetes, Live, Objects, OnCluster, Stage};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::pod;
use parse::{Document, Documents};
use ready::{WaitFor, awaited_objects_exist};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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
    let mut seen = BTreeMap::new();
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

/// Whether each kind has namespaces, as `true` or `false` under the key `namespaced:<group>/<kind>`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scopes(BTreeMap<String, String>);

impl Scopes {
    fn key(reference: &ObjectRef) -> String {
        format!("namespaced:{}/{}", reference.group(), reference.kind)
    }

    fn is_namespaced(&self, reference: &ObjectRef) -> Option<bool> {
        self.0.get(&Self::key(reference)).map(|fact| fact == "true")
    }
}

fn holds_data(object: &ObjectRef) -> bool {
    is_definition(object)
        || object.is(kinds::CLAIM)
        || object.is(kinds::VOLUME)
        || (object.group(), &*object.kind) == ("postgresql.cnpg.io", "Cluster")
}

fn is_definition(reference: &ObjectRef) -> bool {
    reference.is(kinds::NAMESPACE) || reference.is(kinds::CRD)
}

/// Kubernetes makes these in every namespace, so only the text's fields are ours.
fn is_made_by_kubernetes(reference: &ObjectRef) -> bool {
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
    fn is_namespaced(&self, reference: &ObjectRef, facts: &Scopes) -> Option<bool> {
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
        own.or_else(|| facts.is_namespaced(reference))
    }

    fn place(&self, reference: &ObjectRef, facts: &Scopes) -> ObjectRef {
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

    /// The key of its first object. That has a namespace even if its kind has none, since the name must not depend on the facts.
    fn name(&self) -> String {
        let first = self
            .in_order()
            .into_iter()
            .min_by_key(|it| is_made_by_kubernetes(&it.reference));
        let Some(mut reference) = first.map(|first| first.reference.clone()) else {
            return String::new();
        };
        if reference.namespace.is_empty() && !is_definition(&reference) {
            reference.namespace = self.namespace.to_string();
        }
        reference.key()
    }
}

#[async_trait]
impl Definition for Manifest {
    const TYPE: ResourceType = ResourceType {
        is_named_after_objects: true,
        ..ResourceType::new("harmony_manifest", include_str!("manifest/manual.md")).never_tainted()
    };
    type Placement = OnCluster;
    type Facts = Scopes;
    type Status = ();
    type Outputs = ();

    fn identity(&self, _: &Scopes) -> Identity {
        Identity::new(self.name())
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Scopes,
        _: Goal,
    ) -> Result<(), Diagnostic> {
        for Document { reference, .. } in &self.content.all {
            if self.is_namespaced(reference, facts).is_none() {
                cluster
                    .session
                    .await_kind(reference)
                    .await
                    .map_err(|error| Error::Refused("content", error))?;
                let is_namespaced = cluster.session.is_namespaced(reference).await?;
                facts
                    .0
                    .insert(Scopes::key(reference), is_namespaced.to_string());
            }
        }
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let (mut stages, mut lacks_facts) = ([Stage::default(), Stage::default()], false);
        for Document {
            reference, body, ..
        } in self.in_order()
        {
            lacks_facts |=
                !is_definition(reference) && self.is_namespaced(reference, inputs.facts).is_none();
            let stage = &mut stages[usize::from(!is_definition(reference))];
            let reference = self.place(reference, inputs.facts);
            stage
                .ready
                .extend(ready::conditions(&reference, body, &self.wait_for));
            stage
                .objects
                .push(match Desired::new(reference, "content", body.clone()) {
                    object if is_made_by_kubernetes(&object.reference) => object.shared(),
                    object if holds_data(&object.reference) => object.holding_data(),
                    object => object,
                });
        }
        let stages = stages
            .into_iter()
            .filter(|stage| !stage.objects.is_empty())
            .collect();
        let objects = Objects {
            mask: pod::mask,
            has_any_kinds: true,
            ..Objects::new(stages)
        };
        Rendered {
            is_protected: self.deletion_protection,
            lacks_facts,
            ..objects.into()
        }
    }

    fn outputs(&self, _: &Run<'_, Self>) -> Report<()> {
        ().into()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let named: Vec<ObjectRef> = import
            .name
            .split(',')
            .filter_map(|key| key.trim().parse().ok())
            .collect();
        let arguments = |live: &Live| {
            let mut arguments = export::arguments(&named, live)?;
            arguments["deletion_protection"] = live.is_protected(holds_data).into();
            imported(&arguments)
        };
        harmony_kubernetes::backend::import::read(import, named.clone(), arguments).await
    }
}
