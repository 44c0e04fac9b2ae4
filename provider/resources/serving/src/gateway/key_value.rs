//! The ephemeral resource `harmony_llm_gateway_key`.

use super::render::{SECRET_KEY, deployment_reference};
use super::spec::key_variable;
use harmony_kubernetes::backend::{Address, Clusters};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, kinds};
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};

/// The current value of one `key` of a `harmony_llm_gateway`, without putting it in plan or state.
#[derive(Model)]
pub struct GatewayKey {
    /// The gateway's `id`. That is unknown until its keys exist, which makes the CLI wait for the apply.
    id: String,
    /// The `name` of the key.
    name: DnsLabel,
}

#[derive(Model)]
pub struct Outputs {
    /// What clients send as their bearer token.
    #[tf(sensitive)]
    api_key: String,
}

#[async_trait]
impl DataSource for GatewayKey {
    const NAME: &'static str = "harmony_llm_gateway_key";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    async fn read(cx: &Context<Clusters>, Self { id, name }: Self) -> Result<Outputs, Diagnostic> {
        let (cluster, address) = Address::parse(&id, true).map_err(|error| error.at("id"))?;
        let session = cx
            .provider
            .require(cluster.as_deref())
            .await?
            .reading(&cx.stop);
        let deployment = session
            .get(&deployment_reference(&address))
            .await?
            .unwrap_or_default();
        let container = deployment.item("/spec/template/spec/containers", "name", "haproxy");
        let secret = match container
            .item("/env", "name", &key_variable(&name))
            .text("/valueFrom/secretKeyRef/name")
        {
            "" => None,
            secret => {
                session
                    .get(&kinds::SECRET.named(&address.namespace, secret))
                    .await?
            }
        };
        let api_key = secret.and_then(|secret| secret.secret_text(SECRET_KEY));
        api_key.map(|api_key| Outputs { api_key }).ok_or_else(|| {
            let summary = format!("No key \"{name}\" at {address} on cluster {:?}", session.cluster_name());
            let detail = "`id` must be that of a harmony_llm_gateway, and `name` that of one of its `key` blocks.";
            Diagnostic::error(summary, detail).at("name")
        })
    }
}
