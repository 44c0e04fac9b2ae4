//! `harmony_postgres_cluster`: one CloudNativePG Cluster.

mod spec;

use super::database::{self, Database};
use super::health::{Healthy, unhealthy_reason};
use super::{CLUSTER, Names, OPERATOR, PORT, ca_certificate, render, service_host};
use crate::lifecycle::{Address, Blueprint, Desired, Facts, Live, Operator, Stage, imported};
use crate::workload::exposure::allowed_by;
use harmony_kubernetes::wait::{Accepted, Admitted, Cause, Condition};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use spec::{Expose, Kind, Outputs, Single};
use std::time::Duration;
use tfplugin::Diagnostic;

pub type PostgresCluster = (Single, Database);

/// The fact that a hand-made Cluster was made in a way of its own, which ours would contradict.
const OWN_BOOTSTRAP: &str = "own_bootstrap";

fn tls_route_of(address: &Address) -> ObjectRef {
    kinds::TLS_ROUTE.named(&address.namespace, &address.name)
}

fn exposure(expose: &Expose, address: &Address, host: &str) -> (Desired, Box<dyn Condition>) {
    let Some(gateway) = expose
        .gateway_name
        .as_ref()
        .filter(|_| expose.kind == Kind::Gateway)
    else {
        return (
            render::route(address, host, &expose.allow),
            Box::new(Admitted(render::route_of(address))),
        );
    };
    let spec = json!({
        "parentRefs": [{"name": gateway, "namespace": expose.gateway_namespace, "sectionName": expose.gateway_listener}],
        "hostnames": [host],
        "rules": [{"backendRefs": [{"name": format!("{}-rw", address.name), "port": PORT}]}],
    });
    let namespace = expose
        .gateway_namespace
        .as_ref()
        .map_or(&*address.namespace, |namespace| namespace);
    let accepted = Accepted {
        route: tls_route_of(address),
        gateway: kinds::GATEWAY.named(namespace, gateway.to_string()),
    };
    (
        Desired::new(tls_route_of(address), "expose.kind", json!({"spec": spec})),
        Box::new(accepted),
    )
}

impl Blueprint for PostgresCluster {
    const NAME: &'static str = "harmony_postgres_cluster";
    const MANUAL: &'static str = include_str!("cluster/manual.md");
    const NEVER_TAINTED: bool = true;
    const OPERATOR: Option<Operator> = Some(OPERATOR);
    type Outputs = Outputs;

    fn address(&self) -> Address {
        self.1.address()
    }

    fn render(&self, facts: &Facts) -> Vec<Stage> {
        let ((single, database), address) = (self, self.address());
        let public = single
            .expose
            .as_ref()
            .and_then(|expose| Some((expose, render::host(&expose.host, &address, facts).ok()?)));
        let mut cluster = render::cluster(
            database,
            public.as_ref().map(|(expose, host)| (&**host, expose.port)),
        );
        cluster.body["spec"]["enableSuperuserAccess"] = single.enable_superuser.into();
        if let Some(spec) = cluster.body["spec"]
            .as_object_mut()
            .filter(|_| facts.contains_key(OWN_BOOTSTRAP))
        {
            spec.remove("bootstrap");
        }
        let mut stages = vec![Stage {
            ready: vec![Box::new(Healthy::new(cluster.reference.clone()))],
            objects: vec![cluster],
        }];
        if let Some((route, admitted)) =
            public.map(|(expose, host)| exposure(expose, &address, &host))
        {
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
        stages
    }

    fn outputs(&self, live: &Live) -> Outputs {
        let (address, names) = (self.address(), Names::at(&self.address()));
        let cluster = live.get(&names.cluster);
        let public = render::public_address(cluster).filter(|_| self.0.expose.is_some());
        Outputs {
            host: service_host(&address, "rw"),
            read_only_host: service_host(&address, "ro"),
            port: PORT,
            external_host: public.map(|(host, _)| host.to_owned()),
            external_port: public.map(|(_, port)| port),
            ca_certificate: ca_certificate(live.get(&names.authority)),
            ready: unhealthy_reason(cluster).is_none(),
        }
    }

    fn consulted(&self) -> Vec<ObjectRef> {
        vec![Names::at(&self.address()).authority]
    }

    fn check_facts(&self, facts: &Facts) -> Result<(), Diagnostic> {
        self.0
            .expose
            .iter()
            .try_for_each(|expose| render::host(&expose.host, &self.address(), facts).map(drop))
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        vec![
            Names::at(address).cluster,
            render::route_of(address),
            tls_route_of(address),
        ]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let reference = Names::at(address).cluster;
        let cluster = live.needed(&reference)?;
        if !cluster.at("/spec/replica").is_null() {
            let detail = "It is one site of a replicated database. If harmony made it, import it as harmony_postgres_failover.";
            return Err(Diagnostic::error(
                format!("Cannot import {reference}"),
                detail,
            ));
        }
        let (route, tls_route) = (
            live.get(&render::route_of(address)),
            live.get(&tls_route_of(address)),
        );
        let (port, parent) = (
            render::public_address(cluster).map(|(_, port)| port),
            tls_route.at("/spec/parentRefs/0"),
        );
        let service = format!("{}-rw", address.name);
        let mut arguments = Database::import(cluster);
        arguments["enable_superuser"] = cluster.at("/spec/enableSuperuserAccess").clone();
        arguments["expose"] = if route.text("/spec/to/name") == service {
            json!({"host": route.at("/spec/host"), "port": port, "allow": allowed_by(route)})
        } else if tls_route.text("/spec/rules/0/backendRefs/0/name") == service {
            json!({
                "kind": "gateway", "host": tls_route.at("/spec/hostnames/0"), "port": port, "gateway_name": parent["name"],
                "gateway_namespace": parent["namespace"], "gateway_listener": parent["sectionName"],
            })
        } else {
            Json::Null
        };
        imported(&arguments)
    }

    fn learn(address: &Address, live: &Live, facts: &mut Facts) {
        let bootstrap = live.get(&Names::at(address).cluster).at("/spec/bootstrap");
        facts.extend(
            (!bootstrap.is_null() && bootstrap["initdb"].is_null())
                .then(|| (OWN_BOOTSTRAP.to_owned(), String::new())),
        );
    }

    fn drop_defaults(&mut self, facts: &Facts) {
        let address = self.address();
        self.0
            .expose
            .iter_mut()
            .for_each(|expose| render::drop_default_host(&mut expose.host, &address, facts));
    }

    fn check_update(&self, new: &Self) -> Result<(), Diagnostic> {
        self.1.check_update(&new.1)
    }

    fn holds_data(object: &ObjectRef) -> bool {
        object.is(CLUSTER)
    }

    fn is_protected(&self) -> bool {
        self.1.deletion_protection
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(30 * 60)
    }

    fn advise(&self, cause: Cause, detail: &str) -> Option<(&'static str, String)> {
        database::advise(cause, detail)
    }
}
