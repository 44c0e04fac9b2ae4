//! Argo CD's application controller and repository server, with Redis, for the instance in `argocd`.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::{Programs, charts};
use crate::process::tools_dir;

pub fn start(programs: &mut Programs) -> Result<()> {
    programs.start_name_server()?;
    charts::serve_from_git(programs)?;
    let authority = programs.path("repositories.crt");
    fs::write(&authority, charts::serve_packaged(programs)?)?;

    programs.start(
        "redis-server",
        &["--bind", "127.0.0.1", "--save", ""],
        &[("LC_ALL", "C")],
    )?;
    programs.await_listener("127.0.0.1:6379")?;

    // The repository server runs Git and Helm.
    // It also runs this script of its image for each commit, and does nothing with the result unless a project asks for signatures.
    let verifier = programs.path("git-verify-wrapper.sh");
    fs::write(&verifier, "#!/bin/sh\n")?;
    fs::set_permissions(&verifier, Permissions::from_mode(0o755))?;
    let path = format!(
        "{}:{}:{}",
        programs.dir.display(),
        tools_dir().display(),
        env::var("PATH")?
    );
    let (scratch, socket) = (programs.path("argocd"), programs.path("askpass.sock"));
    fs::create_dir(&scratch)?;
    let variables = [
        ("PATH", &*path),
        ("TMPDIR", &scratch),
        ("SSL_CERT_FILE", &authority),
        ("ARGOCD_ASK_PASS_SOCK", &socket),
        ("ARGOCD_GPG_ENABLED", "false"),
        // Applications that deploy to Argo CD's own cluster then use the kubeconfig.
        ("ARGOCD_FAKE_IN_CLUSTER", "true"),
    ];
    let redis = "--redis=127.0.0.1:6379";
    programs.start("argocd-repo-server", &[redis], &variables)?;
    programs.await_listener("127.0.0.1:8081")?;
    let args = [redis, "--namespace=argocd", "--repo-server=127.0.0.1:8081"];
    programs.start("argocd-application-controller", &args, &variables)?;
    programs.await_listener("127.0.0.1:8082")
}
