//! Tables of wrong configurations, all checked in one or two runs.

use anyhow::{Result, ensure};

use crate::{Diagnostic, Workspace, block};

/// What the error about a wrong configuration must have.
#[derive(Clone, Copy, Debug)]
pub enum Refused<'a> {
    /// It points at one of these arguments, which spaces separate.
    At(&'a str),
    /// It has this phrase, or points at a line that has.
    Saying(&'a str),
}

impl Refused<'_> {
    fn fits(self, error: &Diagnostic) -> bool {
        match self {
            Self::At(names) => names
                .split(' ')
                .any(|name| error.code.split_whitespace().next() == Some(name)),
            Self::Saying(phrase) => [&error.code, &error.summary, &error.detail]
                .iter()
                .any(|it| it.contains(phrase)),
        }
    }
}

impl Workspace {
    /// Fails unless one `validate` refuses each body of a resource of this type, with its phrase.
    pub fn expect_invalid(&self, of: &str, cases: &[(impl AsRef<str>, &str)]) -> Result<()> {
        let blocks = cases
            .iter()
            .enumerate()
            .map(|(index, (body, _))| block(&format!("{of}.case{index}"), body.as_ref()));
        let diagnostics = self
            .write(blocks.collect::<String>())?
            .fails(&["validate", "-json"])?
            .diagnostics();
        for (index, (body, phrase)) in cases.iter().enumerate() {
            let own: Vec<_> = diagnostics
                .iter()
                .filter(|found| found.block.ends_with(&format!("\"case{index}\"")))
                .collect();
            let is_named = own
                .iter()
                .any(|found| format!("{} {}", found.summary, found.detail).contains(phrase));
            ensure!(
                is_named,
                "expected {phrase:?} for {}, not {own:#?}",
                body.as_ref()
            );
        }
        Ok(())
    }

    /// Fails unless `validate` or `plan` refuses each case. `hcl` makes a resource of a label and a case.
    pub fn expect_refused<'a, T>(
        &self,
        cases: impl IntoIterator<Item = (T, Refused<'a>)>,
        hcl: impl Fn(&str, &T) -> String,
    ) -> Result<()> {
        let labelled = cases.into_iter().enumerate().map(|(index, (case, how))| {
            let label = format!("case{index}");
            (hcl(&label, &case), format!("{label:?}"), how)
        });
        let (mut left, mut faults) = (Vec::from_iter(labelled), Vec::new());
        // An error at `validate` stops `plan` early, so `plan` gets only the cases that are left.
        for verb in ["validate", "plan"] {
            self.write(
                left.iter()
                    .map(|(hcl, ..)| hcl.as_str())
                    .collect::<String>(),
            )?;
            let diagnostics = self.attempt(&[verb, "-json"])?.diagnostics();
            left.retain(|(hcl, label, how)| {
                let errors: Vec<_> = diagnostics
                    .iter()
                    .filter(|it| it.is_error && it.block.ends_with(label))
                    .collect();
                if !errors.is_empty() && !errors.iter().any(|error| how.fits(error)) {
                    faults.push(format!("not refused {how:?}: {hcl}{errors:?}"));
                }
                errors.is_empty()
            });
        }
        faults.extend(left.iter().map(|(hcl, ..)| format!("accepted: {hcl}")));
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    }
}
