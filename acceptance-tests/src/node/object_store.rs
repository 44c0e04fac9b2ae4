//! SeaweedFS as an S3 server, in the network of the thread that starts it.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::run;
use crate::https::Certificates;
use crate::process::{Daemon, Scratch, tool};
use crate::retry;

/// Serves until dropped.
pub struct ObjectStore {
    url: String,
    _server: Daemon,
    _data: Scratch,
}

impl ObjectStore {
    /// The port of the S3 API.
    pub const PORT: u16 = 8333;
    /// The one user, who may do anything.
    pub const ACCESS_KEY: &str = "tests";
    /// That user's secret key.
    pub const SECRET_KEY: &str = "a-secret-key-for-the-tests";

    /// Starts it at `address`, with room for `bucket`. With `certificates` it speaks HTTPS.
    pub fn start(address: &str, bucket: &str, certificates: Option<&Certificates>) -> Result<Self> {
        let data = Scratch::new()?;
        let credentials = json!([{"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY}]);
        let identity = json!({"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(
            data.path().join("s3.json"),
            json!({"identities": [identity]}).to_string(),
        )?;
        let (scheme, tls) = match certificates {
            Some(certificates) => {
                fs::write(data.path().join("tls.crt"), &certificates.certificate)?;
                fs::write(data.path().join("tls.key"), &certificates.key)?;
                ("https", "-s3.cert.file=tls.crt -s3.key.file=tls.key")
            }
            None => ("http", ""),
        };
        // Its parts talk through sockets with fixed names in /tmp, which a second server would take over. So its folder
        // becomes its /tmp. The program is opened first, because the checkout may be in the /tmp that this hides.
        let port = Self::PORT;
        let script = format!(
            r#"exec 3<"$0" && mount --bind . /tmp && cd /tmp &&
               exec /proc/self/fd/3 server -dir=. -ip={address} -volume.max=64 -master.volumeSizeLimitMB=1024 \
                 -s3 -s3.port={port} -s3.config=s3.json {tls}"#
        );
        let weed = tool("weed")?.display().to_string();
        let arguments = ["--mount", "sh", "-c", &script, &weed];
        let server = Daemon::start("unshare", data.path(), &arguments)?;

        // Making the volumes in advance waits until the server can store a file.
        let log = || fs::read_to_string(data.path().join("unshare.log")).unwrap_or_default();
        for collection in ["", bucket] {
            let grow = format!("http://{address}:9333/vol/grow?count=4&collection={collection}");
            retry(|| run(Command::new("busybox").args(["wget", "-qO-", &grow]), ""))
                .with_context(log)?;
        }
        retry(|| Ok(TcpStream::connect((address, port))?)).with_context(log)?;
        Ok(Self {
            url: format!("{scheme}://{address}:{port}"),
            _server: server,
            _data: data,
        })
    }

    /// Its endpoint.
    pub fn url(&self) -> &str {
        &self.url
    }
}
