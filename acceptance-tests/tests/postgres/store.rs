//! SeaweedFS as the object store, in the network outside the sites and behind a private CA, and the plugin at each site.

use std::thread;

use acceptance_tests::https::Authority;
use acceptance_tests::node::ObjectStore;
use acceptance_tests::{Workspace, quoted};
use anyhow::{Result, anyhow};
use serde_json::json;

use crate::images::{Images, PLUGIN_IMAGE};
use crate::sites::{Site, Sites};

const RESTRICTED: &str = "pod-security.kubernetes.io/enforce";

pub struct Store {
    sites: &'static Sites,
    authority: String,
    /// It has a `harmony_postgres_backup_plugin` for each site.
    pub plugins: Workspace,
    server: ObjectStore,
}

impl Store {
    /// The calling thread must be in the outside network.
    pub fn start(sites: &'static Sites) -> Result<Self> {
        let address = sites.outside.address();
        let certificates = Authority::new()?.issue(&[&address])?;
        let server = ObjectStore::start(&address, "backups", Some(&certificates))?;

        let images = Images::build_for_backups()?;
        thread::scope(|scope| {
            let west = scope.spawn(|| images.import(&sites.west.node));
            images.import(&sites.east.node)?;
            west.join()
                .map_err(|_| anyhow!("importing at west panicked"))?
        })?;
        for site in sites.both() {
            site.node.kubectl(&[
                "label",
                "namespace",
                "cnpg-system",
                &format!("{RESTRICTED}=restricted"),
            ])?;
        }
        let plugins = sites.workspace()?;
        plugins
            .write(format!(
                r#"resource "harmony_postgres_backup_plugin" "this" {{
                     for_each      = toset(["east", "west"])
                     cluster       = each.key
                     image         = "{PLUGIN_IMAGE}"
                     sidecar_image = "{PLUGIN_IMAGE}"
                   }}"#
            ))?
            .apply()?;
        Ok(Self {
            sites,
            authority: certificates.authority,
            plugins,
            server,
        })
    }

    /// Makes a namespace that admits only restricted pods, with the keys in the Secret `s3` and wrong ones in `wrong`.
    pub fn prepare(&self, site: &Site, namespace: &str) -> Result<()> {
        let secret = |name: &str, key: &str| {
            json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace},
                "stringData": {"AWS_ACCESS_KEY_ID": ObjectStore::ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": key},
            })
        };
        let metadata = json!({"name": namespace, "labels": {RESTRICTED: "restricted"}});
        let items = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
            secret("s3", ObjectStore::SECRET_KEY),
            secret("wrong", "another-key"),
        ];
        site.node
            .apply(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// The arguments of a `backup` or `restore` block that lead here, with the keys in `secret`.
    pub fn access(&self, secret: &str) -> String {
        let (url, authority) = (self.server.url(), quoted(&self.authority));
        format!("secret = \"{secret}\"\nendpoint_url = \"{url}\"\nca_certificate = {authority}")
    }

    pub fn backup_block(&self, secret: &str) -> String {
        let access = self.access(secret);
        format!(
            "backup {{\ndestination = \"s3://backups/shop\"\nretention = \"30d\"\n{access}\n}}\n"
        )
    }

    /// Runs `body` while the store is silent.
    pub fn cut<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.sites.outside.without_port(ObjectStore::PORT, body)
    }
}
