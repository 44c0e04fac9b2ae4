//! The objects that both resources make.

use super::database::Database;
use super::{Facts, Names, PORT};
use harmony_engine::types::Network;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::{allow_list, put};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Parsed};

/// The port on which the router is reached from outside, which no object has a field for.
pub const PUBLIC_PORT: &str = "harmony/port";

/// The given host, or else one under the cluster's `public_domain`.
pub fn host(given: &Option<Host>, address: &Address, facts: &Facts) -> Result<String, Diagnostic> {
    let derived = || {
        facts
            .public_domain
            .as_ref()
            .map(|domain| format!("{}.{}.{domain}", address.name, address.namespace))
    };
    given.as_ref().map(ToString::to_string).or_else(derived).ok_or_else(|| {
        let detail = "The host goes into the server's certificate, so the router cannot pick it. Set `host`, or \
                      `public_domain` in the provider's `kubernetes` block (HARMONY_PUBLIC_DOMAIN).";
        Diagnostic::error(format!("No host for {address}"), detail)
    })
}

/// For import: a host that `public_domain` gives anyway needs no argument.
pub fn drop_default_host(given: &mut Option<Host>, address: &Address, facts: &Facts) {
    given.take_if(|given| {
        host(&None, address, facts).is_ok_and(|derived| derived == given.to_string())
    });
}

/// The Cluster, reachable from outside at `public` if that is given.
pub fn cluster(database: &Database, public: Option<(&str, u16)>) -> Desired {
    let mut storage = json!({"size": database.storage_size});
    put(&mut storage, "storageClass", &database.storage_class);
    let mut spec = json!({
        "instances": database.instances,
        "imageName": database.image,
        "storage": storage,
        "enableSuperuserAccess": false,
        "bootstrap": {"initdb": {"database": database.database, "owner": database.owner}},
    });
    put(&mut spec, "resources", database.resources.render("", 0));
    put(
        &mut spec,
        "postgresql",
        (!database.parameters.is_empty()).then(|| json!({"parameters": database.parameters})),
    );
    let mut body = json!({"spec": spec});
    if let Some((host, port)) = public {
        body["spec"]["certificates"]["serverAltDNSNames"] = json!([host]);
        body["metadata"]["annotations"][PUBLIC_PORT] = port.to_string().into();
    }
    Desired::new(Names::at(&database.address()).cluster, "name", body).holding_data()
}

/// The host and port that [`cluster`] was given.
pub fn public_address(cluster: &Json) -> Option<(&str, u16)> {
    Some((
        cluster
            .at("/spec/certificates/serverAltDNSNames/0")
            .as_str()?,
        cluster.annotation(PUBLIC_PORT).parse().ok()?,
    ))
}

pub fn route_of(address: &Address) -> ObjectRef {
    kinds::ROUTE.named(&address.namespace, &address.name)
}

/// A passthrough Route to the primary. PostgreSQL sees only the router's address, so it is the router that filters.
pub fn route(address: &Address, host: &str, allow: &[Parsed<Network>]) -> Desired {
    let to = json!({"kind": "Service", "name": format!("{}-rw", address.name)});
    let spec = json!({"host": host, "path": null, "to": to, "port": {"targetPort": PORT}, "tls": {"termination": "passthrough"}});
    let mut metadata = json!({});
    put(&mut metadata, "annotations", allow_list::annotations(allow));
    Desired::new(
        route_of(address),
        "name",
        json!({"metadata": metadata, "spec": spec}),
    )
}
