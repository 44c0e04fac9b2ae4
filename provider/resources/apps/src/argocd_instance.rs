//! `data harmony_argocd`.

use crate::argocd;
use harmony_kubernetes::backend::Clusters;
use harmony_kubernetes::types::{DnsLabel, ObjectName};
use tfplugin::{Choice, Context, DataSource, Diagnostic, Model, async_trait};

/// Whether a cluster runs Argo CD, where, and whether it would act on Applications in a namespace.
///
/// An instance is an application controller with its `argocd-cm`. CRDs that were left behind are none. Credentials that may
/// not list the whole cluster look in `namespace`, `argocd` and `openshift-gitops`, and get an error if it is in none of them.
#[derive(Model)]
pub struct Argocd {
    /// The name of one of the provider's `kubernetes` blocks.
    cluster: Option<String>,
    /// Where the Applications would be.
    namespace: DnsLabel,
    /// Their AppProject, which must allow a namespace other than the instance's.
    #[tf(default = "default")]
    project: ObjectName,
}

#[derive(Model)]
pub struct Outputs {
    /// How the cluster stands with `namespace`.
    status: Status,
    /// Whether the cluster has an instance.
    installed: bool,
    /// Whether one would act on Applications in `namespace`.
    serves_namespace: bool,
    /// For `elsewhere`: why not.
    reason: Option<String>,
    /// The namespace of the one that would, or else of the first.
    instance_namespace: Option<String>,
    /// Its version, such as `v3.5.1`. Null if its image is named by a digest alone, as the operator's is.
    version: Option<String>,
    /// Whether its application controller is ready.
    ready: bool,
    /// The namespaces of all instances, sorted.
    instance_namespaces: Vec<String>,
}

#[derive(Choice)]
enum Status {
    Absent,
    InNamespace,
    ServedFromElsewhere,
    Elsewhere,
}

#[async_trait]
impl DataSource for Argocd {
    const NAME: &'static str = "harmony_argocd";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    async fn read(
        cx: &Context<Clusters>,
        Self {
            cluster,
            namespace,
            project,
        }: Self,
    ) -> Result<Outputs, Diagnostic> {
        let session = cx
            .provider
            .require(cluster.as_deref())
            .await?
            .reading(&cx.stop);
        let mut found = argocd::find(&session, Some(&namespace)).await?;
        if found.instances.is_empty()
            && let Some(error) = found.forbidden.take()
        {
            return Err(Diagnostic::from(error).note(
                "Without that, a cluster with no Argo CD looks like one that has it elsewhere.",
            ));
        }
        let serving = found.serving(&session, &namespace, &project).await?;
        let instance = serving.as_ref().ok().copied().or(found.instances.first());
        Ok(Outputs {
            status: match (&serving, instance) {
                (Ok(instance), _) if instance.namespace == **namespace => Status::InNamespace,
                (Ok(_), _) => Status::ServedFromElsewhere,
                (Err(_), Some(_)) => Status::Elsewhere,
                (Err(_), None) => Status::Absent,
            },
            installed: instance.is_some(),
            serves_namespace: serving.is_ok(),
            reason: serving
                .err()
                .filter(|reasons| !reasons.is_empty())
                .map(|reasons| reasons.join(" ")),
            instance_namespace: instance.map(|instance| instance.namespace.clone()),
            version: instance.and_then(|instance| instance.version.clone()),
            ready: instance.is_some_and(|instance| instance.is_ready),
            instance_namespaces: found
                .instances
                .iter()
                .map(|instance| instance.namespace.clone())
                .collect(),
        })
    }
}
