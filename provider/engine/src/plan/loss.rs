//! What a plan would delete, and whether it may.

use crate::backend::{Layout, Review};
use crate::moves::Planned;
use crate::objects::{self, STILL_PROTECTED, Texts};
use crate::resource::Cx;
use crate::site::{Desired, LayoutOf, title};
use crate::{Definition, Placement, Prior, Record, SiteChoice, protection};
use tfplugin::Diagnostic;

/// One site of the state.
pub(super) struct StoredSite<'a, D: Definition> {
    pub choice: SiteChoice,
    pub record: &'a Record,
    /// What was applied last.
    pub before: Desired<D>,
    /// Its part of `objects`.
    pub texts: Texts,
}

pub(super) fn stored_sites<'a, D: Definition>(
    prior: &'a Prior<'_, D>,
) -> Result<Vec<StoredSite<'a, D>>, Diagnostic> {
    let all_facts = prior.facts()?;
    let site = |choice: SiteChoice| {
        let record = prior.tracking.records.get(&choice.name)?;
        let before = Desired::render(prior.args, &choice.name, &all_facts, record);
        Some(StoredSite {
            texts: objects::of_site(&choice.name, &prior.tracking.objects),
            choice,
            record,
            before,
        })
    };
    Ok(prior
        .args
        .placement
        .sites()
        .into_iter()
        .filter_map(site)
        .collect())
}

impl<D: Definition> StoredSite<'_, D> {
    /// The keys of the objects that may exist there. One text for the whole site hides which do.
    fn existing(&self) -> Vec<&str> {
        match self.texts.contains_key("") {
            true => self.before.owned().map(|object| &*object.key).collect(),
            false => self.texts.keys().map(String::as_str).collect(),
        }
    }

    /// Those that are deleted if the site is to have `after`, or with `None` nothing.
    fn to_delete(&self, after: Option<&Desired<D>>) -> Vec<&str> {
        let is_shared = |key: &str| self.before.get(key).is_some_and(|object| object.is_shared);
        let mut keys = self.existing();
        keys.retain(|key| after.is_none_or(|after| !after.keeps(key)) && !is_shared(key));
        keys
    }

    fn is_protected(&self, key: &str) -> bool {
        let desired = self.before.get(key).and_then(|object| object.protection);
        // A note in the text for the whole site is about those of its objects that hold data.
        let text = self
            .texts
            .get(if desired.is_some() && self.texts.contains_key("") {
                ""
            } else {
                key
            });
        desired == Some(true) || text.is_some_and(|text| objects::has_note(text, STILL_PROTECTED))
    }

    /// Refuses a `change` that deletes protected data.
    pub fn refuse_loss(&self, change: &str, after: Option<&Desired<D>>) -> Result<(), Diagnostic> {
        if let Some(key) = self
            .to_delete(after)
            .iter()
            .find(|key| self.is_protected(key))
        {
            let data = title::<D>(key);
            // A name that is taken from the first object would point at the wrong one.
            let subject = if D::TYPE.is_named_after_objects {
                &data
            } else {
                &self.before.header.name
            };
            return Err(protection::planned_loss(subject, change, &data));
        }
        match (&self.before.destroy_refusal, after) {
            (Some(refusal), None) => Err(refusal.clone()),
            _ => Ok(()),
        }
    }

    /// Refuses to lower the protection of data that an import brought in.
    pub fn refuse_lowering(&self, after: &Desired<D>) -> Result<(), Diagnostic> {
        let is_imported = |key: &str| {
            self.record.imported_data.is_some() || self.record.imported.contains_key(key)
        };
        let is_lowered = |key: &&str| {
            let [before, after] = [&self.before, after]
                .map(|desired| desired.get(key).and_then(|object| object.protection));
            is_imported(key) && before == Some(true) && after == Some(false)
        };
        match self.existing().into_iter().find(is_lowered) {
            Some(key) => Err(protection::lowering_after_import(title::<D>(key))),
            None => Ok(()),
        }
    }

    /// Notes what the plan deletes here, and refuses it if another resource of the plan names that.
    pub fn note_deletions(&self, cx: &Cx<D>, after: Option<&Desired<D>>) -> Result<(), Diagnostic> {
        let Some(by) = planned(cx, &self.choice, &self.before, after.is_none()) else {
            return Ok(());
        };
        let mut names = self
            .to_delete(after)
            .into_iter()
            .filter_map(LayoutOf::<D>::name);
        names.try_for_each(|name| cx.provider.planned.delete(&by, name.unique, name.title))
    }

    /// Shows the backend's warnings about a destroy or a replacement.
    pub fn review_destroy(&self, cx: &Cx<D>, is_replacement: bool) -> Result<(), Diagnostic> {
        let review = Review {
            before: Some(&self.before.layout),
            after: None,
            is_replacement,
            stored: &self.texts,
            planned: &Texts::new(),
            unknown: &[],
        };
        Layout::review(review)?
            .warnings
            .into_iter()
            .for_each(|warning| cx.warn(warning));
        Ok(())
    }
}

/// Notes what a plan names at a site, and refuses it if another resource of the plan deletes or claims that.
pub(super) fn note_names<D: Definition>(
    cx: &Cx<D>,
    choice: &SiteChoice,
    desired: &Desired<D>,
    is_create: bool,
) -> Result<(), Diagnostic> {
    let Some(by) = planned(cx, choice, desired, is_create) else {
        return Ok(());
    };
    for claim in desired.layout.claims() {
        let resource = desired.header.resource();
        cx.provider.claims.note(&by.target, &resource, claim)?;
    }
    let names = desired
        .owned()
        .filter_map(|object| LayoutOf::<D>::name(&object.key));
    names
        .flat_map(|name| [name.unique, name.alternative])
        .try_for_each(|name| cx.provider.planned.name(&by, name))
}

/// `None` while the site's block is unknown.
fn planned<D: Definition>(
    cx: &Cx<D>,
    choice: &SiteChoice,
    desired: &Desired<D>,
    is_whole: bool,
) -> Option<Planned> {
    let target = cx
        .provider
        .select(choice.block.as_deref())
        .ok()??
        .name
        .clone();
    let has_own_name = !D::TYPE.is_named_after_objects;
    Some(Planned {
        target,
        whole_resource: (is_whole && has_own_name).then(|| desired.header.resource()),
    })
}
