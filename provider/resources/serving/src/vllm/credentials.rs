//! The Hugging Face token and the API key.

use super::Vllm;
use super::render::Names;
use harmony_engine::types::Token;
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::backend::{Desired, SecretSource};
use harmony_workload::pod::{SecretKey, secret_variable};
use serde_json::Value as Json;

/// A secret that the server reads from its environment.
pub struct Credential {
    pub variable: &'static str,
    /// Its key in our own Secret.
    pub key: &'static str,
    argument: &'static str,
}

pub const HF_TOKEN: Credential = Credential {
    variable: "HF_TOKEN",
    key: "token",
    argument: "hf_token_wo",
};
pub const API_KEY: Credential = Credential {
    variable: "VLLM_API_KEY",
    key: "api-key",
    argument: "api_key_wo",
};

/// The variables with the token and the key, and the Secrets that we make for them.
#[derive(Default)]
pub struct Credentials {
    pub variables: Vec<Json>,
    pub secrets: Vec<Desired>,
}

impl Credentials {
    fn add(
        &mut self,
        credential: &Credential,
        own: ObjectRef,
        existing: &Option<SecretKey>,
        source: Option<(SecretSource, u32)>,
    ) {
        let Credential {
            variable,
            key,
            argument,
        } = *credential;
        if let Some(SecretKey { name, key }) = existing {
            self.variables.push(secret_variable(variable, name, key));
        } else if let Some((source, version)) = source {
            self.variables
                .push(secret_variable(variable, &own.name, key));
            self.secrets
                .push(Desired::secret(own, argument, key, source, version));
        }
    }
}

pub fn render(vllm: &Vllm) -> Credentials {
    let given = |value: &Option<Token>, version: Option<u32>| {
        Some((
            SecretSource::Given(value.clone().map(|token| token.0)),
            version?,
        ))
    };
    let generation = vllm.api_key_generation.unwrap_or(1);
    let generated = vllm
        .has_api_key()
        .then_some((SecretSource::Generated, generation));
    let token = given(&vllm.hf_token_wo, vllm.hf_token_wo_version);
    let key = given(&vllm.api_key_wo, vllm.api_key_wo_version).or(generated);
    let (names, mut credentials) = (Names::at(&vllm.address()), Credentials::default());
    credentials.add(&HF_TOKEN, names.hf_token, &vllm.hf_token_secret, token);
    credentials.add(&API_KEY, names.api_key, &vllm.api_key_secret, key);
    credentials
}
