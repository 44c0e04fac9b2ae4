//! cert-manager's controllers, without its webhook.

use anyhow::Result;

use super::Programs;
use crate::sandbox::crds::{self, Crd};

pub fn start(programs: &mut Programs) -> Result<()> {
    let requests = Crd::namespaced(
        "cert-manager.io",
        "CertificateRequest",
        "certificaterequests",
    );
    crds::install(&programs.kubectl, &[requests])?;
    programs.start("cert-manager", &[], &[])
}
