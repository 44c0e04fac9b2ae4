//! Operators that must be new enough.

use super::Error;
use crate::{Object, Session, kinds};

/// An operator, as its Deployment shows it.
pub struct Operator {
    /// Its name for people.
    pub title: &'static str,
    /// The labels of its Deployment.
    pub selector: &'static str,
    /// The oldest version that will do.
    pub least: [u32; 3],
    /// How to get it.
    pub install: &'static str,
}

fn version(image: &str) -> Option<[u32; 3]> {
    let tag = crate::image_tag(image)?.trim_start_matches('v');
    let numbers: Vec<_> = tag
        .split('-')
        .next()?
        .split('.')
        .map(|number| number.parse().ok())
        .collect::<Option<_>>()?;
    numbers.try_into().ok()
}

impl Operator {
    /// Refuses only an operator that is known to be too old: a tenant cannot see any, and a digest names no version.
    pub async fn check(&self, session: &Session) -> Result<(), Error> {
        let deployments = session
            .afterwards()
            .select(&kinds::DEPLOYMENT.all(""), self.selector)
            .await
            .unwrap_or_default();
        let versions = deployments
            .iter()
            .map(|deployment| version(deployment.text("/spec/template/spec/containers/0/image")));
        let dotted = |version: [u32; 3]| version.map(|number| number.to_string()).join(".");
        match versions
            .collect::<Option<Vec<_>>>()
            .and_then(|versions| versions.into_iter().max())
        {
            Some(found) if found < self.least => Err(Error::OldOperator {
                title: self.title,
                cluster: session.cluster_name().to_owned(),
                found: dotted(found),
                least: dotted(self.least),
                install: self.install,
            }),
            _ => Ok(()),
        }
    }
}
