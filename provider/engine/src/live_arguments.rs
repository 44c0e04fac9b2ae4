//! Arguments that stand for a value which someone else has changed. A refresh reports the live value in
//! them, which is what lets `ignore_changes` keep it.

mod candidates;
mod compare;
mod merge;

pub(crate) use compare::only_follows;

use crate::backend::Layout;
use crate::imported::{from_json, to_json};
use crate::objects::Texts;
use crate::private::Private;
use crate::site::{Desired, LayoutOf};
use crate::{Args, Definition, Placement, Prior, Run, Site};
use candidates::{Candidate, collect, only_needed, with};
use compare::{accounted_for, as_json, stray_objects};
use merge::with_edits;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tfplugin::{Model, Path, Value};

impl Private {
    /// The state's `values`, with each argument as it was last written.
    pub(crate) fn as_written(&self, values: &Value) -> Value {
        let mut values = values.clone();
        for (argument, value) in &self.written_arguments {
            values.set(argument, from_json(value));
        }
        values
    }

    /// Notes that `written` was written, while the state has `stored`.
    pub(crate) fn note_arguments(&mut self, written: &Value, stored: &Value) {
        self.written_arguments.clear();
        if let Value::Map(arguments) = written {
            let differing = arguments
                .iter()
                .filter(|(name, value)| stored.get(name) != *value);
            self.written_arguments
                .extend(differing.map(|(name, value)| (name.clone(), to_json(value))));
        }
    }
}

impl<D: Definition> Run<'_, D> {
    /// The `values` of its arguments, with [`Definition::observed_arguments`]. `None` if there are none.
    pub(crate) fn observed_arguments(&self, values: &Value) -> Option<Value> {
        let mut observed = values.clone();
        for (argument, value) in self.args.resource.observed_arguments(self) {
            observed.set(argument, value);
        }
        (observed != *values).then_some(observed)
    }

    /// The `values` of `args`, with the live value in each argument that someone else has changed.
    /// `None` if there is none. `args` are the stored ones, from which an update has rendered `before`.
    pub(crate) fn live_arguments(
        &self,
        args: &Args<D>,
        values: &Value,
        private: &Private,
    ) -> Option<Value> {
        let mut answering = self
            .sites
            .iter()
            .filter(|it| it.backend.is_ok() && !it.is_lost);
        answering.find_map(|site| site.live_arguments(args, values, private, &self.all_facts()))
    }

    /// The `planned` values, with the live one in each argument that the plan leaves as it is and that
    /// someone has changed since, as an autoscaler does. The plan did not show undoing that.
    pub(crate) fn with_edits_since_plan(
        &self,
        prior: &Prior<'_, D>,
        planned: &Value,
    ) -> Option<Value> {
        let live = self.live_arguments(prior.args, prior.values, &prior.private)?;
        let edited = with_edits(planned, prior.values, &live);

        // What is only spelled otherwise would show as a change in the next plan.
        let (all_facts, mask_key) = (self.all_facts(), &prior.private.mask_key);
        let texts = |values: &Value| self.site().planned_texts(values, &all_facts, mask_key);
        let (wanted, mut candidates) = (texts(&edited)?, Vec::new());
        // Which objects exist is always as the plan has shown it.
        let essential = |key: &&String| !LayoutOf::<D>::is_incidental(key);
        let shown = texts(planned)?;
        if !(wanted.keys().filter(essential)).eq(shown.keys().filter(essential)) {
            return None;
        }
        collect(
            &Args::<D>::block(),
            &Path::default(),
            planned,
            &edited,
            &mut candidates,
        );
        let kept = only_needed(candidates, |candidates| {
            Some(texts(&with(planned, candidates))? == wanted)
        })?;
        (!kept.is_empty()).then(|| with(planned, &kept))
    }
}

impl<D: Definition> Site<D> {
    /// The texts that these arguments render here; `None` if they are not valid.
    fn planned_texts(
        &self,
        values: &Value,
        all_facts: &BTreeMap<String, D::Facts>,
        mask_key: &[u8],
    ) -> Option<Texts> {
        let args = Args::<D>::from_stored(values).ok()?;
        let desired = Desired::render(&args, &self.name, all_facts, &self.record);
        Some(desired.layout.planned(mask_key))
    }

    fn live_arguments(
        &self,
        args: &Args<D>,
        values: &Value,
        private: &Private,
        all_facts: &BTreeMap<String, D::Facts>,
    ) -> Option<Value> {
        let (layout, key) = (
            &self.before.as_ref().unwrap_or(&self.desired).layout,
            &private.mask_key,
        );
        let edited = layout.edited(
            &self.live,
            &self.written,
            key,
            !private.is_update_unfinished,
        )?;
        let block = Args::<D>::block();
        let own = args.resource.arguments_of(&edited);
        let mut live = Value::merged([
            values.clone(),
            own.as_ref().map(Model::encode).unwrap_or_default(),
            args.placement.arguments_of(&edited),
        ]);
        block.spell_as_configured(&mut live);

        // The objects do not show every argument, and spell some in their own way. So a candidate is
        // kept only if, without it, the arguments account for less of the drift or render more stray objects.
        let seen = as_json(&layout.compare(&self.live, &self.written, key));
        let written = as_json(&layout.planned(key));
        let mut candidates = Vec::new();
        collect(&block, &Path::default(), values, &live, &mut candidates);
        let score = |candidates: &mut dyn Iterator<Item = &Candidate>| {
            let trial = as_json(&self.planned_texts(&with(values, candidates), all_facts, key)?);
            let strays = stray_objects(&seen, &written, &trial);
            Some((
                accounted_for(&seen, &written, &trial),
                Reverse(
                    strays
                        .filter(|key| !LayoutOf::<D>::is_incidental(key))
                        .count(),
                ),
            ))
        };
        let kept = only_needed(candidates, score)?;
        // An ignored value must never make an apply create or delete an object.
        let (_, Reverse(strays)) = score(&mut kept.iter())?;
        (!kept.is_empty() && strays == 0).then(|| with(values, &kept))
    }
}
