//! The arguments.

use base64::prelude::{BASE64_STANDARD, Engine};
use harmony_engine::types::{Secret, Word};
use harmony_kubernetes::types::{DataKey, DnsLabel, ObjectName};
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::{Diagnostic, Model, Path, UNKNOWN_SECRET};

const OPAQUE: &str = "Opaque";
const LOGINS_TYPE: &str = "kubernetes.io/dockerconfigjson";
const LOGINS_KEY: &str = ".dockerconfigjson";

type Given = Option<BTreeMap<DataKey, Secret>>;

/// A Kubernetes Secret whose values are write-only or generated, and so enter no state, plan or log.
#[derive(Model)]
#[tf(rule = has_version(data_wo, data_base64_wo, registry, data_wo_version), rule = is_base64(data_base64_wo))]
#[tf(rule = each_key_once(data_wo, data_base64_wo, registry, generate), rule = shares_something(generate, peer_clusters))]
#[tf(rule = each_host_once(registry), rule = fits_its_type(r#type, data_wo, data_base64_wo, registry, generate))]
pub struct KubernetesSecret {
    /// The Secret's name.
    #[tf(replace)]
    pub name: ObjectName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// Such as `kubernetes.io/tls`. Default: `kubernetes.io/dockerconfigjson` with a `registry` block, and otherwise
    /// `Opaque`.
    #[tf(replace)]
    pub r#type: Option<Word>,
    /// Values, as text by key. They are needed on create and when `data_wo_version` changes.
    #[tf(write_only)]
    pub data_wo: Option<BTreeMap<DataKey, Secret>>,
    /// The same for values that are not text, in base64, as from `filebase64()`.
    #[tf(write_only)]
    pub data_base64_wo: Option<BTreeMap<DataKey, Secret>>,
    /// Goes with all the write-only arguments. Changing it writes them, and removes the keys that they no longer have.
    pub data_wo_version: Option<u32>,
    /// Keys that get a random value of 256 bits, as 64 hexadecimal digits. A key that has a value keeps it.
    pub generate: Vec<DataKey>,
    /// Changing it generates new values.
    #[tf(default = 1)]
    pub generation: u32,
    /// The names of the clusters that [share the generated values](#one-value-on-several-clusters). Each needs a
    /// `harmony_secret` of its own, with the same name and namespace.
    pub peer_clusters: Vec<String>,
    #[tf(block)]
    pub(super) registry: Vec<Login>,
}

/// A login to an image registry, for `image_pull_secrets`. All of them together are the key `.dockerconfigjson`.
#[derive(Model)]
#[tf(rule = usable_username(username))]
pub struct Login {
    /// The registry, such as `registry.example.com:5000`.
    host: Word,
    /// The user's name.
    username: Word,
    /// The password or token. It is needed on create, and when `data_wo_version` or a `registry` block changes.
    #[tf(write_only)]
    password_wo: Option<Secret>,
}

fn usable_username(username: &Word) -> Result<(), Diagnostic> {
    match username.to_string().contains(':') {
        true => Diagnostic::invalid(
            "username",
            "It cannot have a ':', which ends it in a login.",
        ),
        false => Ok(()),
    }
}

fn has_version(
    text: &Given,
    binary: &Given,
    logins: &[Login],
    version: &Option<u32>,
) -> Result<(), Diagnostic> {
    if version.is_none() && (text.is_some() || binary.is_some() || !logins.is_empty()) {
        let detail = "A write-only value is not stored, so a change to it cannot be seen. Add `data_wo_version = 1`, \
                      and raise that whenever a value changes.";
        return Err(Diagnostic::error("Missing data_wo_version", detail).at("data_wo_version"));
    }
    Ok(())
}

/// `None` if it is not base64. Programs wrap that in lines.
fn decoded(value: &Secret) -> Option<Vec<u8>> {
    let digits: String = value.expose().split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(digits).ok()
}

fn is_base64(binary: &Given) -> Result<(), Diagnostic> {
    let mut known = binary
        .iter()
        .flatten()
        .filter(|(_, value)| value.expose() != UNKNOWN_SECRET);
    match known.find(|(_, value)| decoded(value).is_none()) {
        Some((key, _)) => Diagnostic::invalid(
            Path::from("data_base64_wo").key(key),
            "It is not base64. Text belongs in `data_wo`.",
        ),
        None => Ok(()),
    }
}

fn each_key_once(
    text: &Given,
    binary: &Given,
    logins: &[Login],
    generate: &[DataKey],
) -> Result<(), Diagnostic> {
    let mut keys = BTreeSet::from_iter(logins.first().map(|_| LOGINS_KEY));
    let given = [("data_wo", text), ("data_base64_wo", binary)].into_iter();
    let given =
        given.flat_map(|(argument, map)| map.iter().flatten().map(move |it| (argument, it.0)));
    let mut all = given.chain(generate.iter().map(|key| ("generate", key)));
    match all.find(|(_, key)| ****key != *UNKNOWN_SECRET && !keys.insert(key)) {
        Some((argument, key)) => {
            Diagnostic::invalid(argument, format!("The key {key} is set twice."))
        }
        None => Ok(()),
    }
}

/// Refuses what the API server would. That would be too late for a replacement, which has deleted the old Secret by then.
fn fits_its_type(
    kind: &Option<Word>,
    text: &Given,
    binary: &Given,
    logins: &[Login],
    generate: &[DataKey],
) -> Result<(), Diagnostic> {
    let given = [text, binary].into_iter().flatten().flatten();
    let keys = given.map(|(key, _)| key).chain(generate).map(|key| &***key);
    let keys: Vec<_> = keys.chain(logins.first().map(|_| LOGINS_KEY)).collect();
    let kind = kind.as_ref().map(Word::to_string).unwrap_or_default();
    let needed: &[&[&str]] = match &*kind {
        // A configuration without values, as after an import, writes none.
        _ if keys.is_empty() || keys.contains(&UNKNOWN_SECRET) => &[],
        "kubernetes.io/tls" => &[&["tls.crt"], &["tls.key"]],
        "kubernetes.io/basic-auth" => &[&["username", "password"]],
        "kubernetes.io/ssh-auth" => &[&["ssh-privatekey"]],
        "kubernetes.io/dockercfg" => &[&[".dockercfg"]],
        LOGINS_TYPE => &[&[LOGINS_KEY]],
        _ => &[],
    };
    match needed
        .iter()
        .find(|any| !any.iter().any(|key| keys.contains(key)))
    {
        Some(any) => Diagnostic::invalid(
            "type",
            format!("A Secret of this type needs the key {}.", any.join(" or ")),
        ),
        None => Ok(()),
    }
}

fn each_host_once(logins: &[Login]) -> Result<(), Diagnostic> {
    let mut hosts = BTreeSet::new();
    match logins
        .iter()
        .position(|it| !hosts.insert(it.host.to_string()))
    {
        Some(index) => Diagnostic::invalid(
            Path::from("registry").index(index).attribute("host"),
            "Another block has that host. A Secret holds one login for each.",
        ),
        None => Ok(()),
    }
}

fn shares_something(generate: &[DataKey], peers: &[String]) -> Result<(), Diagnostic> {
    if generate.is_empty() && !peers.is_empty() {
        let detail = "It shares the values of `generate`, which is empty. For given values, give each cluster's \
                      `harmony_secret` the same `data_wo`.";
        return Diagnostic::invalid("peer_clusters", detail);
    }
    Ok(())
}

pub fn default_type(has_logins: bool) -> &'static str {
    if has_logins { LOGINS_TYPE } else { OPAQUE }
}

impl KubernetesSecret {
    pub(super) fn effective_type(&self) -> String {
        let default = || default_type(!self.registry.is_empty()).to_owned();
        self.r#type.as_ref().map_or_else(default, Word::to_string)
    }

    /// The `registry` blocks without their passwords.
    pub(super) fn logins(&self) -> Json {
        let public = |it: &Login| json!({"host": it.host, "username": it.username});
        self.registry.iter().map(public).collect()
    }

    /// Whether the arguments say that the write-only values are other than those of `prior`.
    pub(super) fn has_new_values(&self, prior: &Self) -> bool {
        self.data_wo_version != prior.data_wo_version || self.logins() != prior.logins()
    }

    fn value_needed(&self, argument: Path, name: &str) -> Diagnostic {
        let detail = format!(
            "{} has to be written: it is new, `data_wo_version` or a `registry` block changed, or it was changed by \
             hand. Set `{name}`. A destroy plans the configuration first, so it needs the same.",
            self.reference()
        );
        Diagnostic::error(format!("Missing {name}"), detail).at(argument)
    }

    fn docker_config(&self) -> Result<Option<String>, Diagnostic> {
        let entry = |(index, login): (usize, &Login)| {
            let argument = Path::from("registry").index(index).attribute("password_wo");
            let missing = || self.value_needed(argument, "password_wo");
            let password = login.password_wo.as_ref().ok_or_else(missing)?.expose();
            let auth = BASE64_STANDARD.encode(format!("{}:{password}", login.username));
            let entry = json!({"username": login.username, "password": password, "auth": auth});
            Ok((login.host.to_string(), entry))
        };
        let auths: Result<Json, Diagnostic> = self.registry.iter().enumerate().map(entry).collect();
        let config = json!({"auths": auths?}).to_string();
        Ok((!self.registry.is_empty()).then_some(config))
    }

    /// The write-only values, in base64. Fails if the configuration lacks them.
    pub(super) fn given_values(&self) -> Result<BTreeMap<String, String>, Diagnostic> {
        let has_none =
            self.data_wo.is_none() && self.data_base64_wo.is_none() && self.registry.is_empty();
        if has_none && self.data_wo_version.is_some() {
            return Err(self.value_needed("data_wo".into(), "data_wo"));
        }
        let text = self.data_wo.iter().flatten();
        let text = text.map(|(key, value)| (key.to_string(), value.expose().into()));
        let binary = self.data_base64_wo.iter().flatten();
        let binary = binary.map(|(key, it)| (key.to_string(), decoded(it).unwrap_or_default()));
        let logins = self.docker_config()?;
        let logins = logins.map(|config| (LOGINS_KEY.to_owned(), config.into_bytes()));
        let all = text.chain(binary).chain(logins);
        Ok(all
            .map(|(key, bytes)| (key, BASE64_STANDARD.encode(bytes)))
            .collect())
    }
}
