//! Checking the keys and the models against each other.
//!
//! What a change to the gateway gets wrong is an error. What a change to a model has broken is a warning, so that it never
//! keeps anyone from revoking a key. So is a wrong name that only the apply can see: by then the CLI may have destroyed a
//! model or the old gateway, and all other names must be served.

use super::facts::{Backend, deployment_argument};
use super::{Facts, Gateway};
use tfplugin::{Diagnostic, Path, Severity};

/// When the check is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Plan,
    Apply,
}

struct Problem {
    diagnostic: Diagnostic,
    is_error: bool,
}

impl Gateway {
    /// Returns the warnings.
    pub(super) fn check_access(
        &self,
        prior: Option<&Self>,
        facts: &Facts,
        moment: Moment,
    ) -> Result<Vec<Diagnostic>, Diagnostic> {
        let backends = self.backends(facts);
        let is_new = |backend: &Backend<'_>| {
            let mut old = prior.iter().flat_map(|prior| &prior.model);
            old.all(|it| it.deployment.address.to_string() != backend.address().to_string())
        };
        let mut problems = self.unknown_names(prior, &backends);
        problems
            .iter_mut()
            .for_each(|it| it.is_error &= moment == Moment::Plan);
        for (position, backend) in backends.iter().enumerate() {
            problems.extend(self.unreadable_key(backend).map(|diagnostic| Problem {
                diagnostic,
                is_error: is_new(backend),
            }));
            let warnings = [
                self.cannot_wake(backend, facts),
                self.shut_out(backend),
                gone(backend),
            ];
            problems.extend(warnings.into_iter().flatten().map(|diagnostic| Problem {
                diagnostic,
                is_error: false,
            }));
            for first in &backends[..position] {
                let is_error = moment == Moment::Plan && (is_new(first) || is_new(backend));
                problems.extend(shared_name(first, backend).map(|diagnostic| Problem {
                    diagnostic,
                    is_error,
                }));
            }
        }
        let judge = |problem: Problem| match problem.is_error {
            true => Err(problem.diagnostic),
            false => Ok(Diagnostic {
                severity: Severity::Warning,
                ..problem.diagnostic
            }),
        };
        problems.into_iter().map(judge).collect()
    }

    fn unknown_names(&self, prior: Option<&Self>, backends: &[Backend<'_>]) -> Vec<Problem> {
        let served: Vec<_> = backends
            .iter()
            .flat_map(|it| &it.model.endpoint.names)
            .collect();
        let mut problems = Vec::new();
        for (index, key) in self.key.iter().enumerate() {
            let mut old_keys = prior.iter().flat_map(|prior| &prior.key);
            let old = old_keys
                .find(|old| old.name == key.name)
                .and_then(|old| old.models.as_ref());
            for name in key
                .models
                .iter()
                .flatten()
                .filter(|it| !served.contains(&&it.to_string()))
            {
                let summary = format!("No model is called \"{name}\"");
                let detail = format!(
                    "The key \"{}\" names it. The gateway's models are called {served:?}.",
                    key.name
                );
                problems.push(Problem {
                    diagnostic: Diagnostic::error(summary, detail)
                        .at(Path::from("key").index(index).attribute("models")),
                    is_error: old.is_none_or(|old| !old.contains(name)),
                });
            }
        }
        problems
    }

    fn unreadable_key(&self, backend: &Backend<'_>) -> Option<Diagnostic> {
        let is_elsewhere = backend.address().namespace != **self.namespace;
        (is_elsewhere && backend.model.endpoint.api_key.is_some() && backend.block.api_key_secret.is_none()).then(|| {
            let detail = "A pod can read Secrets only in its own namespace. Put the gateway in the model's namespace, or \
                          name a copy of the key in `api_key_secret` of this `model` block.";
            let summary = format!("The gateway cannot read the API key of {}", backend.address());
            Diagnostic::error(summary, detail).at(deployment_argument(backend.index))
        })
    }

    /// Another policy may admit the gateway, so this is no error.
    fn shut_out(&self, backend: &Backend<'_>) -> Option<Diagnostic> {
        let (allowed, own) = (
            backend.model.endpoint.allowed_namespaces.as_ref()?,
            self.namespace.to_string(),
        );
        (backend.address().namespace != own && !allowed.contains(&own)).then(|| {
            let summary = format!("{} does not admit the gateway", backend.address());
            let detail = format!(
                "Its requests get 503. Add {own:?} to `namespaces` in the model's `allow_from`."
            );
            Diagnostic::warning(summary, detail).at(deployment_argument(backend.index))
        })
    }

    fn cannot_wake(&self, backend: &Backend<'_>, facts: &Facts) -> Option<Diagnostic> {
        let is_elsewhere = backend.address().namespace != **self.namespace;
        (is_elsewhere && backend.model.endpoint.scales_to_zero && facts.okd.is_some()).then(|| {
            let detail = "OKD's Thanos shows the model's autoscaler only the metrics of its own namespace, and the gateway is in another.";
            let summary = format!("{} will not scale to zero", backend.address());
            Diagnostic::warning(summary, detail).at(deployment_argument(backend.index))
        })
    }
}

fn gone(backend: &Backend<'_>) -> Option<Diagnostic> {
    backend.model.is_gone.then(|| {
        let summary = format!("The model {} has gone", backend.address());
        let detail = "Its requests get 503. Make it again, or remove this `model` block.";
        Diagnostic::warning(summary, detail).at(deployment_argument(backend.index))
    })
}

fn shared_name(first: &Backend<'_>, second: &Backend<'_>) -> Option<Diagnostic> {
    let name = second
        .model
        .endpoint
        .names
        .iter()
        .find(|it| first.model.endpoint.names.contains(it))?;
    let detail = format!(
        "{0} and {1} both have that name, and only the one that had it first gets its requests. Give one of them another \
         `served_model_name`, or rename the adapter.",
        first.address(),
        second.address()
    );
    Some(
        Diagnostic::error(format!("Two models are called {name:?}"), detail)
            .at(deployment_argument(second.index)),
    )
}
