//! What the plan of an update refuses or warns of, from the arguments before and after.

use super::spec::RolloutStrategy;
use super::{Facts, Vllm, pod};
use harmony_workload::job;
use tfplugin::Diagnostic;

impl Vllm {
    pub(super) fn update_warnings(
        &self,
        prior: &Self,
        facts: &Facts,
        waits: bool,
    ) -> Vec<Diagnostic> {
        let warnings = [
            self.new_cache(facts),
            self.other_workload(prior, waits),
            self.lost_name(prior),
            self.stays_on_node(prior, facts),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn new_cache(&self, facts: &Facts) -> Option<Diagnostic> {
        self.cache.needs_new_claim(facts).then(|| {
            let detail = "The class and access mode of a volume cannot change. The pods move to a new volume and download \
                          the model again, and the old volume is then deleted. The API key stays.";
            Diagnostic::warning(format!("{} gets a new cache", self.name), detail).at("cache")
        })
    }

    /// For a change between one node and several.
    fn other_workload(&self, prior: &Self, waits: bool) -> Option<Diagnostic> {
        let (old, new) = (prior.workload(), self.workload());
        let detail = match self.rollout {
            _ if old == new || prior.most_replicas() == 0 => return None,
            RolloutStrategy::Recreate => format!(
                "All of its pods are stopped before {new} starts, since both could need the same GPUs. With spare GPUs, \
                 `rollout = \"surge\"` leaves no gap."
            ),
            RolloutStrategy::Surge if waits => return None,
            RolloutStrategy::Surge => {
                format!("With `wait = false` it is deleted before {new} is ready.")
            }
        };
        Some(
            Diagnostic::warning(format!("This change causes downtime for {old}"), detail)
                .at("nodes"),
        )
    }

    /// For a rollout that should leave no gap.
    fn lost_name(&self, prior: &Self) -> Option<Diagnostic> {
        let (names, old) = (
            self.served_names(),
            prior.served_names().into_iter().next()?,
        );
        (self.rollout == RolloutStrategy::Surge && !names.contains(&old)).then(|| {
            let detail = format!("Clients that ask for it get 404 from the new pods. To keep it, set `served_model_aliases = [{old:?}]`.");
            Diagnostic::warning(format!("The model will no longer be called {old:?}"), detail).at("model")
        })
    }

    fn stays_on_node(&self, prior: &Self, facts: &Facts) -> Option<Diagnostic> {
        let shares_cache = self.prefetch || self.rollout == RolloutStrategy::Surge;
        let is_same_cache = self.cache.is_single_node() && !self.cache.needs_new_claim(facts);
        (shares_cache && is_same_cache && self.node_selector != prior.node_selector).then(|| {
            let detail = "The cache is ReadWriteOnce, so a spare pod or a prefetch must run on the old pod's node. If \
                          `node_selector` now excludes that, make this change with `rollout = \"recreate\"` and without `prefetch`.";
            Diagnostic::warning(format!("{} cannot move to another node this way", self.name), detail).at("node_selector")
        })
    }

    /// The Service is written first, and drops the pods without a key at once. They would get no request for the whole download.
    pub(super) fn refuse_first_key_with_download(
        &self,
        prior: &Self,
        facts: &Facts,
    ) -> Result<(), Diagnostic> {
        let digest = |vllm: &Self| {
            let job = vllm.prefetch_job(&pod::template(vllm, facts, true))?;
            Some(job::digest(&job.body).to_owned())
        };
        if !self.prefetch
            || !self.has_api_key()
            || prior.has_api_key()
            || digest(self) == digest(prior)
        {
            return Ok(());
        }
        let detail = "This change gives the model an API key, and also runs a prefetch. Nothing would answer during the download.\n\n\
                      Apply the key, or the `expose` that brings it, and the other changes one after the other.";
        Err(Diagnostic::error("The prefetch needs an apply of its own", detail).at("prefetch"))
    }
}
