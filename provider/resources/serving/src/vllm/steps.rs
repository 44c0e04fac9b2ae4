//! What must go before an apply can write the rendered objects.

use super::Vllm;
use super::render::Names;
use super::spec::RolloutStrategy;
use harmony_engine::{Goal, Phase, Run, Step};
use harmony_kubernetes::backend::actions::{make_room, remake};
use harmony_workload::job;
use tfplugin::Diagnostic;

impl Vllm {
    pub(super) fn steps(&self, run: &Run<'_, Self>) -> Vec<Step<Self>> {
        let (names, layout, mut steps) =
            (Names::at(&self.address()), run.site().layout(), Vec::new());
        if run.phase() != Phase::BeforeWrite {
            return steps;
        }
        let prefetch = names.prefetch;
        if job::is_in_the_way(run.live().get(&prefetch), &layout.body(&prefetch)) {
            steps.push(remake(format!("delete the earlier {prefetch}"), prefetch));
        }
        // The commit deletes a workload of the other kind only when the new one is ready, which needs spare GPUs.
        let other = if self.nodes == 1 {
            names.groups
        } else {
            names.deployment
        };
        if let Some(successor) = layout.get(&self.workload())
            && run.goal == Goal::Update
            && self.rollout == RolloutStrategy::Recreate
            && run.live().has(&other)
        {
            steps.push(make_room(
                format!("delete {other}"),
                other,
                successor.clone(),
            ));
        }
        steps
    }

    /// For a change between one node and several.
    pub(super) fn switch_warning(&self, prior: &Self) -> Option<Diagnostic> {
        let (old, new) = (prior.workload(), self.workload());
        (old != new && self.rollout == RolloutStrategy::Recreate && prior.most_replicas() > 0).then(|| {
            let detail = format!(
                "All of its pods are stopped before {new} starts, since both could need the same GPUs. With spare GPUs, \
                 `rollout = \"surge\"` leaves no gap."
            );
            Diagnostic::warning(format!("This change causes downtime for {old}"), detail).at("nodes")
        })
    }
}
