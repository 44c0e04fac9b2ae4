//! Changing a policy that NMState is busy with, and taking a bond apart: deleting its policy undoes nothing.

use super::enacted::{self, Settled};
use super::{Bond, ENACTMENT, NODE_STATE, POLICY, connectivity, state};
use crate::lifecycle::{Error, Facts, Live, Run, Steps};
use crate::types::OnDestroy;
use harmony_kubernetes::{Object, Session, kinds};
use serde_json::Value as Json;
use tfplugin::{Diagnostic, async_trait};

impl Bond {
    async fn make_way(&self, run: &mut Run<'_>, next: &Json) -> Result<(), Error> {
        let policy = run.live.get(&self.reference());
        if !policy.is_null() && next != &policy["spec"] && !enacted::is_settled(policy) {
            run.session
                .wait(vec![Box::new(Settled(self.reference()))])
                .await?;
        }
        Ok(())
    }

    /// Two policies for one interface of one node undo each other at every reboot.
    async fn refuse_conflicting_policy(&self, session: &Session) -> Result<(), Error> {
        let (all, nodes) = (
            session.list(&POLICY.all("")).await?,
            session
                .select(&kinds::NODE.all(""), &self.enacted().nodes)
                .await?,
        );
        for other in all
            .iter()
            .filter(|other| other.name() != &**self.name && !other.is_terminating())
        {
            let selects = |node: &&Json| {
                other
                    .at("/spec/nodeSelector")
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(key, value)| node["metadata"]["labels"][key] == *value)
            };
            let theirs = other.item(
                "/spec/desiredState/interfaces",
                "name",
                &self.interface.to_string(),
            );
            if let Some(node) = nodes
                .iter()
                .find(selects)
                .filter(|_| theirs["type"] == "bond")
            {
                let summary = format!(
                    "Policy {} already configures {} on node {}",
                    other.name(),
                    self.interface,
                    node.name()
                );
                return Err(Diagnostic::error(
                    summary,
                    "Import that policy or delete it, or choose another `interface`.",
                )
                .at("interface")
                .into());
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Steps for Bond {
    async fn consult(&self, session: &Session, _: &Live) -> Result<Live, Error> {
        let mut all = Live::default();
        all.add_all(
            session,
            ENACTMENT.all(""),
            &enacted::labels(&self.reference()),
        )
        .await?;
        if self.on_destroy == OnDestroy::Remove {
            all.add_all(session, kinds::NODE.all(""), &self.enacted().nodes)
                .await?;
            let states = all
                .of(kinds::NODE)
                .map(|node| NODE_STATE.named("", node.name()))
                .collect();
            all.0.extend(Live::fetch(session, states).await?.0);
        }
        Ok(all)
    }

    fn concern(&self, all: &Live) -> Option<Diagnostic> {
        let failure = all
            .of(ENACTMENT)
            .find_map(|enactment| enacted::failure(enactment, all.get(&self.reference())))?;
        Some(Diagnostic::warning(
            format!("The policy {} has failed", self.name),
            failure,
        ))
    }

    async fn before_write(&self, run: &mut Run<'_>) -> Result<(), Error> {
        let (existing, next) = (
            run.live.get(&self.reference()),
            self.policy(state::present(self)).body["spec"].take(),
        );
        let [old, new] = [&existing["spec"], &next]
            .map(|spec| spec.at("/desiredState/interfaces/0/link-aggregation"));
        let dropped: Vec<_> = old["options"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| new["options"][name].is_null())
            .collect();
        if let Some((name, value)) = dropped.first().filter(|_| old["mode"] == new["mode"]) {
            let detail = format!(
                "NMState keeps an option that leaves the policy. To change it from {value}, give its new value."
            );
            (run.warn)(
                Diagnostic::warning(format!("The nodes keep their {name}"), detail).at("options"),
            );
        }
        if existing.is_null()
            && run
                .session
                .select(&kinds::NODE.all(""), &self.enacted().nodes)
                .await?
                .is_empty()
            && run.wait
        {
            let argument = if self.node.is_some() {
                "node"
            } else {
                "node_selector"
            };
            let detail = "`node` is the value of a node's label kubernetes.io/hostname. For nodes that have yet to join, set `wait = false`.";
            return Err(Diagnostic::error(
                format!("{} {}", enacted::NO_NODE, self.enacted().nodes),
                detail,
            )
            .at(argument)
            .into());
        }
        if existing.is_null() {
            self.refuse_conflicting_policy(run.session).await?;
        }
        self.make_way(run, &next).await
    }

    async fn before_delete(&self, run: &mut Run<'_>) -> Result<(), Error> {
        if self.on_destroy == OnDestroy::Keep || !run.live.has(&self.reference()) {
            return Ok(());
        }
        let (all, mut facts) = (self.consult(run.session, run.live).await?, Facts::new());
        connectivity::learn(self, &all, &mut facts);
        connectivity::check(self, &facts)?;
        if all.of(kinds::NODE).next().is_none() {
            return Ok(());
        }
        let removal = self.policy(state::absent(self));
        self.make_way(run, &removal.body["spec"]).await?;
        run.rewrite(&removal).await?;
        // Also with `wait = false`: a node that has not seen the change when the policy goes keeps its bond.
        Ok(run.session.wait(vec![Box::new(self.enacted())]).await?)
    }
}
