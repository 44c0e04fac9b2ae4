//! `harmony_okd_user_workload_monitoring`.

mod settings;
mod yaml;

use crate::lifecycle::stamps::PREVIOUS;
use crate::lifecycle::{
    Address, Blueprint, Desired, Error, Facts, Live, Run, Stage, Steps, imported,
};
use harmony_kubernetes::wait::Fleet;
use harmony_kubernetes::{Object, ObjectRef, Session, kinds};
use serde_json::{Value as Json, json};
use settings::Settings;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

const PLATFORM: &str = "openshift-monitoring";
const USER: &str = "openshift-user-workload-monitoring";
const ID: &str = "user-workload";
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
fn anchor() -> ObjectRef {
    kinds::CONFIG_MAP.named(PLATFORM, "harmony-user-workload-monitoring")
}

impl UserWorkloadMonitoring {
    fn settings(&self) -> [(ObjectRef, Settings); 2] {
        let (mut platform, mut user) = (
            vec![("enableUserWorkload", true)],
            vec![("alertmanager.enabled", self.alertmanager)],
        );
        match self.alertmanager {
            true => user.push((
                "alertmanager.enableAlertmanagerConfig",
                self.alertmanager_config,
            )),
            false => platform.push((
                "alertmanagerMain.enableUserAlertmanagerConfig",
                self.alertmanager_config,
            )),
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

impl Blueprint for UserWorkloadMonitoring {
    const NAME: &'static str = "harmony_okd_user_workload_monitoring";
    const MANUAL: &'static str = include_str!("monitoring/manual.md");
    const NAMESPACED: bool = false;
    /// A taint would turn monitoring off, which deletes the metrics of a Prometheus without a volume.
    const NEVER_TAINTED: bool = true;
    const GROUPS: &'static [&'static str] = &[CONFIG_GROUP];
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: String::new(),
            name: ID.to_owned(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
        let settings = self
            .settings()
            .into_iter()
            .flat_map(|(_, settings)| settings);
        let data: Json = settings
            .map(|(key, value)| (key, value.to_string()))
            .collect();
        vec![Stage {
            objects: vec![Desired::new(
                anchor(),
                "alertmanager",
                json!({"data": data}),
            )],
            ready: Vec::new(),
        }]
    }

    fn outputs(&self, live: &Live) -> Outputs {
        Outputs {
            ready: self
                .servers()
                .all(|server| Fleet::is_complete(live.get(&server), 0)),
        }
    }

    fn consulted(&self) -> Vec<ObjectRef> {
        self.servers().collect()
    }

    fn check_facts(&self, facts: &Facts) -> Result<(), Diagnostic> {
        let detail = format!(
            "It does not serve {CONFIG_GROUP}, so it has no cluster monitoring operator to configure."
        );
        facts
            .get(CONFIG_GROUP)
            .map(drop)
            .ok_or_else(|| Diagnostic::error("This is not a full OKD cluster", detail))
    }

    fn parts(_: &Address) -> Vec<ObjectRef> {
        vec![anchor()]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        address.must_be(ID)?;
        let anchor = live.needed(&anchor()).map_err(|error| {
            error.note(
                "Monitoring that was turned on by hand needs no import: apply, and destroy will leave it as it is now.",
            )
        })?;
        let is_on = |key: &str| anchor["data"][key] == "true";
        imported(&json!({
            "alertmanager": is_on("alertmanager.enabled"),
            "alertmanager_config": is_on("alertmanager.enableAlertmanagerConfig") || is_on("alertmanagerMain.enableUserAlertmanagerConfig"),
        }))
    }
}

#[async_trait]
impl Steps for UserWorkloadMonitoring {
    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        Live::fetch(session, self.settings().map(|(map, _)| map).into()).await
    }

    fn drift(&self, all: &Live) -> Vec<String> {
        self.settings()
            .iter()
            .flat_map(|(map, wanted)| settings::differences(map, all.get(map), wanted))
            .collect()
    }

    fn remains(&self, all: &Live) -> bool {
        self.settings()
            .iter()
            .any(|(map, _)| !all.get(map).annotation(PREVIOUS).is_empty())
    }

    /// A text that cannot be read stops the apply before either is changed.
    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let all = self.consult(run.session, run.live).await?;
        Ok(self
            .settings()
            .iter()
            .try_for_each(|(map, wanted)| settings::set(map, &mut all.get(map).clone(), wanted))?)
    }

    async fn after_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        for (map, wanted) in self.settings() {
            run.edit(&map, |object| {
                settings::set(&map, object, &wanted).map_err(Error::from)
            })
            .await?;
        }
        for server in self.servers() {
            run.until(Fleet::new(server, &Json::Null, Duration::from_secs(120)))
                .await?;
        }
        Ok(())
    }

    async fn before_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        for (map, _) in self.settings().into_iter().rev() {
            run.edit(&map, |object| {
                settings::set(&map, object, &Vec::new()).map_err(Error::from)
            })
            .await?;
        }
        Ok(())
    }
}
