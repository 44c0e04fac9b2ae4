//! `harmony_okd_user_workload_monitoring`.

mod ready;
mod settings;
mod yaml;

use harmony_engine::{
    Args, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run,
    Step, imported,
};
use harmony_kubernetes::backend::stamps::PREVIOUS;
use harmony_kubernetes::backend::{
    Address, Desired, Kubernetes, Live, Objects, OnCluster, actions,
};
use harmony_kubernetes::wait::Fleet;
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use settings::Settings;
use tfplugin::{Diagnostic, Field, Model, Value, async_trait};

const PLATFORM: &str = "openshift-monitoring";
const USER: &str = "openshift-user-workload-monitoring";
const ID: &str = "user-workload";
const ALERTMANAGER: &str = "alertmanager.enabled";
/// The key for `alertmanager_config` with an Alertmanager of the users' own, and with the platform's.
const USER_ROUTING: &str = "alertmanager.enableAlertmanagerConfig";
const PLATFORM_ROUTING: &str = "alertmanagerMain.enableUserAlertmanagerConfig";
const CONFIG_GROUP: &str = "config.openshift.io";

/// Turns on OKD's Prometheus and Alertmanager for your own namespaces.
///
/// A cluster can have one. It changes only its own keys of the monitoring configuration, and destroy restores only those.
#[derive(Model)]
pub struct UserWorkloadMonitoring {
    /// Whether your alerts get an Alertmanager of their own, and not the platform's.
    #[tf(default = true)]
    alertmanager: bool,
    /// Whether users may route their alerts with AlertmanagerConfig objects, in whichever Alertmanager gets them.
    #[tf(default = true)]
    alertmanager_config: bool,
}

#[derive(Model)]
pub struct Outputs {
    /// Whether Prometheus, and Alertmanager if it is on, were ready at the last refresh.
    ready: bool,
}

/// The shared ConfigMaps cannot carry an owner, so this one does.
pub(crate) fn anchor() -> ObjectRef {
    kinds::CONFIG_MAP.named(PLATFORM, "harmony-user-workload-monitoring")
}

impl UserWorkloadMonitoring {
    fn settings(&self) -> [(ObjectRef, Settings); 2] {
        let (mut platform, mut user) = (
            vec![("enableUserWorkload", true)],
            vec![(ALERTMANAGER, self.alertmanager)],
        );
        match self.alertmanager {
            true => user.push((USER_ROUTING, self.alertmanager_config)),
            false => platform.push((PLATFORM_ROUTING, self.alertmanager_config)),
        }
        [
            (
                kinds::CONFIG_MAP.named(PLATFORM, "cluster-monitoring-config"),
                platform,
            ),
            (
                kinds::CONFIG_MAP.named(USER, "user-workload-monitoring-config"),
                user,
            ),
        ]
    }

    fn servers(&self) -> impl Iterator<Item = ObjectRef> {
        let names = ["prometheus"]
            .into_iter()
            .chain(self.alertmanager.then_some("alertmanager"));
        names.map(|name| kinds::STATEFUL_SET.named(USER, format!("{name}-user-workload")))
    }
}

/// What a run has read beside the anchor.
#[derive(Default)]
pub struct Status {
    /// The two ConfigMaps of the monitoring configuration.
    configuration: Live,
    /// Prometheus and Alertmanager, if the credentials may read them.
    servers: Live,
}

fn configure(map: ObjectRef, wanted: Settings) -> Step<UserWorkloadMonitoring> {
    let name = format!("configure {map}");
    actions::edit(name, map.clone(), move |object| {
        settings::set(&map, object, &wanted)
    })
}

impl UserWorkloadMonitoring {
    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        address.must_be(ID)?;
        let anchor = live.needed(&anchor()).map_err(|error| {
            error.note(
                "Monitoring that was turned on by hand needs no import: apply, and destroy will leave it as it is now.",
            )
        })?;
        let is_on = |key: &str| anchor["data"][key] == "true";
        imported(&json!({
            "alertmanager": is_on(ALERTMANAGER),
            "alertmanager_config": is_on(USER_ROUTING) || is_on(PLATFORM_ROUTING),
        }))
    }
}

#[async_trait]
impl Definition for UserWorkloadMonitoring {
    /// A taint would turn monitoring off, which deletes the metrics of a Prometheus without a volume.
    const TYPE: ResourceType = ResourceType::new(
        "harmony_okd_user_workload_monitoring",
        include_str!("monitoring/manual.md"),
    )
    .without_namespace()
    .never_tainted();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &()) -> Identity {
        Identity::new(ID)
    }

    async fn discover(&self, cluster: &Kubernetes, _: &mut (), _: Goal) -> Result<(), Diagnostic> {
        crate::full_cluster::require(cluster, CONFIG_GROUP, "cluster monitoring operator").await
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let session = &run.site().backend()?.session;
        let configuration =
            Live::fetch(session, self.settings().map(|(map, _)| map).into()).await?;
        let servers = Live::fetch_if_allowed(session, self.servers().collect()).await?;
        run.status = Status {
            configuration,
            servers,
        };
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let settings = self
            .settings()
            .into_iter()
            .flat_map(|(_, settings)| settings);
        let data: Json = settings
            .map(|(key, value)| (key, value.to_string()))
            .collect();
        let anchor = Desired::new(anchor(), "alertmanager", json!({"data": data}));
        Objects::single_stage(vec![anchor], Vec::new()).into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let (maps, mut steps) = (self.settings(), Vec::new());
        match run.phase() {
            // A text that cannot be read stops the apply before either is changed.
            Phase::BeforeWrite => {
                for (map, wanted) in &maps {
                    settings::set(map, &mut run.status.configuration.get(map).clone(), wanted)?;
                }
            }
            Phase::AfterWrite => {
                steps.extend(maps.map(|(map, wanted)| configure(map, wanted)));
                steps.extend(self.servers().map(|server| {
                    actions::wait(format!("wait for {server}"), ready::Running::new(server))
                }));
            }
            Phase::BeforeDelete => steps.extend(
                maps.into_iter()
                    .rev()
                    .map(|(map, _)| configure(map, Vec::new())),
            ),
            Phase::Reading | Phase::AfterDelete => {}
        }
        Ok(run.first_pending(steps))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let (
            Status {
                configuration,
                servers,
            },
            maps,
        ) = (&run.status, self.settings());
        let outputs = Outputs {
            ready: self
                .servers()
                .all(|server| Fleet::is_complete(servers.get(&server), 0)),
        };
        // A key that only follows from an ignored `alertmanager` is set with the next update.
        let written = &run.live().get(&anchor())["data"];
        let drift = maps.iter().flat_map(|(map, wanted)| {
            let wanted = wanted.iter().filter(|(key, _)| written.get(key).is_some());
            settings::differences(map, configuration.get(map), &wanted.copied().collect())
        });
        let remains = maps
            .iter()
            .any(|(map, _)| !configuration.get(map).annotation(PREVIOUS).is_empty());
        Report {
            drift: drift.collect(),
            remains,
            ..outputs.into()
        }
    }

    fn observed_arguments(&self, run: &Run<'_, Self>) -> Vec<(&'static str, Value)> {
        let [(platform, _), (user, _)] = self.settings();
        let value = |map, key| settings::value(map, run.status.configuration.get(map), key);
        let routing_with = |alertmanager| match alertmanager {
            true => value(&user, USER_ROUTING),
            false => value(&platform, PLATFORM_ROUTING),
        };
        let Some(alertmanager) = value(&user, ALERTMANAGER)
            .as_ref()
            .and_then(settings::is_on)
        else {
            return Vec::new();
        };
        // Who switches only the Alertmanager has not turned routing off, although the other key is absent.
        let routing = routing_with(alertmanager)
            .filter(|value| !value.is_null())
            .or_else(|| routing_with(self.alertmanager));
        let routing = routing
            .as_ref()
            .and_then(settings::is_on)
            .unwrap_or(self.alertmanager_config);
        vec![
            ("alertmanager", alertmanager.encode()),
            ("alertmanager_config", routing.encode()),
        ]
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, vec![anchor()], |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
