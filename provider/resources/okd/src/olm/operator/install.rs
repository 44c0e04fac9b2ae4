//! The actions of an installation that ask the catalog or follow OLM.

use super::decide::{Goal, Step, installed_csv, next_step};
use super::package::Channel;
use super::pods::{self, Pods};
use super::steps::NO_COPIES;
use super::{Operator, group};
use crate::olm::status::SubscriptionStatus;
use crate::olm::{CSV, GROUP, PLAN, SUBSCRIPTION};
use harmony_engine::{Action, Run};
use harmony_kubernetes::backend::{Error, Writer, actions};
use harmony_kubernetes::wait::{Pause, Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Error as RequestError, Object, Session};
use semver::Version;
use serde_json::Value as Json;
use std::time::Instant;
use tfplugin::{Diagnostic, async_trait};

pub enum Installation {
    /// Asks the catalog what it offers for this installed version.
    LookUpChannel(Option<Version>),
    /// Makes sure that the namespace has an OperatorGroup which fits.
    EnsureGroup,
    /// Approves or discards InstallPlans until the wanted version is installed.
    Install,
    /// Waits until no InstallPlan can make the CSV of a deleted Subscription.
    PauseUntil(Instant),
}

#[async_trait]
impl Action<Operator> for Installation {
    async fn perform(self: Box<Self>, run: &mut Run<'_, Operator>) -> Result<(), Diagnostic> {
        let (operator, channel, warn) =
            (&run.args.resource, run.status.channel.clone(), run.warner());
        let writer = actions::writer(run, 0, &warn)?;
        let explain = |error| writer.layout.explain(error);
        match (*self, channel) {
            (Self::LookUpChannel(installed), _) => {
                let channel = operator
                    .channel(writer.session, installed.as_ref())
                    .await
                    .map_err(explain)?;
                if installed.is_none() {
                    operator
                        .refuse_other_installation(writer.session, &channel)
                        .await?;
                }
                run.status.channel = Some(channel);
                Ok(())
            }
            (Self::EnsureGroup, Some(channel)) => operator
                .ensure_group(writer.session, &channel)
                .await
                .map_err(explain),
            (Self::EnsureGroup, None) => Err(Diagnostic::bug("The channel was not looked up.")),
            (Self::Install, _) => operator.install(&writer).await.map_err(explain),
            (Self::PauseUntil(end), _) => {
                let pause = Pause {
                    subject: operator.subscription(),
                    end,
                    reason: "OLM may still be executing an InstallPlan, which would make a deleted CSV again.",
                };
                let paused = writer.session.wait(vec![Box::new(pause)]).await;
                paused.map_err(|error| explain(error.into()))
            }
        }
    }
}

/// Without the right to write a status, the wait goes on, and ends with OLM's own words.
fn was_allowed(written: Result<(), RequestError>) -> Result<bool, RequestError> {
    match written {
        Err(error) if error.is_forbidden() => Ok(false),
        written => written.map(|()| true),
    }
}

impl Operator {
    async fn ensure_group(&self, session: &Session, channel: &Channel) -> Result<(), Error> {
        let (mut all, ours) = (
            self.read_installation(session).await?,
            group::ours(&self.namespace),
        );
        all.add_all(session, SUBSCRIPTION.all(&self.namespace), "")
            .await?;
        let is_alone = all.has(&self.subscription()) && all.of(SUBSCRIPTION).count() == 1;
        if group::choose(self, &all.of(GROUP).collect::<Vec<_>>(), channel, is_alone)?.is_none() {
            return Ok(());
        }
        // Another operator may have made it since.
        let write = |object: &mut Json| {
            if let Some(scope) = group::choose(
                self,
                Some(&*object).filter(|it| !it.is_null()).as_slice(),
                channel,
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

    /// Clears what OLM itself clears when it notices that a plan is gone, so that it makes a new one.
    async fn forget_plan(&self, session: &Session, plan: &str) -> Result<(), RequestError> {
        let cleared = |subscription: &Json| {
            let is_named = SubscriptionStatus::of(subscription).install_plan_ref.name == plan;
            is_named.then(|| serde_json::json!({"installPlanRef": null, "installplan": null, "currentCSV": null, "state": null}))
        };
        session.patch_status(&self.subscription(), cleared).await
    }

    async fn install(&self, writer: &Writer<'_>) -> Result<(), Error> {
        let session = writer.session;
        let channel = self.channel(session, self.pin()).await?;
        let mut goal = Goal {
            pin: self.pin().cloned(),
            channel,
            wait: writer.wait,
            discarded: None,
            has_resumed: false,
            may_write_status: true,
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
            let mut related = vec![subscriptions, plans, groups.required(), csvs.required()];
            related.extend(pods::watches(&self.namespace));
            let (now, mut pods) = (goal.clone(), Pods::new());
            let decide = move |subscription: &Json, seen: &RelatedObjects| {
                pods.note_earlier_failures(seen);
                match next_step(&now, subscription, seen) {
                    Step::Await(detail) => Err(Progress::pending(detail)),
                    Step::AwaitOlm(detail) => Err(Progress::unanswered(detail)),
                    Step::AwaitPods { csv, detail } => Err(pods.explain(&csv, detail, seen)),
                    Step::Done if now.wait => {
                        let csv = installed_csv(subscription, seen).name();
                        pods.await_rollout(csv, subscription, seen)
                            .map(|()| Step::Done)
                    }
                    Step::Fail(detail, grace) => Err(Progress::failed(detail, grace)),
                    step => Ok(step),
                }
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
                // The plan may only have been too new for the watch.
                Some(Step::ForgetPlan(plan)) => {
                    if session
                        .get(&PLAN.named(&self.namespace, plan))
                        .await?
                        .is_none()
                    {
                        goal.may_write_status = was_allowed(self.forget_plan(session, plan).await)?;
                    }
                }
                Some(Step::Relink(csv)) => {
                    let linked = |subscription: &Json| {
                        let is_unlinked =
                            SubscriptionStatus::of(subscription).current_csv.is_empty();
                        is_unlinked.then(|| serde_json::json!({"currentCSV": csv, "installedCSV": csv, "state": "AtLatestKnown"}))
                    };
                    goal.may_write_status =
                        was_allowed(session.patch_status(&self.subscription(), linked).await)?;
                }
                Some(Step::Resume(plan)) => {
                    let status = serde_json::json!({"phase": "Installing", "startTime": null, "message": null, "conditions": null});
                    let plan = PLAN.named(&self.namespace, plan);
                    was_allowed(session.patch_status(&plan, |_| Some(status.clone())).await)?;
                    goal.has_resumed = true;
                }
                Some(Step::Discard { plan, uid }) => {
                    let seen = serde_json::json!({"metadata": {"uid": uid}});
                    writer
                        .delete_dependents(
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
}
