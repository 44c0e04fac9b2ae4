//! What the user is told.

use crate::Path;

/// Whether a diagnostic stops the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It does.
    Error,
    /// It does not.
    Warning,
}

/// An error or a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Whether it stops the run.
    pub severity: Severity,
    /// One line that names the problem.
    pub summary: String,
    /// What was seen, and what to do next.
    pub detail: String,
    /// The argument that causes it; empty for the whole block.
    pub path: Path,
}

impl Diagnostic {
    /// An error about the whole block.
    pub fn error(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            summary: summary.into(),
            detail: detail.into(),
            path: Path::default(),
        }
    }

    /// A warning about the whole block.
    pub fn warning(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(summary, detail)
        }
    }

    /// The verdict of a rule that finds this argument wrong.
    pub fn invalid(path: impl Into<Path>, detail: impl Into<String>) -> Result<(), Self> {
        let path = path.into();
        Err(Self::error(format!("Invalid {path}"), detail).at(path))
    }

    /// Points at an argument.
    pub fn at(self, path: impl Into<Path>) -> Self {
        Self {
            path: path.into(),
            ..self
        }
    }

    /// Adds a paragraph to the detail.
    pub fn note(mut self, paragraph: impl AsRef<str>) -> Self {
        self.detail = format!("{}\n\n{}", self.detail, paragraph.as_ref());
        self
    }

    /// An error that only a fault in the provider or the CLI can cause.
    pub fn bug(detail: impl std::fmt::Display) -> Self {
        Self::error(
            "Internal error in the provider",
            format!("{detail}\n\nThis is a bug. Please report it."),
        )
    }
}
