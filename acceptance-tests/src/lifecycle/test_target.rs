//! What the shared scenario sees of, and does to, the cluster or firewall where a resource lives.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::proxied_cluster::{ProxiedCluster, TOKEN_MARKER};
use crate::faults::{FaultInjector, FaultMode};
use crate::firewall::{Client, Key, Privilege, Target};
use crate::kubectl::{Kubectl, kind, uid_of};
use crate::stamps::{UNFINISHED, owner_of};
use crate::{Workspace, eventually, text};

/// What the steps ask of a cluster or a firewall. `stored` is the resource's state.
pub trait TestTarget {
    /// The provider's writes since the last call; none where they cannot be seen.
    fn take_writes(&self) -> Vec<String>;
    /// What a write by the provider would change. Fails if the resource is not there.
    fn fingerprint(&self, stored: &Value) -> Result<Value>;
    /// Fails if anything of the resource stays.
    fn expect_gone(&self, stored: &Value) -> Result<()>;
    /// The provider's credentials, and the keys and passwords that the target holds for the resource.
    fn secrets(&self, stored: &Value) -> Result<Vec<String>>;
    /// Fails unless a plan with credentials that cannot write is empty. Only for a sandbox.
    fn expect_readable(&self, workspace: &Workspace) -> Result<()>;
    /// The fault modes that only this kind of target supports. `None` for the user's own cluster or firewall, which get none at all.
    fn extra_fault_modes(&self) -> Option<&'static [FaultMode]>;
    /// Has an injector decide which of the provider's requests fail. `None` ends the injection.
    fn inject(&self, injector: Option<FaultInjector>) -> Result<()>;
    /// Whether a create that was killed had finished: it has made something, and nothing is marked as unfinished.
    /// `stored` is the state that an earlier create of the same configuration gave.
    fn create_has_finished(&self, stored: &Value) -> Result<bool>;
}

pub struct OnCluster<'a> {
    pub kubectl: &'a Kubectl,
    /// The scenario's own.
    pub namespace: &'a str,
    /// Nothing on the user's own cluster.
    pub proxied: Option<&'a ProxiedCluster<'a>>,
}

impl OnCluster<'_> {
    /// The objects that exist and have an owner id, once the writes of a killed run have taken effect.
    fn owned_objects(&self, stored: &Value) -> Result<Vec<Value>> {
        if let Some(proxied) = self.proxied {
            proxied.proxy.settle()?;
        }
        let live = live_objects(self.kubectl, stored)?.into_iter().flatten();
        Ok(live.filter(|object| !owner_of(object).is_empty()).collect())
    }
}

fn are_finished(objects: &[Value]) -> bool {
    let is_finished = |object: &Value| object["metadata"]["annotations"][UNFINISHED].is_null();
    !objects.is_empty() && objects.iter().all(is_finished)
}

/// Runs a plan while the provider has only a reader's rights on each of these.
fn expect_readable(clusters: &[&OnCluster<'_>], workspace: &Workspace) -> Result<()> {
    let proxied_clusters = || {
        clusters
            .iter()
            .filter_map(|on| Some((on.proxied?, on.namespace)))
    };
    proxied_clusters().try_for_each(|(proxied, namespace)| {
        proxied.sign_in(&proxied.cluster.reader(namespace)?)
    })?;
    workspace.expect_no_changes()?;
    proxied_clusters().try_for_each(|(proxied, _)| proxied.sign_in(&proxied.cluster.admin))
}

impl TestTarget for OnCluster<'_> {
    fn create_has_finished(&self, stored: &Value) -> Result<bool> {
        Ok(are_finished(&self.owned_objects(stored)?))
    }

    fn extra_fault_modes(&self) -> Option<&'static [FaultMode]> {
        self.proxied.map(|_| &FaultMode::CLUSTER_ONLY[..])
    }

    fn inject(&self, injector: Option<FaultInjector>) -> Result<()> {
        self.proxied
            .map_or(Ok(()), |proxied| proxied.inject(injector))
    }

    fn expect_readable(&self, workspace: &Workspace) -> Result<()> {
        expect_readable(&[self], workspace)
    }

    fn secrets(&self, stored: &Value) -> Result<Vec<String>> {
        let own = live_objects(self.kubectl, stored)?
            .into_iter()
            .flatten()
            .filter(|object| object["kind"] == "Secret");
        let mut secrets = vec![TOKEN_MARKER.to_owned()];
        for secret in own.chain(self.kubectl.list(kind::SECRET, self.namespace)?) {
            let is_private = |key: &str| {
                ["key", "password", "token"]
                    .iter()
                    .any(|ending| key.ends_with(ending))
            };
            for (_, value) in secret["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| is_private(key))
            {
                let plain = String::from_utf8(BASE64_STANDARD.decode(text(value))?)?;
                // However its line breaks are escaped. The first line of a key's body is mostly its algorithm.
                let telling = plain
                    .lines()
                    .nth(if plain.starts_with("-----") { 2 } else { 0 });
                secrets.extend(telling.map(str::to_owned));
                secrets.push(text(value).to_owned());
            }
        }
        Ok(secrets)
    }

    fn take_writes(&self) -> Vec<String> {
        let writes = self
            .proxied
            .into_iter()
            .flat_map(|proxied| proxied.proxy.take_writes());
        writes
            .map(|write| format!("{} {}", write.method, write.path))
            .collect()
    }

    /// Leaves out what a controller's status update would change.
    fn fingerprint(&self, stored: &Value) -> Result<Value> {
        let objects = live_objects(self.kubectl, stored)?;
        ensure!(
            !objects.is_empty() && objects.iter().all(Option::is_some),
            "`objects` lists what is not there: {stored}"
        );
        let mark = |o: &Value| {
            json!([
                uid_of(o),
                o["metadata"]["generation"],
                o["metadata"]["labels"]
            ])
        };
        Ok(objects.iter().flatten().map(mark).collect())
    }

    fn expect_gone(&self, stored: &Value) -> Result<()> {
        let left = || {
            live_objects(self.kubectl, stored)
                .map(|all| all.into_iter().flatten().collect::<Vec<_>>())
        };
        let kept: Vec<_> = left()?
            .into_iter()
            .filter(|o| o["metadata"]["deletionTimestamp"].is_null())
            .collect();
        ensure!(kept.is_empty(), "destroy left {kept:?}");
        eventually("the objects to go", || Ok(left()?.is_empty().then_some(())))
    }
}

/// Clusters by the name of their site, which starts each key of `objects`.
pub struct OnSites<'a>(pub Vec<(&'static str, OnCluster<'a>)>);

impl OnSites<'_> {
    fn share(site: &str, stored: &Value) -> Value {
        let objects = stored["objects"].as_object().into_iter().flatten();
        let own = objects.filter_map(|(key, object)| {
            Some((key.strip_prefix(site)?.strip_prefix(": ")?, object))
        });
        json!({ "objects": own.collect::<BTreeMap<_, _>>() })
    }
}

impl TestTarget for OnSites<'_> {
    fn create_has_finished(&self, stored: &Value) -> Result<bool> {
        let mut objects = Vec::new();
        for (site, cluster) in &self.0 {
            objects.extend(cluster.owned_objects(&Self::share(site, stored))?);
        }
        Ok(are_finished(&objects))
    }

    fn extra_fault_modes(&self) -> Option<&'static [FaultMode]> {
        Some(&FaultMode::CLUSTER_ONLY)
    }

    fn inject(&self, injector: Option<FaultInjector>) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|(_, cluster)| cluster.inject(injector.clone()))
    }

    fn expect_readable(&self, workspace: &Workspace) -> Result<()> {
        expect_readable(
            &Vec::from_iter(self.0.iter().map(|(_, cluster)| cluster)),
            workspace,
        )
    }

    fn secrets(&self, stored: &Value) -> Result<Vec<String>> {
        let each = self
            .0
            .iter()
            .map(|(site, cluster)| cluster.secrets(&Self::share(site, stored)));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn take_writes(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|(_, cluster)| cluster.take_writes())
            .collect()
    }

    fn fingerprint(&self, stored: &Value) -> Result<Value> {
        self.0
            .iter()
            .map(|(site, cluster)| cluster.fingerprint(&Self::share(site, stored)))
            .collect()
    }

    fn expect_gone(&self, stored: &Value) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|(site, cluster)| cluster.expect_gone(&Self::share(site, stored)))
    }
}

pub struct OnFirewall<'a> {
    pub target: &'a Target,
    pub before: BTreeMap<String, Value>,
}

impl TestTarget for OnFirewall<'_> {
    fn create_has_finished(&self, _: &Value) -> Result<bool> {
        if let Some(firewall) = self.target.stand_in() {
            firewall.settle()?;
        }
        let mut made = firewall_items(self.target)?;
        made.retain(|uuid, _| !self.before.contains_key(uuid));
        let is_marker = |item: &Value| item.to_string().contains("unfinished");
        Ok(!made.is_empty() && !made.values().any(is_marker))
    }

    fn extra_fault_modes(&self) -> Option<&'static [FaultMode]> {
        self.target.stand_in().map(|_| &[][..])
    }

    fn inject(&self, injector: Option<FaultInjector>) -> Result<()> {
        self.target
            .stand_in()
            .map(|firewall| firewall.inject(injector))
            .context("only a stand-in can fail")
    }

    fn expect_readable(&self, workspace: &Workspace) -> Result<()> {
        let firewall = self
            .target
            .stand_in()
            .context("only a stand-in gives out keys")?;
        // No resource may need these, which also allow reverts and upgrades.
        let mut privileges = Vec::from(Privilege::GRANTS);
        privileges
            .retain(|privilege| ![Privilege::Backup, Privilege::Firmware].contains(privilege));
        privileges.push(Privilege::ReadOnlyGroup);
        let reader = firewall.key(&privileges)?;
        workspace.sign_in(&Client {
            key: Some(reader),
            ..firewall.client()
        });
        workspace.expect_no_changes()?;
        workspace.sign_in(&self.target.client);
        Ok(())
    }

    fn secrets(&self, _: &Value) -> Result<Vec<String>> {
        let Key { key, secret } = self
            .target
            .client
            .key
            .clone()
            .context("the firewall has no key")?;
        Ok(vec![
            BASE64_STANDARD.encode(format!("{key}:{secret}")),
            secret,
        ])
    }

    fn take_writes(&self) -> Vec<String> {
        let Some(firewall) = self.target.stand_in() else {
            return Vec::new();
        };
        let writes = firewall.calls().into_iter().filter(|call| {
            call.saved || call.reloads() || call.path.contains("hasync_status/restart")
        });
        firewall.reset_counts();
        writes.map(|call| call.path).collect()
    }

    fn fingerprint(&self, _: &Value) -> Result<Value> {
        let items = firewall_items(self.target)?;
        ensure!(
            items.len() > self.before.len(),
            "the firewall has no new item"
        );
        Ok(json!(items))
    }

    fn expect_gone(&self, _: &Value) -> Result<()> {
        let items = firewall_items(self.target)?;
        ensure!(
            items == self.before,
            "destroy left {items:?} in place of {:?}",
            self.before
        );
        Ok(())
    }
}

/// Every item as its model's `get` shows it, by uuid, and every certificate by refid, without its key.
///
/// An API that the firewall lacks, or that the key may not read, has no items.
pub fn firewall_items(target: &Target) -> Result<BTreeMap<String, Value>> {
    let read = |path: &str| {
        let reply = target.client.send("GET", &format!("/api/{path}"), None)?;
        match reply.status {
            200 => Ok(serde_json::from_str(&reply.body)?),
            403 | 404 => Ok(Value::Null),
            status => anyhow::bail!("{path} answers {status}: {}", reply.body),
        }
    };
    let models = [
        "haproxy/settings/get",
        "dnsmasq/settings/get",
        "unbound/settings/get",
        "firewall/filter/get",
        "firewall/alias/get",
        "firewall/d_nat/get",
        "interfaces/vip_settings/get",
    ];
    let mut open = models
        .into_iter()
        .map(read)
        .collect::<Result<Vec<Value>>>()?;
    let mut items = BTreeMap::new();
    // The uuid of the GUI's certificate changes with each request until the store is first saved.
    for row in crate::items(&read("trust/cert/search")?["rows"]) {
        let certificate = json!({ "descr": row["descr"], "crt": row["crt"] });
        items.insert(text(&row["refid"]).to_owned(), certificate);
    }
    while let Some(value) = open.pop() {
        let Value::Object(fields) = value else {
            continue;
        };
        for (key, value) in fields {
            // A link's choices have uuids as keys too.
            if key.len() == 36 && key.matches('-').count() == 4 && value.get("selected").is_none() {
                items.insert(key, value);
            } else {
                open.push(value);
            }
        }
    }
    Ok(items)
}

/// What the keys of a resource's `objects` name, except namespaces, which are never deleted.
pub fn live_objects(kubectl: &Kubectl, attributes: &Value) -> Result<Vec<Option<Value>>> {
    let keys = attributes["objects"]
        .as_object()
        .context("the resource has no `objects`")?
        .keys();
    keys.filter(|key| !key.starts_with("v1/Namespace/"))
        .map(|key| {
            let parts: Vec<_> = key.split('/').collect();
            let kind = parts
                .iter()
                .position(|part| part.starts_with(char::is_uppercase))
                .context("a key has no kind")?;
            match parts[kind + 1..] {
                [namespace, name] => kubectl.find(&parts[..=kind].join("/"), namespace, name),
                [name] => kubectl.find(&parts[..=kind].join("/"), "", name),
                _ => anyhow::bail!("{key} does not name an object"),
            }
        })
        .collect()
}
