//! `harmony_secret`.
//!
//! What it renders has no data, since a plan and a refresh have no write-only value. Its commit adds the data, and
//! `objects` leaves that out. No digest of a value is kept anywhere: the server's `managedFields` show an edit by hand.

mod peers;
mod spec;
mod stored;
#[cfg(test)]
mod tests;
mod values;

pub use spec::KubernetesSecret;

use harmony_engine::{
    Action, Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::actions::commit_layout;
use harmony_kubernetes::backend::{Address, Desired, Kubernetes, Objects, OnCluster};
use harmony_kubernetes::{ObjectRef, kinds};
use stored::Stored;
use tfplugin::{Diagnostic, Model, async_trait};

/// The notes that a refresh leaves for the plan, each with the keys concerned.
const GIVEN_CHANGED: &str = "given changed";
const GENERATED_CHANGED: &str = "generated changed";
const GENERATED_MISSING: &str = "generated missing";
/// The note that it was written with other arguments, as after a failed update or while its cluster was lost.
const OUTDATED: &str = "outdated";

#[derive(Model)]
pub struct Outputs {
    /// A random text that changes when a value does, and says nothing about the values. Put it in `restart_on`.
    #[tf(follows(data_wo_version, generate, generation, registry))]
    revision: String,
}

/// What a refresh has read beside the Secret.
#[derive(Default)]
pub struct Status {
    warnings: Vec<Diagnostic>,
}

impl KubernetesSecret {
    fn reference(&self) -> ObjectRef {
        kinds::SECRET.named(&self.namespace, self.name.to_string())
    }

    fn objects(&self, body: serde_json::Value) -> Objects {
        let argument = match self.data_wo_version {
            Some(_) => "data_wo_version",
            None => "name",
        };
        let loss = "Its generated values are lost, unless a peer has them. Pods that read it cannot start again.";
        let secret = Desired::new(self.reference(), argument, body)
            .withholding_data()
            .warning_of_deletion((!self.generate.is_empty()).then_some(loss));
        Objects {
            hide: stored::hide,
            ..Objects::single_stage(vec![secret], Vec::new())
        }
    }

    /// A warning for generated values that an update replaces or removes.
    fn loss_warning(&self, prior: &Self, missing: Option<&String>) -> Option<Diagnostic> {
        let dropped = prior.generate.iter().find(|it| !self.generate.contains(it));
        let detail = if self.generation != prior.generation && !prior.generate.is_empty() {
            "`generation` has changed, so every generated key gets a new value.".to_owned()
        } else if let Some(key) = dropped {
            format!("The key {key} is no longer in `generate`.")
        } else {
            let keys = missing.filter(|_| self.peer_clusters.is_empty())?;
            format!("Someone has deleted {keys}, so a new value is generated.")
        };
        Some(Diagnostic::warning(
            format!("{} loses a generated value", self.reference()),
            detail + " What was signed or encrypted with the old value can no longer be used.",
        ))
    }
}

/// The commit, with the values.
struct Write;

#[async_trait]
impl Action<KubernetesSecret> for Write {
    async fn perform(
        self: Box<Self>,
        run: &mut Run<'_, KubernetesSecret>,
    ) -> Result<(), Diagnostic> {
        let (secret, placement) = (&run.args.resource, &run.args.placement);
        let prior = run.prior.map(|prior| &prior.args.resource);
        let live = run.live().get(&secret.reference()).clone();
        let stored = Stored(&live);
        let (peers, _turn) = match values::needs_peers(secret, prior, stored) {
            true => peers::read_in_turn(run).await?,
            false => Default::default(),
        };
        let body = values::complete_body(secret, prior, stored, &peers)?;
        let layout = run.site().layout_of(placement, secret.objects(body));
        commit_layout(run, 0, layout, None, placement.wait).await
    }
}

#[async_trait]
impl Definition for KubernetesSecret {
    const TYPE: ResourceType =
        ResourceType::new("harmony_secret", include_str!("secret/manual.md")).never_tainted();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &()) -> Identity {
        Identity::new(format!("{}/{}", self.namespace, self.name))
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let stored = Stored(run.live().get(&self.reference()));
        let (missing, changed) = stored.damaged_generated_keys();
        let notes = [
            (GIVEN_CHANGED, stored.damaged_given_keys()),
            (GENERATED_CHANGED, changed),
            (GENERATED_MISSING, missing),
        ];
        let is_outdated = !stored.is_of(self);
        run.notes = notes
            .into_iter()
            .filter(|(_, keys)| !keys.is_empty())
            .map(|(note, keys)| (note.to_owned(), keys.join(", ")))
            .collect();
        run.notes
            .extend(is_outdated.then(|| (OUTDATED.to_owned(), String::new())));
        if run.goal == Goal::Refresh {
            run.status.warnings = peers::disagreements(run).await;
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        let Some(prior) = change.prior else {
            return self.given_values().map(drop);
        };
        let (old, notes) = (&prior.args.resource, prior.notes());
        if self.effective_type() == old.effective_type() {
            change.keep_in_place("type");
        } else if !change.changes("type") {
            change.replace("registry");
        }
        if !notes.is_empty() {
            change.defer("revision");
        }
        if let Some(warning) = self.loss_warning(old, notes.get(GENERATED_MISSING)) {
            change.warn(warning);
        }
        if change.is_known && (self.has_new_values(old) || notes.contains_key(GIVEN_CHANGED)) {
            self.given_values()?;
        }
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        self.objects(stored::body(self)).into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(match run.phase() {
            Phase::BeforeWrite => Step::act(Step::<Self>::Commit.name(), Write),
            _ => run.first_pending([]),
        })
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let revision = Stored(run.live().get(&self.reference())).revision();
        let drift = run.notes.iter().filter_map(|(note, keys)| {
            let what = match &**note {
                GIVEN_CHANGED => "Changed by hand, and to be written again",
                GENERATED_CHANGED => "Changed by hand, and to get a new revision",
                GENERATED_MISSING => "Deleted by hand",
                _ => return None,
            };
            Some(format!("{what}: {keys}."))
        });
        Report {
            drift: drift.collect(),
            warnings: run.status.warnings.clone(),
            ..Outputs {
                revision: revision.to_owned(),
            }
            .into()
        }
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let Address { namespace, name } = Address::of_name(&import.name);
        let reference = kinds::SECRET.named(&namespace, name);
        harmony_kubernetes::backend::import::read(import, vec![reference.clone()], |live| {
            imported(&Stored(live.needed(&reference)?).arguments())
        })
        .await
    }
}
