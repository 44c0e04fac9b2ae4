//! The list resource of every resource type.

use crate::backend::Access;
use crate::identity::{self, text};
use crate::resource::{BlockOf, Cx, noun};
use crate::{
    Advisor, Backend, BackendOf, ConnectionBlock, Found, Managed, Placement, Search, SearchQuery,
    Searchable,
};
use async_trait::async_trait;
use futures::future::try_join_all;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::schema::{Attribute, Block};
use tfplugin::{Context, Diagnostic, ListResource, Listed, State, Value};

const NAMESPACE: &str = "namespace";

#[async_trait]
impl<D: Searchable, P: Advisor<D>> ListResource for Managed<D, P> {
    fn identity_block() -> Block {
        identity::schema::<D>()
    }

    fn identity(state: &Value) -> Option<Value> {
        identity::of_state::<D>(state)
    }

    async fn import_identity(cx: &Context<P>, identity: &Value) -> Result<State<Self>, Diagnostic> {
        let (blocks, name) = identity::decode::<D>(identity)?;
        Self::import_named(cx, blocks, name).await
    }

    fn filter_block() -> Block {
        let (noun, block) = (noun::<D>(), BlockOf::<D>::BLOCK);
        let target = format!(
            "Finds only those on the {noun} of this `{block}` block. Default: every block that is not lost."
        );
        let namespace = "Finds only those with objects in this namespace, and needs no permission \
                         outside it. Default: every namespace.";
        let mut attributes = vec![Attribute::of::<Option<String>>(noun, &target)];
        if D::TYPE.has_namespace {
            attributes.push(Attribute::of::<Option<String>>(NAMESPACE, namespace));
        }
        Block {
            description: format!(
                "Finds each `{}` that harmony made, in any workspace.\n\nIt runs in \
                 [`terraform query`](../guides/import.md#finding-what-harmony-made).",
                D::TYPE.name
            ),
            attributes,
            blocks: Vec::new(),
        }
    }

    fn check_filter(filter: &Value) -> Result<(), Diagnostic> {
        [noun::<D>(), NAMESPACE].into_iter().try_for_each(|argument| {
            match text(filter.get(argument)) {
                Some(name) if name.is_empty() || name.contains('/') => Diagnostic::invalid(
                    argument,
                    format!("Expected the name of a {argument}, not {name:?}. Leave it out to search all."),
                ),
                _ => Ok(()),
            }
        })
    }

    async fn list(cx: &Context<P>, filter: &Value) -> Result<Vec<Listed>, Diagnostic> {
        list::<D>(&cx.part(), filter).await
    }
}

async fn list<D: Searchable>(cx: &Cx<D>, filter: &Value) -> Result<Vec<Listed>, Diagnostic> {
    let (chosen, namespace) = (text(filter.get(noun::<D>())), text(filter.get(NAMESPACE)));
    let blocks = blocks_to_search::<D>(cx, chosen.as_deref())?;
    let searches = blocks
        .iter()
        .map(|block| search::<D>(cx, block.as_deref(), namespace.as_deref()));
    let answers = try_join_all(searches).await?;

    // The blocks of each resource, by its name and what tells it from others of that name.
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    let mut seen = BTreeSet::new();
    for (block, (url, all)) in blocks.into_iter().zip(answers) {
        for Found { name, owner_id } in all {
            // Two blocks may lead to one target.
            if seen.insert((url.clone(), name.clone())) {
                let instance = if D::Placement::HAS_SITES {
                    Some(owner_id)
                } else {
                    block.clone()
                };
                resources
                    .entry((name, instance))
                    .or_default()
                    .push(block.clone());
            }
        }
    }
    resources.retain(|_, blocks| chosen.is_none() || blocks.contains(&chosen));
    let listed = |((name, _), blocks): ((String, _), Vec<Option<String>>)| {
        let targets = Vec::from_iter(blocks.iter().flatten().cloned()).join(", ");
        Some(Listed {
            identity: identity::encode::<D>(blocks, &name)?,
            display_name: if targets.is_empty() {
                name
            } else {
                format!("{name} on {targets}")
            },
        })
    };
    Ok(resources.into_iter().filter_map(listed).collect())
}

/// The blocks, as the arguments of a resource would name them.
fn blocks_to_search<D: Searchable>(
    cx: &Cx<D>,
    chosen: Option<&str>,
) -> Result<Vec<Option<String>>, Diagnostic> {
    if chosen.is_some() {
        cx.provider.refuse_lost(chosen)?;
        // The other sites of a resource are on other blocks.
        if !D::Placement::HAS_SITES {
            return Ok(vec![chosen.map(Into::into)]);
        }
    }
    let entries = cx.provider.entries()?;
    let needs_names = entries.len() > 1 || D::Placement::HAS_SITES;
    let mut blocks = Vec::new();
    for entry in entries {
        if entry.is_lost {
            cx.warn(Diagnostic::warning(
                format!("The {} {:?} was not searched", noun::<D>(), entry.name),
                "It is marked lost.",
            ));
        } else {
            blocks.push(needs_names.then(|| entry.name.clone()));
        }
    }
    Ok(blocks)
}

/// The URL of a block's target, and what is there.
async fn search<D: Searchable>(
    cx: &Cx<D>,
    block: Option<&str>,
    namespace: Option<&str>,
) -> Result<(String, Vec<Found>), Diagnostic> {
    let handle = cx.provider.require(block).await?;
    let settings = cx
        .provider
        .block_of(&handle)
        .ok_or_else(|| cx.provider.not_known_yet())?;
    let url = BlockOf::<D>::url(&handle).to_owned();
    let backend = BackendOf::<D>::open(settings, handle, &cx.stop, Access::Read);
    let query = SearchQuery {
        type_name: D::TYPE.name,
        scope: &D::scope(),
        namespace,
        warn: &|warning| cx.warn(warning),
    };
    Ok((url, backend.search(query).await?))
}
