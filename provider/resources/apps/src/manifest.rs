//! `harmony_manifest`: any objects, from their text.

mod export;
mod files;
mod mistakes;
mod moved;
mod normal;
mod order;
mod parse;
mod ready;
mod saved_plan;
mod scopes;
mod syntax;

use files::Files;
use futures::future::try_join_all;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
    Tracking, imported,
};
use harmony_kubernetes::backend::{Desired, Error, Kubernetes, Live, Objects, OnCluster, Stage};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::pod;
use order::is_definition;
use parse::{Document, Documents};
use ready::{WaitFor, awaited_objects_exist};
use scopes::Scopes;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Parsed, async_trait};

/// The CLI's diff of `content` takes time and memory by the square of its lines: 200 MB at this many.
const LONG_CONTENT_LINES: usize = 5000;

/// Any Kubernetes objects, from YAML or JSON text.
///
/// It plans before their CRDs exist, waits until they are ready, and deletes those that leave the text.
#[derive(Model)]
#[tf(rule = one_source(content, path), rule = each_once(content, path, namespace))]
#[tf(rule = waits_have_objects(content, path, wait_for), rule = short(content))]
pub struct Manifest {
    /// The objects: one document or several, or a `List`. It enters the state and the plan, Secrets included.
    content: Option<Parsed<Documents>>,
    /// Instead of `content`: a file, or a folder whose `.yaml`, `.yml` and `.json` files are read in the order of
    /// their names. The text and the data of its Secrets stay out of the state and the plan.
    path: Option<Files>,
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

#[derive(Model)]
pub struct Outputs {
    /// With `path`: the SHA-256 of its objects as they were applied, without the values of Secrets.
    #[tf(follows(path))]
    checksum: Option<String>,
}

type Content = Option<Parsed<Documents>>;

fn documents<'a>(content: &'a Content, path: &'a Option<Files>) -> &'a [Document] {
    match (content, path) {
        (Some(content), _) => &content.all,
        (None, Some(files)) => files.documents(),
        (None, None) => &[],
    }
}

/// The argument that gives the objects.
fn source(path: &Option<Files>) -> &'static str {
    if path.is_some() { "path" } else { "content" }
}

fn one_source(content: &Content, path: &Option<Files>) -> Result<(), Diagnostic> {
    match content.is_some() == path.is_some() {
        true => Diagnostic::invalid(source(path), "Set either `content` or `path`."),
        false => Ok(()),
    }
}

fn each_once(
    content: &Content,
    path: &Option<Files>,
    namespace: &DnsLabel,
) -> Result<(), Diagnostic> {
    let mut seen = BTreeMap::new();
    for Document {
        reference, origin, ..
    } in documents(content, path)
    {
        let within = Some(&*reference.namespace)
            .filter(|own| !own.is_empty())
            .unwrap_or(namespace);
        let identity = (reference.group(), &reference.kind, within, &reference.name);
        if let Some(first) = seen.insert(identity, origin) {
            let detail = format!("{reference} is there twice, from {first} and from {origin}.");
            return Diagnostic::invalid(source(path), detail);
        }
    }
    Ok(())
}

fn waits_have_objects(
    content: &Content,
    path: &Option<Files>,
    waits: &[WaitFor],
) -> Result<(), Diagnostic> {
    awaited_objects_exist(documents(content, path), waits)
}

fn short(content: &Content) -> Result<(), Diagnostic> {
    let lines = content.as_ref().map_or(0, |it| it.text.lines().count());
    if lines < LONG_CONTENT_LINES {
        return Ok(());
    }
    let detail = format!(
        "It has {lines} lines, and to show a change the CLI compares each with every other, which can take \
         gigabytes.\n\nPut the text in a file and name that in `path`. No object changes by that."
    );
    Err(Diagnostic::warning("A long `content` makes plans slow", detail).at("content"))
}

fn holds_data(object: &ObjectRef) -> bool {
    is_definition(object)
        || object.is(kinds::CLAIM)
        || object.is(kinds::VOLUME)
        || (object.group(), &*object.kind) == ("postgresql.cnpg.io", "Cluster")
}

/// Kubernetes makes these in every namespace, so only the text's fields are ours.
fn is_made_by_kubernetes(reference: &ObjectRef) -> bool {
    reference.is(kinds::SERVICE_ACCOUNT) && reference.name == "default"
        || reference.is(kinds::CONFIG_MAP) && reference.name == "kube-root-ca.crt"
}

impl Manifest {
    fn documents(&self) -> &[Document] {
        documents(&self.content, &self.path)
    }

    fn in_order(&self) -> Vec<&Document> {
        let mut all: Vec<_> = self.documents().iter().collect();
        all.sort_by_key(|it| order::rank(&it.reference));
        all
    }

    fn restored(&self) -> Option<&files::Restored> {
        self.path.as_ref()?.restored()
    }

    /// From a CRD in the text, or else from the cluster.
    fn is_namespaced(&self, reference: &ObjectRef, facts: &Scopes) -> Option<bool> {
        if self.restored().is_some() {
            return Some(!reference.namespace.is_empty());
        }
        let defines = |crd: &&Document| {
            crd.reference.is(kinds::CRD)
                && crd.body.text("/spec/group") == reference.group()
                && crd.body.text("/spec/names/kind") == reference.kind
        };
        let own = self
            .documents()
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
        if let Some(restored) = self.restored() {
            return restored.name.clone();
        }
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
    type Outputs = Outputs;

    fn identity(&self, _: &Scopes) -> Identity {
        Identity::new(self.name())
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Scopes,
        _: Goal,
    ) -> Result<(), Diagnostic> {
        let references = self.documents().iter().map(|it| &it.reference);
        let unknown = references.filter(|it| self.is_namespaced(it, facts).is_none());
        let kinds: BTreeMap<_, _> = unknown.map(|it| (Scopes::key(it), it)).collect();
        let mut questions = Vec::new();
        for (key, reference) in kinds {
            questions.push(async move {
                let served = cluster.session.await_kind(reference).await;
                served.map_err(|error| Error::Refused(source(&self.path), error))?;
                let is_namespaced = cluster.session.is_namespaced(reference).await?;
                Ok::<_, Diagnostic>((key, is_namespaced.to_string()))
            });
        }
        facts.0.extend(try_join_all(questions).await?);
        Ok(())
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        self.follow_files(run)
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        self.plan_checksum(change)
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
            let body = &moved::with_old_spelling(&reference, body, &inputs.facts.0);
            stage
                .ready
                .extend(ready::conditions(&reference, body, &self.wait_for));
            let batch = order::batch(&reference);
            let object = Desired::new(reference, source(&self.path), body.clone()).in_batch(batch);
            stage.objects.push(match &object.reference {
                it if is_made_by_kubernetes(it) => object.shared(),
                it if holds_data(it) => object.holding_data(),
                it if it.is(kinds::SECRET) && self.path.is_some() => object.withholding_data(),
                _ => object,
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

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let checksum = match run.prior.filter(|_| self.restored().is_some()) {
            Some(prior) => prior.outputs.checksum.clone(),
            None => self.checksum(),
        };
        Outputs { checksum }.into()
    }

    fn restore(&self, tracking: &Tracking) {
        if let Some(files) = &self.path {
            files.restore(tracking, &self.namespace);
        }
    }

    fn mover() -> Option<&'static dyn harmony_engine::Mover<Self>> {
        Some(&moved::FromKubernetesProvider)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let named = harmony_kubernetes::backend::split_keys(&import.name).unwrap_or_default();
        let arguments = |live: &Live| {
            let mut arguments = export::arguments(&named, live)?;
            arguments["deletion_protection"] = live.is_protected(holds_data).into();
            imported(&arguments)
        };
        harmony_kubernetes::backend::import::read(import, named.clone(), arguments).await
    }
}
