//! What the shared scenario sees of, and does to, the place where a resource lives.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use crate::eventually;
use crate::firewall::Target;
use crate::kubectl::{Kubectl, uid_of};
use crate::ordeal::Plot;
use crate::proxy::Proxy;

/// What the steps ask of a cluster or a firewall. `stored` is the resource's state.
pub trait Witness {
    /// The provider's writes since the last call; none where they cannot be seen.
    fn take_writes(&self) -> Vec<String>;
    /// What a write by the provider would change. Fails if the resource is not there.
    fn marks(&self, stored: &Value) -> Result<Value>;
    /// Fails if anything of the resource stays.
    fn expect_gone(&self, stored: &Value) -> Result<()>;
    /// Lets a plot judge the provider's requests, or stops that. False for the user's own cluster or firewall.
    fn arm(&self, plot: Option<Plot>) -> bool;
}

pub struct OnCluster<'a> {
    pub kubectl: &'a Kubectl,
    pub proxy: Option<&'a Proxy>,
}

impl Witness for OnCluster<'_> {
    fn arm(&self, plot: Option<Plot>) -> bool {
        let Some(proxy) = self.proxy else { return false };
        let server = proxy.access.server.clone();
        proxy.inject(move |seen| {
            let request = format!("{} {server}{} {}", seen.method, seen.path, seen.is_watch());
            plot.as_ref()?.judge(request, seen.is_write()).map(Into::into)
        });
        true
    }

    fn take_writes(&self) -> Vec<String> {
        self.proxy
            .map(Proxy::take_writes)
            .unwrap_or_default()
            .iter()
            .map(|write| format!("{} {}", write.method, write.path))
            .collect()
    }

    /// Leaves out what a controller's status update would change.
    fn marks(&self, stored: &Value) -> Result<Value> {
        let objects = live_objects(self.kubectl, stored)?;
        ensure!(
            !objects.is_empty() && objects.iter().all(Option::is_some),
            "`objects` lists what is not there: {stored}"
        );
        let mark = |o: &Value| json!([uid_of(o), o["metadata"]["generation"], o["metadata"]["labels"]]);
        Ok(objects.iter().flatten().map(mark).collect())
    }

    fn expect_gone(&self, stored: &Value) -> Result<()> {
        let left = || live_objects(self.kubectl, stored).map(|all| all.into_iter().flatten().collect::<Vec<_>>());
        let kept: Vec<_> = left()?.into_iter().filter(|o| o["metadata"]["deletionTimestamp"].is_null()).collect();
        ensure!(kept.is_empty(), "destroy left {kept:?}");
        eventually("the objects to go", || Ok(left()?.is_empty().then_some(())))
    }
}

/// Clusters by the name of their site, which starts each key of `objects`.
pub struct OnSites<'a>(pub Vec<(&'static str, OnCluster<'a>)>);

impl OnSites<'_> {
    fn share(site: &str, stored: &Value) -> Value {
        let objects = stored["objects"].as_object().into_iter().flatten();
        let own = objects.filter_map(|(key, object)| Some((key.strip_prefix(site)?.strip_prefix(": ")?, object)));
        json!({ "objects": own.collect::<BTreeMap<_, _>>() })
    }
}

impl Witness for OnSites<'_> {
    fn arm(&self, plot: Option<Plot>) -> bool {
        self.0.iter().all(|(_, cluster)| cluster.arm(plot.clone()))
    }

    fn take_writes(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, cluster)| cluster.take_writes()).collect()
    }

    fn marks(&self, stored: &Value) -> Result<Value> {
        self.0.iter().map(|(site, cluster)| cluster.marks(&Self::share(site, stored))).collect()
    }

    fn expect_gone(&self, stored: &Value) -> Result<()> {
        self.0.iter().try_for_each(|(site, cluster)| cluster.expect_gone(&Self::share(site, stored)))
    }
}

pub struct OnFirewall<'a> {
    pub target: &'a Target,
    pub before: BTreeMap<String, Value>,
}

impl Witness for OnFirewall<'_> {
    fn arm(&self, plot: Option<Plot>) -> bool {
        self.target.stand_in().map(|firewall| firewall.follow(plot)).is_some()
    }

    fn take_writes(&self) -> Vec<String> {
        let Some(firewall) = self.target.stand_in() else { return Vec::new() };
        let writes = firewall.calls().into_iter().filter(|call| call.saved || call.path.ends_with("reconfigure"));
        firewall.reset_counts();
        writes.map(|call| call.path).collect()
    }

    fn marks(&self, _: &Value) -> Result<Value> {
        let items = firewall_items(self.target)?;
        ensure!(items.len() > self.before.len(), "the firewall has no new item");
        Ok(json!(items))
    }

    fn expect_gone(&self, _: &Value) -> Result<()> {
        let items = firewall_items(self.target)?;
        ensure!(items == self.before, "destroy left {items:?} in place of {:?}", self.before);
        Ok(())
    }
}

/// Every HAProxy and dnsmasq item as `settings/get` shows it, by uuid.
pub fn firewall_items(target: &Target) -> Result<BTreeMap<String, Value>> {
    let mut open = vec![target.get("haproxy/settings/get")?, target.get("dnsmasq/settings/get")?];
    let mut items = BTreeMap::new();
    while let Some(value) = open.pop() {
        let Value::Object(fields) = value else { continue };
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
    let keys = attributes["objects"].as_object().context("the resource has no `objects`")?.keys();
    keys.filter(|key| !key.starts_with("v1/Namespace/"))
        .map(|key| {
            let parts: Vec<_> = key.split('/').collect();
            let kind =
                parts.iter().position(|part| part.starts_with(char::is_uppercase)).context("a key has no kind")?;
            match parts[kind + 1..] {
                [namespace, name] => kubectl.find(&parts[..=kind].join("/"), namespace, name),
                [name] => kubectl.find(&parts[..=kind].join("/"), "", name),
                _ => anyhow::bail!("{key} does not name an object"),
            }
        })
        .collect()
}
