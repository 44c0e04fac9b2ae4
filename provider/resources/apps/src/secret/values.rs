//! Choosing the value of each key. `prior` is `None` for a create, which may adopt a Secret.

use super::KubernetesSecret;
use super::stored::{self, GIVEN_KEYS, REVISION, Stored};
use base64::prelude::{BASE64_STANDARD, Engine};
use harmony_kubernetes::backend::stamps::random_secret;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

type Prior<'a> = Option<&'a KubernetesSecret>;

/// The value that a generated key has, unless a new generation is asked for. A retry keeps what its first attempt
/// wrote, which a peer may have copied.
fn unrotated_value<'a>(
    secret: &KubernetesSecret,
    prior: Prior<'_>,
    stored: Stored<'a>,
    key: &str,
) -> Option<&'a str> {
    // On a lost cluster an update only stores its arguments, so `prior` may have the new generation already.
    let (written, wanted) = (stored.generation(), u64::from(secret.generation));
    let is_rotated = written != wanted
        && prior.is_some_and(|prior| prior.generation != secret.generation || written < wanted)
        && stored.generated_keys().iter().any(|it| it == key);
    stored.value(key).filter(|_| !is_rotated)
}

/// The same, unless someone has changed it by hand.
fn unedited_value<'a>(
    secret: &KubernetesSecret,
    prior: Prior<'_>,
    stored: Stored<'a>,
    key: &str,
) -> Option<&'a str> {
    let (_, changed) = stored.damaged_generated_keys();
    unrotated_value(secret, prior, stored, key).filter(|_| changed.iter().all(|it| it != key))
}

pub fn needs_peers(secret: &KubernetesSecret, prior: Prior<'_>, stored: Stored<'_>) -> bool {
    let mut keys = secret.generate.iter();
    !secret.peer_clusters.is_empty()
        && keys.any(|key| unedited_value(secret, prior, stored, key).is_none())
}

/// The first that exists of: our own value, one that harmony has written at a peer, one that was set here by hand and may
/// be a restored one, one that was set so at a peer, and a new one.
fn generated(
    secret: &KubernetesSecret,
    prior: Prior<'_>,
    stored: Stored<'_>,
    peers: &[Json],
    key: &str,
) -> String {
    let peers = peers.iter().map(Stored);
    let mut peers = peers.filter(|peer| peer.generation() == u64::from(secret.generation));
    let mut intact = peers.clone().filter(|peer| peer.is_intact(key));
    unedited_value(secret, prior, stored, key)
        .or_else(|| intact.find_map(|peer| peer.value(key)))
        .or_else(|| unrotated_value(secret, prior, stored, key))
        .or_else(|| peers.find_map(|peer| peer.value(key)))
        .map_or_else(|| BASE64_STANDARD.encode(random_secret()), Into::into)
}

/// The write-only values if they are to be written, and otherwise those that the Secret has.
fn given(
    secret: &KubernetesSecret,
    prior: Prior<'_>,
    stored: Stored<'_>,
) -> Result<BTreeMap<String, String>, Diagnostic> {
    let is_kept = |prior: &&KubernetesSecret| {
        !secret.has_new_values(prior)
            && stored.has_version_of(secret)
            && stored.damaged_given_keys().is_empty()
    };
    let Some(prior) = prior.filter(is_kept).filter(|_| !stored.0.is_null()) else {
        return secret.given_values();
    };
    let mut generated = stored.generated_keys();
    let named = prior.generate.iter().chain(&secret.generate);
    generated.extend(named.map(ToString::to_string));
    let keys = stored.intact_keys();
    Ok(keys
        .filter(|key| generated.iter().all(|it| it != key))
        .filter_map(|key| Some((key.to_owned(), stored.value(key)?.to_owned())))
        .collect())
}

/// The Secret with its data and its revision. `peers` are the Secrets of the same name on other clusters.
pub fn complete_body(
    secret: &KubernetesSecret,
    prior: Prior<'_>,
    stored: Stored<'_>,
    peers: &[Json],
) -> Result<Json, Diagnostic> {
    let mut data = given(secret, prior, stored)?;
    let given_keys = Vec::from_iter(data.keys().cloned()).join(" ");
    for key in &secret.generate {
        let value = generated(secret, prior, stored, peers, key);
        data.insert(key.to_string(), value);
    }
    // Pods may have read a value that was set by hand, also if it is now put back or kept.
    let is_unchanged = !stored.0.is_null()
        && stored.damaged_generated_keys().1.is_empty()
        && stored.intact_keys().all(|key| data.contains_key(key))
        && (data.iter()).all(|(key, value)| stored.value(key) == Some(value));
    let revision = match is_unchanged {
        true => stored.revision().to_owned(),
        false => hex::encode(harmony_engine::random_bytes()),
    };
    let mut body = stored::body(secret);
    body["metadata"]["annotations"][GIVEN_KEYS] = given_keys.into();
    body["metadata"]["annotations"][REVISION] = revision.into();
    harmony_workload::put(&mut body, "data", data);
    Ok(body)
}
