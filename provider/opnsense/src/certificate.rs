//! The certificates in the firewall's trust store.

use crate::haproxy::{FRONTEND, HAPROXY, SERVER};
use crate::service::{MarkerPlace, PeerSync, Progress};
use crate::transaction::Failure;
use crate::{
    DesiredItem, DesiredState, ErrorKind, Fields, Item, Kind, OwnedItems, Service, ServiceInfo,
    Snapshot,
};
use async_trait::async_trait;
use harmony_transport::x509::Certificate;

/// System > Trust > Certificates.
pub const CERTIFICATES: &dyn Service = &Certificates;

#[derive(Debug)]
struct Certificates;

const INFO: ServiceInfo = ServiceInfo {
    title: "The trust store",
    kinds: &[&CERTIFICATE],
    marker: Some(MarkerPlace::Description(&Kind::marker_in_description(
        CERTIFICATES,
        "certificate_marker",
    ))),
    used_by: &[HAPROXY],
    privilege: "\"System: Certificate Manager\" (page-system-certmanager)",
    ..ServiceInfo::at(
        "trust/cert",
        PeerSync::without_daemon("certs", "Certificates"),
    )
};

/// The field with a certificate and its intermediates, in PEM.
pub const CHAIN: &str = "crt_payload";
const KEY: &str = "prv_payload";

/// A certificate with its private key.
pub const CERTIFICATE: Kind = Kind {
    name: "certificate",
    wrapper: Some("cert"),
    mark: "descr",
    identity: &["descr"],
    secret_field: Some(KEY),
    after_read: |fields| {
        fields.retain(|field, _| ["refid", "descr", CHAIN, KEY].contains(&&**field));
        if let Some(chain) = fields.get_mut(CHAIN) {
            *chain = Certificate::all_in(chain)
                .iter()
                .map(Certificate::pem)
                .collect();
        }
    },
    // Without the action, a save has the firewall issue a new certificate. 26.7 also wants a type, which it then ignores.
    before_write: |fields| {
        fields.insert("action".to_owned(), "import".to_owned());
        fields.insert("cert_type".to_owned(), "server_cert".to_owned());
    },
    ..Kind::of(CERTIFICATES)
};

/// The id by which other settings will refer to a new certificate of this name. It is known in the plan, and a
/// certificate that was deleted by hand gets it back.
pub fn refid(name: &str) -> String {
    format!(
        "{:.13}",
        crate::sha256(format!("harmony/certificate/{name}"))
    )
}

fn uses(item: &Item, certificate: &Item) -> bool {
    let fields = [
        "ssl_certificates",
        "ssl_default_certificate",
        "sslClientCertificate",
    ];
    let mut refids = fields.into_iter().flat_map(|field| item.list(field));
    refids.any(|refid| refid == certificate.get("refid"))
}

#[async_trait]
impl Service for Certificates {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    fn initial_fields(&self, _: &DesiredItem, of: &DesiredState, _: &Snapshot) -> Fields {
        Fields::from([("refid".to_owned(), refid(&of.name))])
    }

    /// HAProxy reads its certificates only at a reload.
    fn dependent(&self, items: &OwnedItems<'_>) -> Option<&'static dyn Service> {
        let certificate = items.as_desired(items.desired.items.first()?);
        let mut others = items.snapshot.items.iter();
        others
            .any(|item| uses(item, &certificate))
            .then_some(HAPROXY)
    }

    /// The firewall skips its own check for use when it gets a list.
    fn deletion_groups<'a>(&self, items: Vec<&'a Item>) -> Vec<Vec<&'a Item>> {
        items.into_iter().map(|item| vec![item]).collect()
    }

    /// The firewall itself refuses to delete a certificate in use, except where a frontend lists several.
    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        let users = progress.projected(&[&FRONTEND, &SERVER]);
        for (position, owned) in progress.owned_before.iter().enumerate() {
            if owned.all().any(|item| item.kind == &CERTIFICATE) {
                let readable = progress.before.require(HAPROXY);
                readable.map_err(|kind| Failure::of_change(position, kind))?;
            }
            let obsolete = owned.obsolete.iter().map(|keyed| keyed.item);
            for certificate in obsolete.filter(|item| item.kind == &CERTIFICATE) {
                if let Some(user) = users.iter().find(|user| uses(&user.item, certificate)) {
                    let why = format!(
                        "The certificate {:?} is in use by HAProxy's {}, so it is not deleted.\n\nTake it off that \
                         first, in an apply of its own. To replace it in one apply, set `create_before_destroy` on this \
                         resource. If you have only renamed the resource, add a `moved` block.",
                        owned.desired.name, user.item
                    );
                    return Err(Failure::of_change(position, ErrorKind::InUse(why)));
                }
            }
        }
        Ok(())
    }
}
