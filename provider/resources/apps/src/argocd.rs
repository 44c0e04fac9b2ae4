//! Finding the Argo CD instances of a cluster. Its CRDs prove nothing: they outlive it.

use harmony_kubernetes::backend::Error;
use harmony_kubernetes::wait::{Fleet, Rollout};
use harmony_kubernetes::{Kind, Object, Session, kinds};
use serde_json::Value as Json;

const CONTROLLERS: &str =
    "app.kubernetes.io/part-of=argocd,app.kubernetes.io/component=application-controller";
const PROJECT: Kind = Kind {
    api_version: "argoproj.io/v1alpha1",
    name: "AppProject",
};
/// Where to look with credentials that may not list the whole cluster.
const USUAL_NAMESPACES: [&str; 2] = ["argocd", "openshift-gitops"];
const FLAG: &str = "--application-namespaces";

pub struct Instance {
    pub namespace: String,
    /// `None` if its image is named by a digest alone.
    pub version: Option<String>,
    pub is_ready: bool,
    /// The other namespaces whose Applications it acts on, as globs or `/expressions/`.
    patterns: Vec<String>,
}

/// What was found, and if that may not be all, why.
pub struct Found {
    pub instances: Vec<Instance>,
    pub forbidden: Option<Error>,
}

/// A leading `!` is an ordinary character to Argo CD, and no namespace has one.
fn matches(pattern: &str, namespace: &str) -> bool {
    match pattern
        .strip_prefix('/')
        .and_then(|rest| rest.strip_suffix('/'))
    {
        Some(expression) => {
            regex_lite::Regex::new(expression).is_ok_and(|it| it.is_match(namespace))
        }
        None => !pattern.starts_with('!') && fast_glob::glob_match(pattern, namespace),
    }
}

async fn controllers(
    session: &Session,
    namespace: &str,
) -> Result<Vec<Json>, harmony_kubernetes::Error> {
    let (sets, deployments) = (
        kinds::STATEFUL_SET.all(namespace),
        kinds::DEPLOYMENT.all(namespace),
    );
    let (sets, deployments) = tokio::try_join!(
        session.select(&sets, CONTROLLERS),
        session.select(&deployments, CONTROLLERS)
    )?;
    Ok([sets, deployments].concat())
}

/// `Some(null)` if the credentials may not read it.
async fn readable(
    session: &Session,
    reference: &harmony_kubernetes::ObjectRef,
) -> Result<Option<Json>, Error> {
    match session.get(reference).await {
        Err(error) if error.is_forbidden() => Ok(Some(Json::Null)),
        found => Ok(found?),
    }
}

/// `near` is a namespace to look in as well, if the whole cluster cannot be listed.
pub async fn find(session: &Session, near: Option<&str>) -> Result<Found, Error> {
    let (mut all, forbidden) = match controllers(session, "").await {
        Err(error) if error.is_forbidden() => (Vec::new(), Some(error.into())),
        found => (found?, None),
    };
    if forbidden.is_some() {
        for namespace in near.into_iter().chain(USUAL_NAMESPACES) {
            match controllers(session, namespace).await {
                Err(error) if error.is_forbidden() => {}
                found => all.extend(found?),
            }
        }
    }
    // One way to install it leaves a StatefulSet without replicas beside its Deployment.
    all.sort_by_key(|controller| {
        (
            controller.text("/metadata/namespace").to_owned(),
            -controller.count("/spec/replicas"),
        )
    });
    all.dedup_by_key(|controller| controller.text("/metadata/namespace").to_owned());
    let mut instances = Vec::new();
    for controller in &all {
        let namespace = controller.text("/metadata/namespace");
        if readable(session, &kinds::CONFIG_MAP.named(namespace, "argocd-cm"))
            .await?
            .is_some()
        {
            instances.push(Instance::of(session, controller).await?);
        }
    }
    Ok(Found {
        instances,
        forbidden,
    })
}

impl Instance {
    async fn of(session: &Session, controller: &Json) -> Result<Self, Error> {
        let (namespace, container) = (
            controller.text("/metadata/namespace"),
            controller.at("/spec/template/spec/containers/0"),
        );
        // The operator gives a flag, and the manifests and the chart a variable from a ConfigMap.
        let words: Vec<_> = container
            .items("/command")
            .iter()
            .chain(container.items("/args"))
            .flat_map(|word| word.text("").splitn(2, '='))
            .collect();
        let variable = container.item("/env", "name", "ARGOCD_APPLICATION_NAMESPACES");
        let patterns = match (
            words.windows(2).find(|pair| pair[0] == FLAG),
            variable["valueFrom"].get("configMapKeyRef"),
        ) {
            (Some(pair), _) => pair[1].to_owned(),
            (None, Some(source)) => {
                let map = readable(
                    session,
                    &kinds::CONFIG_MAP.named(namespace, source.text("/name")),
                )
                .await?
                .unwrap_or_default();
                map["data"][source.text("/key")].text("").to_owned()
            }
            (None, None) => variable.text("/value").to_owned(),
        };
        let tag = harmony_kubernetes::image_tag(container.text("/image"));
        let label =
            Some(controller.label("app.kubernetes.io/version")).filter(|label| !label.is_empty());
        let is_complete = if controller["kind"] == "Deployment" {
            Rollout::is_complete(controller)
        } else {
            Fleet::is_complete(controller, 0)
        };
        Ok(Self {
            namespace: namespace.to_owned(),
            version: label.or(tag).map(Into::into),
            is_ready: is_complete && controller.count("/spec/replicas") > 0,
            patterns: patterns
                .split(',')
                .map(|pattern| pattern.trim().to_owned())
                .filter(|pattern| !pattern.is_empty())
                .collect(),
        })
    }

    /// Why it would ignore or refuse an Application of `project` in `namespace`; `None` if it would not.
    pub async fn refusal(
        &self,
        session: &Session,
        namespace: &str,
        project: &str,
    ) -> Result<Option<String>, Error> {
        if namespace == self.namespace {
            return Ok(None);
        }
        if !self
            .patterns
            .iter()
            .any(|pattern| matches(pattern, namespace))
        {
            return Ok(Some(format!(
                "The Argo CD in {} does not have {namespace} in its `application.namespaces`.",
                self.namespace
            )));
        }
        let reference = PROJECT.named(&self.namespace, project);
        let allows = |project: &Json| {
            project.is_null()
                || project
                    .items("/spec/sourceNamespaces")
                    .iter()
                    .any(|it| matches(it.text(""), namespace))
        };
        let is_allowed = readable(session, &reference)
            .await?
            .as_ref()
            .is_some_and(allows);
        Ok((!is_allowed)
            .then(|| format!("{reference} does not have {namespace} in its `sourceNamespaces`.")))
    }
}

impl Found {
    /// The instance for Applications in `namespace`, its own first; or why none of them is.
    pub async fn serving(
        &self,
        session: &Session,
        namespace: &str,
        project: &str,
    ) -> Result<Result<&Instance, Vec<String>>, Error> {
        let (own, others): (Vec<_>, Vec<_>) = self
            .instances
            .iter()
            .partition(|instance| instance.namespace == namespace);
        let mut refusals = Vec::new();
        for instance in own.into_iter().chain(others) {
            match instance.refusal(session, namespace, project).await? {
                Some(refusal) => refusals.push(refusal),
                None => return Ok(Ok(instance)),
            }
        }
        Ok(Err(refusals))
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_glob_matches_the_whole_name_and_an_expression_any_part() {
        assert!(
            matches("*", "shop")
                && matches("team-?", "team-a")
                && matches("/^team-/", "team-a")
                && matches("/am/", "team")
        );
        assert!(
            !matches("team", "team-a") && !matches("team-*", "my-team-a") && !matches("a.b", "axb")
        );
    }

    #[test]
    fn a_glob_has_classes_and_alternatives_and_no_negation() {
        for pattern in [
            "team-[a-c]",
            "team-[!x]",
            "{shop,team}-*",
            "team-{a,b}",
            "**",
        ] {
            assert!(matches(pattern, "team-a"), "{pattern}");
        }
        for pattern in [
            "team-[b-c]",
            "team-[!a]",
            "{shop,web}-*",
            "!shop",
            "team-[a",
        ] {
            assert!(!matches(pattern, "team-a"), "{pattern}");
        }
    }
}
