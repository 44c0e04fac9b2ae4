//! Where a resource lives, and its import id.

use std::fmt;
use tfplugin::Diagnostic;

/// The place of a resource within a cluster.
#[derive(Clone, Debug)]
pub struct Address {
    /// Empty if it has none.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Address {
    /// A name in a namespace.
    pub fn new(namespace: impl ToString, name: impl ToString) -> Self {
        Self {
            namespace: namespace.to_string(),
            name: name.to_string(),
        }
    }

    /// Reads what [`fmt::Display`] gives.
    pub fn of_name(name: &str) -> Self {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Self::new(namespace, name)
    }

    /// For the import of a resource that a cluster has only once: refuses any other name.
    pub fn must_be(&self, name: &str) -> Result<(), Diagnostic> {
        match self.name == name {
            true => Ok(()),
            false => Err(Diagnostic::error(
                "Invalid id",
                format!("Expected [cluster/]{name}, not {:?}.", self.name),
            )),
        }
    }

    /// Reads an id, and gives the cluster that it names as well.
    pub fn parse(id: &str, namespaced: bool) -> Result<(Option<String>, Self), Diagnostic> {
        let parts: Vec<_> = id.split('/').collect();
        let (cluster, namespace, name) = match (namespaced, &parts[..]) {
            _ if parts
                .iter()
                .any(|part| part.is_empty() || part.starts_with('.')) =>
            {
                (None, "", "")
            }
            (true, [namespace, name]) => (None, *namespace, *name),
            (true, [cluster, namespace, name]) => (Some(*cluster), *namespace, *name),
            (false, [name]) => (None, "", *name),
            (false, [cluster, name]) => (Some(*cluster), "", *name),
            _ => (None, "", ""),
        };
        if name.is_empty() {
            let form = if namespaced {
                "[cluster/]namespace/name"
            } else {
                "[cluster/]name"
            };
            return Err(Diagnostic::error(
                "Invalid id",
                format!("Expected {form}, not {id:?}."),
            ));
        }
        Ok((
            cluster.map(Into::into),
            Self {
                namespace: namespace.into(),
                name: name.into(),
            },
        ))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}
