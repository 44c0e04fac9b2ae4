//! Six resources on two clusters and a firewall, created by the released provider.

use std::collections::BTreeMap;
use std::env;

use acceptance_tests::firewall::Firewall;
use acceptance_tests::kubectl::{Kubectl, kind, name_of, uid_of};
use acceptance_tests::process::{Scratch, repository};
use acceptance_tests::providers::Providers;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::{Context, Workspace, block, quoted};
use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

/// The resources that hold protected data.
pub const DATA: [&str; 3] = [
    "harmony_manifest.store",
    "harmony_postgres_cluster.single",
    "harmony_postgres_failover.orders",
];

const STORE: &str = "
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: stock}, spec: {instances: 1, storage: {size: 1Gi}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: store}, spec: {selector: {matchLabels: {app: store}},
 template: {metadata: {labels: {app: store}}, spec: {containers: [{name: store, image: example.test/store:1}],
 volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}}
";

struct Site {
    kubectl: Kubectl,
    proxy: Proxy,
}

pub struct Production {
    /// The workspace that owns the resources. It now runs the present provider.
    pub ws: Workspace,
    namespace: String,
    sites: [Site; 2],
    firewall: Firewall,
}

/// Installs the released provider into `mirror`.
pub fn released_provider(mirror: &Scratch) -> Result<Providers> {
    let binary = env::var_os("HARMONY_RELEASED_PROVIDER")
        .context("HARMONY_RELEASED_PROVIDER is not set: run `make test-upgrade`")?;
    Providers::install_binary(mirror.path(), repository().join(binary))
}

impl Production {
    pub fn released(cx: &Context) -> Result<Self> {
        let mirror = Scratch::new()?;
        let released = released_provider(&mirror)?;
        let [east, west] = [cx.east()?, cx.second_site()?].map(|cluster| {
            Proxy::start(&cluster.admin).map(|proxy| Site {
                kubectl: cluster.kubectl.clone(),
                proxy,
            })
        });
        let production = Self {
            ws: cx.workspace()?,
            namespace: cx.namespace.clone(),
            sites: [east?, west?],
            firewall: Firewall::start()?,
        };
        let ws = &production.ws;
        production.connect(ws)?;
        ws.use_providers(&released)?;
        ws.write(production.config())?
            .apply()
            .context("the released provider's create")?;
        ws.use_providers(Providers::shared()?)?;
        for site in &production.sites {
            site.proxy.take();
        }
        production.firewall.reset_counts();
        Ok(production)
    }

    /// Another workspace that reaches the same clusters and firewall.
    pub fn workspace(&self, cx: &Context) -> Result<Workspace> {
        let ws = cx.workspace()?;
        self.connect(&ws)?;
        Ok(ws)
    }

    fn connect(&self, ws: &Workspace) -> Result<()> {
        ws.sign_in(&self.firewall.client());
        ws.connect(&self.sites.each_ref().map(|site| &site.proxy.access))
    }

    /// All six resources.
    pub fn config(&self) -> String {
        self.with_data("") + &self.without_data("", "")
    }

    /// All six, each with a change that no pod needs to know of.
    pub fn updated(&self) -> String {
        let note = r#"annotations = { "example.test/contact" = "ops" }"#;
        self.with_data(note) + &self.without_data(note, r#"idle_timeout = "8h""#)
    }

    /// Only [`DATA`]. Their protection is the variable `protect`.
    pub fn data(&self) -> String {
        self.with_data("")
    }

    fn with_data(&self, more: &str) -> String {
        let common = format!(
            r#"namespace = "{}";deletion_protection = var.protect;{more}"#,
            self.namespace
        );
        let bodies = [
            format!(r#"cluster = "east";content = {}"#, quoted(STORE)),
            r#"cluster = "east";name = "single";storage_size = "1Gi""#.to_owned(),
            r#"name = "orders";storage_size = "1Gi";primary = "east";site { name = "east" };site { name = "west" }"#.to_owned(),
        ];
        let mut config = "variable \"protect\" { default = true }\n".to_owned();
        for (address, body) in DATA.iter().zip(bodies) {
            config += &block(address, &format!("{common};{body}"));
        }
        config
    }

    fn without_data(&self, more: &str, more_for_balancer: &str) -> String {
        let common = format!(
            r#"cluster = "east";namespace = "{}";{more}"#,
            self.namespace
        );
        let model = format!(r#"{common};name = "chat";model = "example/chat";expose {{}}"#);
        let app = format!(r#"{common};name = "shop";image = "example.test/shop:1""#);
        let (address, node) = (self.firewall.address(1), self.firewall.address(21));
        let balancer = format!(
            r#"name = "prod";private_address = "{address}";control_plane = {{ cp0 = "{node}" }};{more_for_balancer}"#
        );
        block("harmony_vllm_deployment.chat", &model)
            + &block("harmony_webapp.shop", &app)
            + &block("harmony_okd_loadbalancer.prod", &balancer)
    }

    /// What a restart or a replacement would change, by site, kind and name.
    pub fn workloads(&self) -> Result<BTreeMap<String, Value>> {
        let mut found = BTreeMap::new();
        for site in &self.sites {
            for kind in [kind::POD, kind::CLAIM, kind::DEPLOYMENT, kind::POSTGRES] {
                for object in site.kubectl.list(kind, &self.namespace)? {
                    // A Deployment's generation also rises with its annotations, so its template is compared.
                    // Whether a Cluster has a disruption budget is nothing that its pods see.
                    let mut spec = object["spec"].clone();
                    spec.as_object_mut()
                        .map(|fields| fields.remove("enablePDB"));
                    let revision = match kind {
                        kind::DEPLOYMENT => &object["spec"]["template"],
                        kind::POSTGRES => &spec,
                        _ => &object["metadata"]["deletionTimestamp"],
                    };
                    let key = format!("{} {kind} {}", site.proxy.access.name, name_of(&object));
                    found.insert(key, json!([uid_of(&object), revision]));
                }
            }
        }
        Ok(found)
    }

    /// Fails if the present provider has written anything since the last call.
    pub fn expect_no_writes(&self) -> Result<()> {
        for site in &self.sites {
            site.proxy.expect_no_writes()?;
        }
        let counts = self.firewall.counts();
        self.firewall.reset_counts();
        ensure!(
            (counts.saves, counts.reloads) == (0, 0),
            "the firewall was written: {counts:?}"
        );
        Ok(())
    }

    /// Fails unless the destroy of each of [`DATA`] is refused.
    pub fn expect_data_protected(&self) -> Result<()> {
        for address in DATA {
            self.ws
                .fails(&["destroy", "-target", address])?
                .complains(&["protected from deletion"])?;
        }
        Ok(())
    }
}
