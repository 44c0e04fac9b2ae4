//! `harmony_postgres_cluster`: one CloudNativePG Cluster.

mod owner;
mod render;
mod spec;
mod steps;

use crate::backup::folder::{Folder, FolderId};
use crate::backup::report::Backups;
use crate::backup::restore;
use crate::database::{Database, Exports, is_ours};
use crate::health::unhealthy_reason;
use crate::names::service_host;
use crate::render::{Values, drop_default_host, hidden_drift, host, public_address, route_of};
use crate::status::data_major;
use crate::{Facts, Names, PORT, Postgres, authority, roles, upgrade};
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Placement, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, Kubernetes, Live, Objects, OnCluster};
use harmony_workload::allow_list::allowed_by;
use render::tls_route_of;
use serde_json::{Value as Json, json};
use spec::Outputs;
pub use spec::PostgresCluster;
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

type ClusterRun<'a> = Run<'a, PostgresCluster>;

/// What a run has read beside the resource's own objects.
#[derive(Default)]
pub struct Status {
    /// See [`owner::read`].
    secrets: Live,
    values: Values,
    folder_id: FolderId,
    backups: Option<Backups>,
}

/// The objects, with the values that the run has found.
fn objects(run: &ClusterRun<'_>) -> Objects {
    render::objects(
        &run.args.resource,
        &run.site().facts,
        &run.status.values,
        run.wait(),
    )
}

impl Postgres for PostgresCluster {
    fn database(&self) -> &Database {
        &self.database
    }

    fn primary(_: &OnCluster) -> &str {
        ""
    }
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
            live.get(&route_of(address)),
            live.get(&tls_route_of(address)),
        );
        let (port, parent) = (
            public_address(cluster).map(|(_, port)| port),
            tls_route.at("/spec/parentRefs/0"),
        );
        let service = format!("{}-rw", address.name);
        let mut arguments = Database::import(address, live);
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
            .try_for_each(|expose| host(&expose.host, &self.address(), facts).map(drop))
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
        facts.discover(&self.database, cluster, goal).await
    }

    async fn observe(&self, run: &mut ClusterRun<'_>) -> Result<(), Diagnostic> {
        let (database, names, is_new) = (&self.database, self.database.names(), run.is_new());
        let site = &mut run.sites[0];
        let backend = site.backend.as_ref().map_err(Clone::clone)?;
        site.facts.learn_domain(backend);
        let cluster = site.live.get(&names.cluster);
        let bootstrap = cluster.at("/spec/bootstrap");
        if is_new
            && !bootstrap.is_null()
            && bootstrap["initdb"].is_null()
            && !restore::is_source_of(cluster)
        {
            site.facts.own_bootstrap = Some(String::new());
        }
        if !cluster.is_null() && !is_ours(cluster) {
            site.facts.hand_made = Some(String::new());
        }
        let secrets = owner::read(&backend.session, database).await?;
        run.status.backups = Backups::observe(&backend.session, database, &site.live).await?;

        let mut values = Values {
            passwords: run.status.values.passwords.clone(),
            ca_certificate: authority::certificate(secrets.get(&names.authority))
                .unwrap_or_default(),
            folder: Folder::wanted(
                database,
                None,
                run.live().get(&names.cluster),
                &run.status.folder_id,
            ),
            is_restoring: restore::is_due(run, run.site()),
            origin: restore::origin_of(run.live().get(&names.cluster)),
        };
        for login in roles::logins(database)
            .filter(|login| !run.status.values.passwords.contains_key(login.user))
        {
            let password = login.choose(run, &[run.live().get(&login.secret)])?;
            values.passwords.insert(login.user.to_owned(), password);
        }
        run.facts_mut().restoring.take_if(|_| !values.is_restoring);
        (run.status.values, run.status.secrets) = (values, secrets);
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        self.plan_outputs(change);
        let key = change
            .prior
            .map(|prior| prior.args.resource.database.names().cluster.key());
        let existing = change.prior.zip(key).filter(|(prior, key)| {
            prior
                .tracking
                .objects
                .get(key)
                .is_some_and(|text| !text.contains(restore::UNFINISHED))
        });
        self.database.review(change, existing.is_some())?;
        let Some(update) = change.update() else {
            // `harmony_postgres_credentials` waits for an unknown `id`.
            change.defer("id");
            return Ok(());
        };
        if let Some((prior, _)) = existing {
            let Outputs {
                ca_certificate,
                major_version,
                exports,
                ..
            } = prior.outputs;
            // An update extends a certificate that the operator has issued.
            if ca_certificate
                .as_ref()
                .is_some_and(|it| !authority::is_short_lived(it))
            {
                change.set("ca_certificate", ca_certificate);
            }
            let data_major = major_version.unwrap_or(update.prior.database.image.major);
            if change.knows("image") {
                upgrade::review(
                    change,
                    &self.database,
                    data_major,
                    exports.last_backup.as_deref(),
                )?;
            }
        }
        self.check_host(update.facts)
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let objects = render::objects(
            self,
            inputs.facts,
            &Values::unknown(inputs.facts),
            inputs.placement.wait(),
        );
        Rendered {
            is_protected: self.database.deletion_protection,
            ..objects.into()
        }
    }

    fn next_step(&self, run: &ClusterRun<'_>) -> Result<Step<Self>, Diagnostic> {
        steps::next_step(run)
    }

    fn outputs(&self, run: &ClusterRun<'_>) -> Report<Outputs> {
        let (
            database,
            live,
            Status {
                secrets, backups, ..
            },
        ) = (&self.database, run.live(), &run.status);
        let (address, names) = (self.address(), database.names());
        let cluster = live.get(&names.cluster);
        let public = self.expose.as_ref().and(public_address(cluster));
        let routes = [route_of(&address), tls_route_of(&address)];
        let mut exports = Exports::new(
            database,
            backups.as_ref(),
            run.prior.map(|prior| &prior.outputs.exports),
        );
        if !cluster.is_null() && !is_ours(cluster) {
            exports.connection_secret = None;
        }
        let outputs = Outputs {
            host: service_host(&address, "rw"),
            read_only_host: service_host(&address, "ro"),
            port: PORT,
            external_host: public.map(|(host, _)| host.to_owned()),
            external_port: public.map(|(_, port)| port),
            ca_certificate: authority::certificate(secrets.get(&names.authority)),
            ready: unhealthy_reason(cluster).is_none()
                && (self.expose.is_none() || routes.iter().any(|route| live.is_admitted(route))),
            major_version: data_major(cluster),
            exports,
        };
        let mut drift = hidden_drift(database, &objects(run), live);
        drift.extend(restore::is_unfinished(cluster).then(|| restore::UNFINISHED.to_owned()));
        drift.extend(owner::drift(database, cluster, secrets));
        if run.wait() && backups.as_ref().is_some_and(|it| it.are_missing(cluster)) {
            drift.push("It has no backup yet.".to_owned());
        }
        let backup_warning = backups
            .as_ref()
            .and_then(|it| it.warning(&address.to_string(), database, cluster));
        Report {
            drift,
            warnings: backup_warning
                .into_iter()
                .chain(owner::name_taken(database, secrets))
                .collect(),
            ..outputs.into()
        }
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
            route_of(address),
            tls_route_of(address),
        ];
        let mut args = harmony_kubernetes::backend::import::read(import, parts, |live| {
            Self::arguments(address, live)
        })
        .await?;
        let mut facts = Facts::default();
        facts.learn_domain(&import.sites[0].backend);
        if let Some(expose) = &mut args.resource.expose {
            drop_default_host(&mut expose.host, address, &facts);
        }
        Ok(args)
    }
}
