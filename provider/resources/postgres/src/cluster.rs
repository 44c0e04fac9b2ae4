//! `harmony_postgres_cluster`: one CloudNativePG Cluster.

mod spec;

use super::database::{self, Database};
use super::health::{Healthy, unhealthy_reason};
use super::{Facts, Names, PORT, ca_certificate, render, service_host};
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Desired, Kubernetes, Live, Objects, OnCluster, Stage};
use harmony_kubernetes::wait::Admission;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::allow_list::allowed_by;
use serde_json::{Value as Json, json};
pub use spec::PostgresCluster;
use spec::{Expose, Kind, Outputs};
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

/// What a run has read beside the resource's own objects.
#[derive(Default)]
pub struct Status {
    /// The operator's CA, if the credentials may read its Secret.
    ca_certificate: Option<String>,
}

fn tls_route_of(address: &Address) -> ObjectRef {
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

impl PostgresCluster {
    fn address(&self) -> Address {
        self.database.address()
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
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

    fn plan_outputs(&self, change: &mut Change<'_, '_, Self>) {
        let (address, names) = (self.address(), &["name", "namespace"]);
        change.derive(names, "host", &service_host(&address, "rw"));
        change.derive(names, "read_only_host", &service_host(&address, "ro"));
        change.set("port", &PORT);
        change.derive(
            &["expose"],
            "external_port",
            &self.expose.as_ref().map(|it| it.port),
        );
        match self.expose.as_ref().map(|expose| &expose.host) {
            // Its domain is a fact of the cluster.
            Some(None) => {}
            host => change.derive(&["expose"], "external_host", &host.cloned().flatten()),
        }
    }

    fn check_host(&self, facts: &Facts) -> Result<(), Diagnostic> {
        self.expose
            .iter()
            .try_for_each(|expose| render::host(&expose.host, &self.address(), facts).map(drop))
    }
}

#[async_trait]
impl Definition for PostgresCluster {
    const TYPE: ResourceType = ResourceType::new(
        "harmony_postgres_cluster",
        include_str!("cluster/manual.md"),
    )
    .never_tainted();
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address()).within(Duration::from_secs(30 * 60))
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.learn_domain(cluster);
        self.check_host(facts)?;
        facts.discover(cluster, goal).await
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let (names, is_new) = (Names::at(&self.address()), run.is_new());
        let site = &mut run.sites[0];
        let cluster = site.backend.as_ref().map_err(Clone::clone)?;
        site.facts.learn_domain(cluster);
        let bootstrap = site.live.get(&names.cluster).at("/spec/bootstrap");
        if is_new && !bootstrap.is_null() && bootstrap["initdb"].is_null() {
            site.facts.own_bootstrap = Some(String::new());
        }
        let secrets =
            Live::fetch_if_allowed(&cluster.session, vec![names.authority.clone()]).await?;
        run.status.ca_certificate = ca_certificate(secrets.get(&names.authority));
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        self.plan_outputs(change);
        let Some(update) = change.update() else {
            // `harmony_postgres_credentials` waits for an unknown `id`.
            change.defer("id");
            return Ok(());
        };
        update.prior.database.check_update(&self.database)?;
        self.check_host(update.facts)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let (facts, database, address) = (inputs.facts, &self.database, self.address());
        let public = self
            .expose
            .as_ref()
            .and_then(|expose| Some((expose, render::host(&expose.host, &address, facts).ok()?)));
        let mut cluster = render::cluster(
            database,
            public.as_ref().map(|(expose, host)| (&**host, expose.port)),
        );
        cluster.body["spec"]["enableSuperuserAccess"] = self.enable_superuser.into();
        if facts.own_bootstrap.is_some()
            && let Some(spec) = cluster.body["spec"].as_object_mut()
        {
            spec.remove("bootstrap");
        }
        let mut stages = vec![Stage {
            ready: vec![Box::new(Healthy::new(cluster.reference.clone()))],
            objects: vec![cluster],
        }];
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
        let objects = Objects {
            advice: database::advice(),
            ..Objects::new(stages)
        };
        Rendered {
            is_protected: database.deletion_protection,
            ..objects.into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let (address, cluster) = (self.address(), Names::at(&self.address()).cluster);
        if run.goal == Goal::Create && run.phase() == Phase::BeforeWrite && run.live().has(&cluster)
        {
            let checked = Self::arguments(&address, run.live())
                .and_then(|existing| existing.database.check_update(&self.database));
            checked.map_err(|refusal| {
                refusal.note(format!(
                    "{cluster} is left from an earlier apply and may hold data. It was not changed."
                ))
            })?;
        }
        Ok(run.first_pending([]))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let live = run.live();
        let (address, names) = (self.address(), Names::at(&self.address()));
        let cluster = live.get(&names.cluster);
        let public = self.expose.as_ref().and(render::public_address(cluster));
        let routes = [render::route_of(&address), tls_route_of(&address)];
        Outputs {
            host: service_host(&address, "rw"),
            read_only_host: service_host(&address, "ro"),
            port: PORT,
            external_host: public.map(|(host, _)| host.to_owned()),
            external_port: public.map(|(_, port)| port),
            ca_certificate: run.status.ca_certificate.clone(),
            ready: unhealthy_reason(cluster).is_none()
                && (self.expose.is_none() || routes.iter().any(|route| live.is_admitted(route))),
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut live = Self::arguments(&self.address(), edited).ok()?;
        live.database.keep_fixed(&self.database);
        Some(live)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        let parts = vec![
            Names::at(address).cluster,
            render::route_of(address),
            tls_route_of(address),
        ];
        let mut args = harmony_kubernetes::backend::import::read(import, parts, |live| {
            Self::arguments(address, live)
        })
        .await?;
        let mut facts = Facts::default();
        facts.learn_domain(&import.sites[0].backend);
        if let Some(expose) = &mut args.resource.expose {
            render::drop_default_host(&mut expose.host, address, &facts);
        }
        Ok(args)
    }
}
