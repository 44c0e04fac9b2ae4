//! The list of what a provider offers.

use crate::handler::{
    ActionHandler, FunctionHandler, ListHandler, LookupHandler, ResourceHandler, Typed,
};
use crate::{Action, DataSource, Function, ListResource, Provider, Provides, Resource};
use std::collections::BTreeMap;

/// A provider's resources, data sources, ephemeral resources, functions and actions.
pub struct Catalog<P> {
    pub(crate) resources: BTreeMap<&'static str, Box<dyn ResourceHandler<P>>>,
    pub(crate) lists: BTreeMap<&'static str, Box<dyn ListHandler<P>>>,
    pub(crate) data_sources: BTreeMap<&'static str, Box<dyn LookupHandler<P>>>,
    pub(crate) ephemerals: BTreeMap<&'static str, Box<dyn LookupHandler<P>>>,
    pub(crate) functions: BTreeMap<&'static str, Box<dyn FunctionHandler>>,
    pub(crate) actions: BTreeMap<&'static str, Box<dyn ActionHandler<P>>>,
}

impl<P> Default for Catalog<P> {
    fn default() -> Self {
        Self {
            resources: BTreeMap::new(),
            lists: BTreeMap::new(),
            data_sources: BTreeMap::new(),
            ephemerals: BTreeMap::new(),
            functions: BTreeMap::new(),
            actions: BTreeMap::new(),
        }
    }
}

impl<P: Provider> Catalog<P> {
    /// Adds a managed resource.
    pub fn resource<R: Resource>(mut self) -> Self
    where
        P: Provides<R::Provider>,
    {
        self.resources
            .insert(R::NAME, Box::new(Typed::<R>::default()));
        self
    }

    /// Adds a managed resource with its identity and its list resource.
    pub fn listed_resource<R: ListResource>(mut self) -> Self
    where
        P: Provides<R::Provider>,
    {
        self.lists.insert(R::NAME, Box::new(Typed::<R>::default()));
        self.resource::<R>()
    }

    /// Adds a data source.
    pub fn data_source<D: DataSource>(mut self) -> Self
    where
        P: Provides<D::Provider>,
    {
        self.data_sources
            .insert(D::NAME, Box::new(Typed::<D>::default()));
        self
    }

    /// Adds an ephemeral resource: a look-up whose result enters neither plan nor state.
    pub fn ephemeral<D: DataSource>(mut self) -> Self
    where
        P: Provides<D::Provider>,
    {
        self.ephemerals
            .insert(D::NAME, Box::new(Typed::<D>::default()));
        self
    }

    /// Adds an action.
    pub fn action<A: Action>(mut self) -> Self
    where
        P: Provides<A::Provider>,
    {
        self.actions
            .insert(A::NAME, Box::new(Typed::<A>::default()));
        self
    }

    /// Adds a function.
    pub fn function<F: Function>(mut self) -> Self {
        self.functions
            .insert(F::NAME, Box::new(Typed::<F>::default()));
        self
    }
}
