//! Installing and uninstalling.

use super::decide::{Goal, Step, installed_version, next_step};
use super::package::Channel;
use super::{Operator, STARTING_CSV, group};
use crate::lifecycle::{Error, Facts, Live, Run, Steps};
use crate::resources::olm::{CSV, GROUP, PLAN, SUBSCRIPTION};
use harmony_kubernetes::wait::{Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Object, ObjectRef, Session};
use semver::Version;
use serde_json::Value as Json;
use tfplugin::{Diagnostic, async_trait};

/// Annotation on a CSV: the Subscription whose destroy has begun. It outlives that, so a killed destroy can go on.
const LEAVING: &str = "terraform-provider-harmony/uninstalling";
/// OLM copies a CSV into every namespace that its operator watches.
const NO_COPIES: &str = "!olm.copiedFrom";

impl Operator {
    fn pin(&self) -> Option<&Version> {
        self.version.as_ref().map(|pin| &pin.0.0)
    }

    /// The CSVs of the package, also those that no Subscription names.
    fn csvs<'a>(&self, all: &'a Live) -> Vec<&'a Json> {
        let label: String = format!("{}.{}", self.package(), self.namespace)
            .chars()
            .take(63)
            .collect();
        let label = format!(
            "operators.coreos.com/{}",
            label.trim_end_matches(['.', '_', '-'])
        );
        let status = &all.get(&self.subscription())["status"];
        let is_named =
            |csv: &Json| status["installedCSV"] == csv.name() || status["currentCSV"] == csv.name();
        all.of(CSV)
            .filter(|csv| {
                is_named(csv)
                    || self.is_leaving(csv)
                    || csv["metadata"]["labels"].get(&label).is_some()
            })
            .collect()
    }

    fn is_leaving(&self, csv: &Json) -> bool {
        csv.annotation(LEAVING) == &**self.name
    }

    async fn look(&self, session: &Session) -> Result<Live, Error> {
        let mut all = self.consult(session, &Live::default()).await?;
        all.add_all(session, SUBSCRIPTION.all(&self.namespace), "")
            .await?;
        Ok(all)
    }

    async fn delete_csvs(&self, run: &Run<'_>, csvs: Vec<&Json>, wait: bool) -> Result<(), Error> {
        let doomed: Live = csvs
            .into_iter()
            .map(|csv| (CSV.named(&self.namespace, csv.name()), csv.clone()))
            .collect();
        run.delete_dependents(doomed, wait).await
    }

    async fn ensure_group(&self, session: &Session, channel: &Channel) -> Result<(), Error> {
        let (all, ours) = (self.look(session).await?, group::ours(&self.namespace));
        let is_alone = all.has(&self.subscription()) && all.of(SUBSCRIPTION).count() == 1;
        let modes = (
            &channel.modes,
            self.pin().is_none() || self.pin() == channel.head.as_ref(),
        );
        if group::choose(self, &all.of(GROUP).collect::<Vec<_>>(), modes, is_alone)?.is_none() {
            return Ok(());
        }
        // Another operator may have made it since.
        let write = |object: &mut Json| {
            if let Some(scope) = group::choose(
                self,
                Some(&*object).filter(|it| !it.is_null()).as_slice(),
                modes,
                is_alone,
            )? {
                *object = if object.is_null() {
                    ours.skeleton()
                } else {
                    object.take()
                };
                group::set_scope(object, &scope);
            }
            Ok(())
        };
        session.edit(&ours, write).await.map(drop)
    }
}

#[async_trait]
impl Steps for Operator {
    async fn survey(&self, session: &Session, facts: &mut Facts) -> Result<(), Error> {
        facts.clear();
        if let Some(pin) = self.pin() {
            facts.extend(
                self.channel(session, None)
                    .await?
                    .csv(pin)
                    .map(|name| (STARTING_CSV.to_owned(), name.clone())),
            );
        }
        Ok(())
    }

    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        let mut all = Live::default();
        all.add_all(session, CSV.all(&self.namespace), NO_COPIES)
            .await?;
        all.add_all(session, GROUP.all(&self.namespace), "").await?;
        Ok(all)
    }

    fn drift(&self, all: &Live) -> Vec<String> {
        let (groups, installed): (Vec<_>, _) = (
            all.of(GROUP).map(group::scope_of).collect(),
            self.installed(all),
        );
        let group = match &groups[..] {
            [scope] => self
                .targets()
                .filter(|asked| asked != scope)
                .map(|_| format!("The OperatorGroup targets {scope:?}.")),
            _ => Some(format!(
                "The namespace has {} OperatorGroups.",
                groups.len()
            )),
        };
        let version = self
            .pin()
            .filter(|pin| installed_version(installed).as_ref() != Some(pin))
            .map(|_| match installed.name() {
                "" => "No version is installed.".to_owned(),
                name => format!("{name} is installed."),
            });
        let leaving = self
            .csvs(all)
            .iter()
            .any(|csv| self.is_leaving(csv))
            .then(|| "A destroy did not finish.".to_owned());
        let version = version.or(self
            .has_lost_csv(all)
            .then(|| "Its ClusterServiceVersion was deleted.".to_owned()));
        group.into_iter().chain(version).chain(leaving).collect()
    }

    fn concern(&self, all: &Live) -> Option<Diagnostic> {
        let csv = Some(self.installed(all)).filter(|csv| csv.text("/status/phase") == "Failed")?;
        Some(Diagnostic::warning(
            format!("{} has failed", csv.name()),
            harmony_kubernetes::wait::explanation(&csv["status"]),
        ))
    }

    fn remains(&self, all: &Live) -> bool {
        let is_group_idle =
            all.has(&group::ours(&self.namespace)) && all.of(CSV).all(Object::is_terminating);
        is_group_idle || all.of(CSV).any(|csv| self.is_leaving(csv))
    }

    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let mut all = self.look(run.session).await?;
        if self.has_lost_csv(&all) {
            run.delete(crate::lifecycle::Removal::Remake, &[self.subscription()])
                .await?;
            all = self.look(run.session).await?;
        }
        let (package, installed) = (self.package(), installed_version(self.installed(&all)));
        if let Some((pin, installed)) = self
            .pin()
            .zip(installed.as_ref())
            .filter(|(pin, installed)| pin < installed)
        {
            let detail = format!(
                "{installed} is installed, and OLM cannot go back to {pin}. Pin {installed}, or destroy the resource first."
            );
            return Err(
                Diagnostic::error(format!("{package} cannot be downgraded"), detail)
                    .at("version")
                    .into(),
            );
        }
        if let Some(twin) = all
            .of(SUBSCRIPTION)
            .find(|other| other["spec"]["name"] == package && other.name() != &**self.name)
        {
            let detail = format!(
                "Subscription {} in that namespace has it. Set `name` to that, and import it.",
                twin.name()
            );
            return Err(
                Diagnostic::error(format!("{package} is already subscribed to"), detail)
                    .at("name")
                    .into(),
            );
        }
        let channel = self.channel(run.session, installed.as_ref()).await?;
        let csvs = self.csvs(&all);
        if all.has(&self.subscription()) {
            for csv in csvs.into_iter().filter(|csv| self.is_leaving(csv)) {
                annotate(
                    run.session,
                    &CSV.named(&self.namespace, csv.name()),
                    Json::Null,
                )
                .await?;
            }
        } else if let Some(orphan) = csvs.iter().find(|csv| !self.is_leaving(csv)) {
            let detail = format!(
                "It has no Subscription, and OLM installs nothing beside it. Its CRDs and their objects stay if you delete it:\n\n  \
                 kubectl delete csv --namespace {} {}",
                self.namespace,
                orphan.name()
            );
            return Err(Diagnostic::error(
                format!("{} is left from an earlier installation", orphan.name()),
                detail,
            )
            .into());
        } else {
            self.delete_csvs(run, csvs, true).await?;
        }
        self.ensure_group(run.session, &channel).await
    }

    async fn after_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let session = run.session;
        let channel = self.channel(session, self.pin()).await?;
        let mut goal = Goal {
            pin: self.pin().cloned(),
            channel,
            wait: run.wait,
            discarded: None,
        };
        loop {
            let [subscriptions, plans, groups] = [SUBSCRIPTION, PLAN, GROUP]
                .map(|kind| RelatedWatch::from(kind.all(&self.namespace)));
            let csvs = RelatedWatch::labelled(CSV.all(&self.namespace), NO_COPIES);
            // Only a pinned version needs its plan approved.
            let plans = if goal.pin.is_some() {
                plans.required()
            } else {
                plans
            };
            let related = vec![subscriptions, plans, groups.required(), csvs.required()];
            let now = goal.clone();
            let decide = move |subscription: &Json, seen: &RelatedObjects| match next_step(
                &now,
                subscription,
                seen,
            ) {
                Step::Await(detail) => Err(Progress::pending(detail)),
                Step::Fail(detail, grace) => Err(Progress::failed(detail, grace)),
                step => Ok(step),
            };
            match &session
                .decision(self.subscription(), related, decide)
                .await?
            {
                Some(Step::MakeGroup) => self.ensure_group(session, &goal.channel).await?,
                Some(Step::Approve(plan)) => {
                    session
                        .amend(&PLAN.named(&self.namespace, plan), |plan| {
                            plan["spec"]["approved"] = true.into()
                        })
                        .await?;
                }
                Some(Step::Discard(plan, uid)) => {
                    let seen = serde_json::json!({"metadata": {"uid": uid}});
                    run.delete_dependents(
                        [(PLAN.named(&self.namespace, plan), seen)]
                            .into_iter()
                            .collect(),
                        false,
                    )
                    .await?;
                    goal.discarded = Some(uid.clone());
                }
                _ => return Ok(()),
            }
        }
    }

    async fn before_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        for csv in self.csvs(&self.look(run.session).await?) {
            annotate(
                run.session,
                &CSV.named(&self.namespace, csv.name()),
                self.name.to_string().into(),
            )
            .await?;
        }
        Ok(())
    }

    async fn after_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        self.delete_csvs(run, self.csvs(&self.look(run.session).await?), run.wait)
            .await?;
        let (all, ours) = (self.look(run.session).await?, group::ours(&self.namespace));
        if all.has(&ours)
            && all
                .of(SUBSCRIPTION)
                .chain(all.of(CSV))
                .all(Object::is_terminating)
        {
            run.delete_dependents(
                [(ours.clone(), all.get(&ours).clone())]
                    .into_iter()
                    .collect(),
                false,
            )
            .await?;
        }
        Ok(())
    }
}

async fn annotate(session: &Session, csv: &ObjectRef, leaving: Json) -> Result<(), Error> {
    Ok(session
        .amend(csv, |csv| {
            csv["metadata"]["annotations"][LEAVING] = leaving.clone()
        })
        .await?)
}
