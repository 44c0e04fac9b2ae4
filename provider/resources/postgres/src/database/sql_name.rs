//! The names of roles and databases.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Path};

/// The name of a role or database of the user's.
#[derive(Clone, PartialEq)]
pub struct SqlName(String);

#[derive(Debug, thiserror::Error)]
pub enum BadSqlName {
    #[error("Use 1 to 63 letters, digits, '_' and '-'.")]
    Spelling,
    #[error("{0:?} is PostgreSQL's or the operator's own.")]
    Reserved(String),
}

impl FromStr for SqlName {
    type Err = BadSqlName;
    fn from_str(name: &str) -> Result<Self, BadSqlName> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        if !(1..=63).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(BadSqlName::Spelling);
        }
        let reserved = ["postgres", "template0", "template1", "streaming_replica"];
        if reserved.contains(&name) || name.starts_with("pg_") {
            return Err(BadSqlName::Reserved(name.to_owned()));
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for SqlName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl SqlName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As the end of a Kubernetes object's name, which allows neither capitals nor '_'.
    pub fn in_object_names(&self) -> String {
        let name = self.0.to_lowercase().replace('_', "-");
        name.trim_matches('-').to_owned()
    }
}

/// Refuses `names` of repeated blocks that would not give each block's object a name of its own.
pub fn distinct<'a>(
    block: &str,
    names: impl Iterator<Item = &'a SqlName>,
) -> Result<(), Diagnostic> {
    let mut seen = BTreeMap::new();
    for (index, name) in names.enumerate() {
        let at = Path::from(block).index(index).attribute("name");
        if name.in_object_names().is_empty() {
            return Diagnostic::invalid(at, "It needs a letter or a digit.");
        }
        if let Some(earlier) = seen.insert(name.in_object_names(), name) {
            let detail = format!(
                "An earlier block is called \"{earlier}\". Names must differ in more than case, '_' and '-'."
            );
            return Diagnostic::invalid(at, detail);
        }
    }
    Ok(())
}
