//! SeaweedFS as the object store, in the network outside the sites and behind a private CA, and the plugin at each site.

use std::net::TcpStream;
use std::process::Command;
use std::{fs, thread};

use acceptance_tests::https::{Authority, Certificates};
use acceptance_tests::node::run;
use acceptance_tests::process::{Daemon, Scratch, tool};
use acceptance_tests::{Workspace, quoted, retry};
use anyhow::{Context, Result, anyhow};
use serde_json::json;

use crate::images::{Images, PLUGIN_IMAGE};
use crate::sites::{Site, Sites};

const PORT: u16 = 8333;
const ACCESS_KEY: &str = "backups";
pub const SECRET_KEY: &str = "a-secret-key-for-the-tests";
const RESTRICTED: &str = "pod-security.kubernetes.io/enforce";

pub struct Store {
    sites: &'static Sites,
    authority: String,
    /// It has a `harmony_postgres_backup_plugin` for each site.
    pub plugins: Workspace,
    _server: Daemon,
    _data: Scratch,
}

fn start_server(address: &str, certificates: &Certificates) -> Result<(Daemon, Scratch)> {
    let data = Scratch::new()?;
    let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
    let identity = json!({"name": "backups", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(
        data.path().join("s3.json"),
        json!({"identities": [identity]}).to_string(),
    )?;
    fs::write(data.path().join("tls.crt"), &certificates.certificate)?;
    fs::write(data.path().join("tls.key"), &certificates.key)?;
    // Its parts talk through sockets with fixed names in /tmp, which a second server would take over. So its folder
    // becomes its /tmp. The program is opened first, because the checkout may be in the /tmp that this hides.
    let script = format!(
        r#"exec 3<"$0" && mount --bind . /tmp && cd /tmp &&
           exec /proc/self/fd/3 server -dir=. -ip={address} -volume.max=64 -master.volumeSizeLimitMB=1024 \
             -s3 -s3.port={PORT} -s3.config=s3.json -s3.cert.file=tls.crt -s3.key.file=tls.key"#
    );
    let weed = tool("weed")?.display().to_string();
    let arguments = ["--mount", "sh", "-c", &script, &weed];
    let server = Daemon::start("unshare", data.path(), &arguments)?;

    // Making the volumes in advance waits until the server can store a file.
    for collection in ["", "backups"] {
        let grow = format!("http://{address}:9333/vol/grow?count=4&collection={collection}");
        let log = || fs::read_to_string(data.path().join("unshare.log")).unwrap_or_default();
        retry(|| run(Command::new("busybox").args(["wget", "-qO-", &grow]), ""))
            .with_context(log)?;
    }

    Ok((server, data))
}

impl Store {
    /// The calling thread must be in the outside network.
    pub fn start(sites: &'static Sites) -> Result<Self> {
        let address = sites.outside.address();
        let certificates = Authority::new()?.issue(&[&address])?;
        let (server, data) = start_server(&address, &certificates)?;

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
        retry(|| Ok(TcpStream::connect((&*address, PORT))?))?;
        Ok(Self {
            sites,
            authority: certificates.authority,
            plugins,
            _server: server,
            _data: data,
        })
    }

    /// Makes a namespace that admits only restricted pods, with the keys in the Secret `s3` and wrong ones in `wrong`.
    pub fn prepare(&self, site: &Site, namespace: &str) -> Result<()> {
        let secret = |name: &str, key: &str| {
            json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace},
                "stringData": {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": key},
            })
        };
        let metadata = json!({"name": namespace, "labels": {RESTRICTED: "restricted"}});
        let items = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
            secret("s3", SECRET_KEY),
            secret("wrong", "another-key"),
        ];
        site.node
            .apply(json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// The arguments of a `backup` or `restore` block that lead here, with the keys in `secret`.
    pub fn access(&self, secret: &str) -> String {
        let (address, authority) = (self.sites.outside.address(), quoted(&self.authority));
        format!(
            "secret = \"{secret}\"\nendpoint_url = \"https://{address}:{PORT}\"\nca_certificate = {authority}"
        )
    }

    pub fn backup_block(&self, secret: &str) -> String {
        let access = self.access(secret);
        format!(
            "backup {{\ndestination = \"s3://backups/shop\"\nretention = \"30d\"\n{access}\n}}\n"
        )
    }

    /// Runs `body` while the store is silent.
    pub fn cut<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.sites.outside.without_port(PORT, body)
    }
}
