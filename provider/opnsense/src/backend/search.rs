//! Finding resources by the marks on their items.

use super::Opnsense;
use crate::{Mark, Scope, unkey};
use async_trait::async_trait;
use harmony_engine::{Found, NamePart, ResourceType, Search, SearchQuery};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const NAME: NamePart = NamePart::required("name", "Its `name`, or the address of a virtual IP.");

#[async_trait]
impl Search for Opnsense {
    type Scope = &'static Scope;

    fn name_parts(_: &ResourceType) -> &'static [NamePart] {
        &[NAME]
    }

    fn split_name(_: &ResourceType, name: &str) -> Option<Vec<String>> {
        Some(vec![name.to_owned()])
    }

    async fn search(&self, query: SearchQuery<'_, Self>) -> Result<Vec<Found>, Diagnostic> {
        let snapshot = self.read_scope(query.scope).await?;
        let marked = snapshot.items.iter().filter_map(|item| {
            let mark = Mark::on(item).filter(|mark| !mark.is_marker())?;
            // Only a mark in a description spells the name out, and every resource has one.
            let (_, rest) = item
                .get(item.kind.mark)
                .split_once(&format!(":{}:", mark.owner))?;
            let name = unkey(rest).into_iter().next()?;
            mark.is_of(query.scope.mark_type, &name)
                .then_some((name, mark.owner))
        });
        let resources = BTreeMap::from_iter(marked).into_iter();
        Ok(resources
            .map(|(name, owner_id)| Found { name, owner_id })
            .collect())
    }
}
