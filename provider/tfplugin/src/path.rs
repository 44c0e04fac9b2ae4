//! Places in a value.

use std::fmt;

/// One step into a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// An attribute or block.
    Attribute(String),
    /// A map's member.
    Key(String),
    /// A list's element.
    Index(usize),
}

/// The place of an argument, which the CLI turns into a file and line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub Vec<Step>);

impl Path {
    /// Goes on into an attribute or block.
    pub fn attribute(self, name: &str) -> Self {
        self.then(Step::Attribute(name.to_owned()))
    }

    /// Goes on into a map.
    pub fn key(self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    /// Goes on into a list.
    pub fn index(self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    fn then(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }
}

/// Attribute names joined by dots, such as `cache.size`.
impl From<&str> for Path {
    fn from(dotted: &str) -> Self {
        dotted.split('.').fold(Self::default(), Self::attribute)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(position, step)| match step {
                Step::Attribute(name) if position == 0 => f.write_str(name),
                Step::Attribute(name) => write!(f, ".{name}"),
                Step::Key(key) => write!(f, "[{key:?}]"),
                Step::Index(index) => write!(f, "[{index}]"),
            })
    }
}
