//! The objects of a single cluster.

use super::spec::{Expose, Kind, PostgresCluster};
use crate::backup::restore;
use crate::connection::Endpoints;
use crate::health::Healthy;
use crate::render::{self, Values};
use crate::{Facts, PORT, advice};
use harmony_kubernetes::backend::{Address, Desired, Objects, Stage};
use harmony_kubernetes::wait::Admission;
use harmony_kubernetes::{ObjectRef, kinds};
use serde_json::json;

pub fn tls_route_of(address: &Address) -> ObjectRef {
    kinds::TLS_ROUTE.named(&address.namespace, &address.name)
}

fn route(expose: &Expose, address: &Address, host: &str) -> Desired {
    let (Kind::Gateway, Some(gateway)) = (&expose.kind, &expose.gateway_name) else {
        return render::route(address, host, &expose.allow);
    };
    let spec = json!({
        "parentRefs": [{"name": gateway, "namespace": expose.gateway_namespace, "sectionName": expose.gateway_listener}],
        "hostnames": [host],
        "rules": [{"backendRefs": [{"name": format!("{}-rw", address.name), "port": PORT}]}],
    });
    Desired::new(tls_route_of(address), "expose.kind", json!({"spec": spec}))
}

pub fn objects(resource: &PostgresCluster, facts: &Facts, values: &Values, wait: bool) -> Objects {
    let (database, address) = (&resource.database, resource.database.address());
    let public = resource
        .expose
        .as_ref()
        .and_then(|expose| Some((expose, render::host(&expose.host, &address, facts).ok()?)));
    let mut cluster = render::cluster(
        database,
        public.as_ref().map(|(expose, host)| (&**host, expose.port)),
        values,
    );
    cluster.body["spec"]["enableSuperuserAccess"] = resource.enable_superuser.into();
    if values.is_restoring {
        restore::put_on(database, &mut cluster.body);
    }
    for (field, fact) in [
        ("bootstrap", &facts.own_bootstrap),
        ("enablePDB", &facts.hand_made),
    ] {
        if fact.is_some()
            && let Some(spec) = cluster.body["spec"].as_object_mut()
        {
            spec.remove(field);
        }
    }
    let mut stages = vec![Stage {
        ready: vec![Box::new(Healthy::new(cluster.reference.clone()))],
        objects: vec![cluster],
    }];
    stages[0].objects.extend(render::prerequisites(
        database,
        &Endpoints::new(database, []),
        values,
    ));
    if let Some(route) = public.map(|(expose, host)| route(expose, &address, &host)) {
        let admitted = Box::new(Admission::new(route.reference.clone(), &route.body, false));
        // A gateway refuses a route until its Service exists, which the operator makes.
        match route.reference.is(kinds::TLS_ROUTE) {
            true => stages.push(Stage {
                objects: vec![route],
                ready: vec![admitted],
            }),
            false => {
                stages[0].objects.push(route);
                stages[0].ready.push(admitted);
            }
        }
    }
    stages.extend(render::later_stages(database, wait));
    Objects {
        hide: render::hide_values,
        advice: advice::all(),
        ..Objects::new(stages)
    }
}
