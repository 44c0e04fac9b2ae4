//! The actions of an installation that ask the catalog or follow OLM.

use super::decide::{Goal, Step, next_step};
use super::package::Channel;
use super::steps::NO_COPIES;
use super::{Operator, group};
use crate::olm::{CSV, GROUP, PLAN, SUBSCRIPTION};
use harmony_engine::{Action, Run};
use harmony_kubernetes::Session;
use harmony_kubernetes::backend::{Error, Writer, actions};
use harmony_kubernetes::wait::{Progress, RelatedObjects, RelatedWatch};
use semver::Version;
use serde_json::Value as Json;
use tfplugin::{Diagnostic, async_trait};

pub enum Installation {
    /// Asks the catalog what it offers for this installed version.
    LookUpChannel(Option<Version>),
    /// Makes sure that the namespace has an OperatorGroup which fits.
    EnsureGroup,
    /// Approves or discards InstallPlans until the wanted version is installed.
    Install,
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
                run.status.channel = Some(channel);
                Ok(())
            }
            (Self::EnsureGroup, Some(channel)) => operator
                .ensure_group(writer.session, &channel)
                .await
                .map_err(explain),
            (Self::EnsureGroup, None) => Err(Diagnostic::bug("The channel was not looked up.")),
            (Self::Install, _) => operator.install(&writer).await.map_err(explain),
        }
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

    async fn install(&self, writer: &Writer<'_>) -> Result<(), Error> {
        let session = writer.session;
        let channel = self.channel(session, self.pin()).await?;
        let mut goal = Goal {
            pin: self.pin().cloned(),
            channel,
            wait: writer.wait,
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
