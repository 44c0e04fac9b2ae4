//! The objects that both resources make at a site.

use crate::backup::folder::{self, Folder};
use crate::backup::restore;
use crate::connection::Endpoints;
use crate::database::Database;
use crate::password::{Login, Passwords};
use crate::pooler::Pooler;
use crate::roles::{self, RolesApplied};
use crate::{CLUSTER, Facts, PORT, databases, destroy, storage, synchronous};
use harmony_engine::types::Network;
use harmony_kubernetes::backend::{Address, Desired, Live, Objects, Stage};
use harmony_kubernetes::fields::STAMP_PREFIX;
use harmony_kubernetes::types::Host;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::{allow_list, pod, put};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Parsed};

/// What a site's objects hold beyond what follows from the arguments. Only a run knows it, from the live objects or by
/// drawing it at random. None of it shows in `objects`.
#[derive(Clone, Default, PartialEq)]
pub struct Values {
    pub passwords: Passwords,
    pub ca_certificate: String,
    /// Where the site archives.
    pub folder: Option<Folder>,
    /// Whether the Cluster is still to get its data from `restore`.
    pub is_restoring: bool,
    /// The Cluster's note of what it was restored from.
    pub origin: Option<String>,
}

impl Values {
    /// For a plan.
    pub fn unknown(facts: &Facts) -> Self {
        Self {
            is_restoring: facts.restoring.is_some(),
            ..Self::default()
        }
    }

    pub fn password(&self, login: &Login<'_>) -> &str {
        self.passwords.get(login.user).map_or("", String::as_str)
    }
}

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

/// The Cluster, reachable from outside at `public` if that is given. Its `bootstrap` makes an empty database.
pub fn cluster(database: &Database, public: Option<(&str, u16)>, values: &Values) -> Desired {
    let mut spec = json!({
        "instances": database.instances,
        "imageName": database.image,
        "enableSuperuserAccess": false,
        "bootstrap": {"initdb": {"database": database.database, "owner": database.owner}},
    });
    storage::put_on(database, &mut spec);
    put(&mut spec, "resources", database.resources.render("", 0));
    put(&mut spec, "affinity", database.scheduling.affinity());
    put(
        &mut spec,
        "imagePullSecrets",
        pod::pull_secrets(&database.image_pull_secrets),
    );
    // The primary's disruption budget allows no eviction, and without a standby that blocks its node's drain for ever.
    put(
        &mut spec,
        "enablePDB",
        (database.instances == 1).then_some(false),
    );
    let mut settings = json!({});
    put(&mut settings, "parameters", &database.parameters);
    put(
        &mut settings,
        "shared_preload_libraries",
        &database.shared_preload_libraries,
    );
    put(&mut spec, "postgresql", settings);
    if !database.role.is_empty() {
        spec["managed"]["roles"] = roles::managed(database).into();
    }
    if database.pooler.is_some() {
        // The pooler never closes its sessions, so each restart would refuse clients for the operator's three minutes.
        spec["smartShutdownTimeout"] = 0.into();
    }
    let pooler_hosts = database.pooler.iter().flat_map(|_| Pooler::hosts(database));
    let hosts: Vec<_> = public
        .iter()
        .map(|(host, _)| (*host).to_owned())
        .chain(pooler_hosts)
        .collect();
    if !hosts.is_empty() {
        spec["certificates"]["serverAltDNSNames"] = hosts.into();
    }

    let mut body = json!({"spec": spec});
    if let Some((_, port)) = public {
        body["metadata"]["annotations"][PUBLIC_PORT] = port.to_string().into();
    }
    body["metadata"]["annotations"][restore::ORIGIN] = values.origin.as_deref().into();
    database.password.put_on(&mut body);
    synchronous::put_on(database, &mut body);
    if let Some(backup) = &database.backup {
        backup.note_sidecar_settings(&mut body);
        folder::put_on(&database.names(), values.folder.as_ref(), &mut body);
    }
    Desired::new(database.names().cluster, "name", body).holding_data()
}

/// The objects that the Cluster refers to.
pub fn prerequisites(database: &Database, endpoints: &Endpoints, values: &Values) -> Vec<Desired> {
    let mut objects = Vec::new();
    objects.extend(
        database
            .backup
            .iter()
            .flat_map(|backup| backup.store_objects(database)),
    );
    if values.is_restoring {
        objects.extend(restore::store_objects(database));
    }
    for (role, login) in database.role.iter().zip(roles::logins(database)) {
        let mut secret = endpoints.secret(login.secret.clone(), database, &login, values);
        put(
            &mut secret.body["metadata"]["annotations"],
            roles::DATABASE,
            &role.database,
        );
        objects.push(secret);
    }
    objects
}

/// What comes once the Cluster is healthy. A database needs its owner, so the roles are waited for first.
pub fn later_stages(database: &Database, wait: bool) -> [Stage; 2] {
    let (mut roles, mut rest) = (Stage::default(), Stage::default());
    if !database.role.is_empty() {
        roles
            .ready
            .push(Box::new(RolesApplied(database.names().cluster)));
    }
    databases::render(database, &mut rest);
    database
        .pooler
        .iter()
        .for_each(|pooler| pooler.render(database, &mut rest));
    rest.objects.extend(
        database
            .backup
            .iter()
            .map(|backup| backup.scheduled(database, wait)),
    );
    rest.objects.extend(
        database
            .pod_monitor
            .iter()
            .flat_map(|monitor| monitor.render(database)),
    );
    [roles, rest]
}

/// Keeps out of `objects` the fields that come from [`Values`], and our own notes.
pub fn hide_values(object: &mut Json) {
    folder::hide(object);
    let Some(metadata) = object.get_mut("metadata").and_then(Json::as_object_mut) else {
        return;
    };
    if let Some(annotations) = metadata
        .get_mut("annotations")
        .and_then(Json::as_object_mut)
    {
        annotations.retain(|key, _| !key.starts_with(STAMP_PREFIX));
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
}

/// How the `live` objects differ from these in what `objects` cannot show, a sentence for each difference.
pub fn hidden_drift(database: &Database, objects: &Objects, live: &Live) -> Vec<String> {
    let (names, mut drift) = (database.names(), Vec::new());
    for desired in objects.stages.iter().flat_map(|stage| &stage.objects) {
        let (reference, found) = (&desired.reference, live.get(&desired.reference));
        if desired.has_other_data(found) {
            drift.push(format!("{reference} does not have the values in force."));
        }
        if *reference != names.cluster || found.is_null() {
            continue;
        }
        if folder::archives(&desired.body) && Folder::of(&desired.body) != Folder::of(found) {
            drift.push(folder::NEW_FOLDER.to_owned());
        }
        if restore::is_source_of(found) && !restore::is_source_of(&desired.body) {
            drift.push(format!(
                "{reference} still refers to the source of its restore."
            ));
        }
    }
    if destroy::was_interrupted(&names, live) {
        drift.push("A destroy was interrupted. An apply undoes what it has begun.".to_owned());
    }
    drift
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

/// The `ownerReferences` of an object that is to be deleted with this live Cluster.
pub fn owned_by(cluster: &Json) -> Json {
    json!([{"apiVersion": CLUSTER.api_version, "kind": CLUSTER.name, "name": cluster.name(), "uid": cluster.uid()}])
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
