//! The ephemeral resource `harmony_vllm_api_key`.

use super::credentials::API_KEY;
use super::import::{LiveWorkload, server};
use super::render::Names;
use harmony_kubernetes::backend::{Address, Clusters};
use harmony_kubernetes::{Object, kinds};
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};

/// The API key of a `harmony_vllm_deployment`, whether generated or given, without putting it in plan or state.
#[derive(Model)]
pub struct VllmApiKey {
    /// The deployment's `id`. That is unknown until the key exists, which makes the CLI wait for the apply.
    id: String,
}

#[derive(Model)]
pub struct Outputs {
    /// What clients send as their bearer token.
    #[tf(sensitive)]
    api_key: String,
}

#[async_trait]
impl DataSource for VllmApiKey {
    const NAME: &'static str = "harmony_vllm_api_key";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    async fn read(cx: &Context<Clusters>, Self { id }: Self) -> Result<Outputs, Diagnostic> {
        let (name, address) = Address::parse(&id, true).map_err(|error| error.at("id"))?;
        let clusters = &cx.provider;
        let session = clusters.require(name.as_deref()).await?.reading(&cx.stop);
        let missing = |detail: String| {
            Diagnostic::error(
                format!(
                    "No API key for {address} on cluster {:?}",
                    session.cluster_name()
                ),
                detail,
            )
            .at("id")
        };
        let names = Names::at(&address);
        // A plan that is about to make a deleted Deployment again still finds the key that it will have.
        let (secret, key) = match LiveWorkload::read(&session, &address).await? {
            None => (names.api_key, API_KEY.key.to_owned()),
            Some(LiveWorkload { deployment, .. }) => {
                let reference = server(&deployment)
                    .item("/env", "name", API_KEY.variable)
                    .at("/valueFrom/secretKeyRef");
                if reference.is_null() {
                    return Err(missing(
                        "It runs without one. Expose it, or set `require_api_key = true`."
                            .to_owned(),
                    ));
                }
                (
                    kinds::SECRET.named(&address.namespace, reference.text("/name")),
                    reference.text("/key").to_owned(),
                )
            }
        };
        let api_key = session
            .get(&secret)
            .await?
            .and_then(|secret| secret.secret_text(&key));
        api_key
            .map(|api_key| Outputs { api_key })
            .ok_or_else(|| missing(format!("There is no {secret} with text under {key:?}.")))
    }
}
