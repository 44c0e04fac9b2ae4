//! What a create finds under its names, for the engine to judge.

use super::Live;
use super::layout::Layout;
use super::stamps::Stamps;
use harmony_engine::adoption::{Adoption, Create, Found, Refusal};
use harmony_engine::{Ownership, protection};
use tfplugin::Diagnostic;

/// Sorts the live objects of each site by whether its layout names them.
pub fn found<'a>(sites: impl IntoIterator<Item = (&'a Layout, &'a Live)>) -> Found {
    let mut found = Found::default();
    for (layout, live) in sites {
        for (reference, object) in live
            .0
            .iter()
            .filter(|(reference, _)| !layout.is_shared(reference))
        {
            let list = if layout.keeps(reference) {
                &mut found.named
            } else {
                &mut found.unnamed
            };
            list.push(layout.info(reference, object));
        }
    }
    found
}

/// The create of the resource with this layout.
pub fn create(layout: &Layout, is_named_after_objects: bool) -> Result<Create<'_>, Diagnostic> {
    Ok(Create {
        type_name: layout.import.0,
        id: &layout.import.1,
        resource: &layout.resource,
        is_named_after_objects,
        adopts_finished: harmony_engine::adoption::is_allowed_by_environment()?,
    })
}

/// Judges what is at the sites.
pub fn judge(create: &Create<'_>, sites: &[(&Layout, &Live)]) -> Result<Adoption, Refusal> {
    let adoption = create.judge(&found(sites.iter().copied()))?;
    for (layout, live) in sites {
        protection::refuse_lowering_by_create(layout.unprotected(live).iter())?;
    }
    Ok(adoption)
}

/// The rights and stamps of a create with this `owner_id` at one site. Drops from `live` what the
/// layout does not name.
pub fn begin(
    adoption: &Adoption,
    owner_id: &str,
    layout: &Layout,
    live: &mut Live,
) -> (Ownership, Stamps) {
    live.0
        .retain(|reference, _| layout.get(reference).is_some());
    let keys = layout
        .owned()
        .map(|object| object.reference.key())
        .collect();
    let ownership = Ownership {
        owner_id: owner_id.to_owned(),
        imported: Default::default(),
        adopted: adoption.at_site(keys),
        is_protected: layout.is_protected,
    };
    let creates = adoption
        .owner_ids
        .iter()
        .cloned()
        .chain([owner_id.to_owned()]);
    let stamps = Stamps {
        owner_id: adoption
            .owner_ids
            .first()
            .map_or(owner_id, String::as_str)
            .to_owned(),
        unfinished_creates: if adoption.is_finished {
            Default::default()
        } else {
            creates.collect()
        },
        running_create: Some(owner_id.to_owned()),
    };
    (ownership, stamps)
}
