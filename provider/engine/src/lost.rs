//! Targets whose block says `lost = true`, and what the user is told about them.

use crate::resource::{Cx, noun};
use crate::site::title;
use crate::{ConnectionBlock, Definition, Prior, Site};
use tfplugin::Diagnostic;

/// The lost target of a resource.
pub(crate) struct LostHome {
    /// The name of its block.
    pub name: String,
}

impl<D: Definition> Prior<'_, D> {
    /// The resource's one target, if that is lost. A resource with several sites has none: it still
    /// asks a lost site, which may have to be stopped.
    pub(crate) async fn lost_home(&self, cx: &Cx<D>) -> Option<LostHome> {
        let home = self.home()?;
        let name = cx
            .provider
            .lost_home(home.block.as_deref(), home.server)
            .await?;
        Some(LostHome {
            name: name.to_owned(),
        })
    }
}

impl LostHome {
    /// The warning of an update.
    pub fn not_applied<D: Definition>(&self, prior: &Prior<'_, D>) -> Diagnostic {
        let detail = format!(
            "The {} {:?} is marked lost, so the new arguments are only stored. They are planned \
             again once `lost` is removed.",
            noun::<D>(),
            self.name
        );
        Diagnostic::warning(
            format!("The change of {} is not applied", prior.name()),
            detail,
        )
    }

    /// The warning of a destroy.
    pub fn forgotten<D: Definition>(&self, prior: &Prior<'_, D>) -> Diagnostic {
        let objects: Vec<_> = prior
            .tracking
            .objects
            .keys()
            .map(|key| title::<D>(key))
            .collect();
        let detail = format!(
            "The {} {:?} is marked lost, so nothing is deleted. If it comes back, these are still \
             there: {}.",
            noun::<D>(),
            self.name,
            objects.join(", ")
        );
        Diagnostic::warning(format!("{} is only forgotten", prior.name()), detail)
    }
}

/// The error of what cannot be done on the lost block with this name.
pub(crate) fn refusal<T: ConnectionBlock>(name: &str) -> Diagnostic {
    let (noun, block) = (T::NOUN, T::BLOCK);
    let detail = format!(
        "Nothing is read, created or replaced there. Choose another {noun} or, once it is back, \
         remove `lost = true` from its `{block}` block."
    );
    Diagnostic::error(format!("The {noun} {name:?} is marked lost"), detail)
}

/// The warning for one of several sites that is lost, does not answer, and leaves the state.
pub(crate) fn site_forgotten<D: Definition>(site: &Site<D>) -> Diagnostic {
    let objects: Vec<_> = site
        .desired
        .owned()
        .map(|object| title::<D>(&object.key))
        .collect();
    let detail = format!(
        "It is lost and does not answer, so nothing was deleted there. If it comes back, these \
         still run, and may take writes: {}. Delete them by hand.",
        objects.join(", ")
    );
    Diagnostic::warning(format!("Site {:?} was only forgotten", site.name), detail)
}
