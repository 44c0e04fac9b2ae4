//! Reading, writing and deleting single objects.

use crate::discovery::prefix;
use crate::fields::{self, MANAGER};
use crate::session::Payload;
use crate::wait::{FAILURE_GRACE, hindrances};
use crate::{Error, ErrorKind, Object, ObjectRef, Session, kinds};
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// No stored object has this resource version, so an apply that expects it can only create.
const NOT_YET_STORED: &str = "1";

/// Each attempt starts from a fresh read, so only a fight with a controller, or a webhook, uses them up.
pub const CONFLICT_ATTEMPTS: u32 = 20;

/// What came of a request to delete an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The object is gone.
    Done,
    /// The object is terminating.
    Begun,
    /// The object has changed since it was read, and stays.
    Outdated,
}

pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

pub(crate) fn path(reference: &ObjectRef, plural: &str) -> String {
    let mut path = prefix(&reference.api_version);
    if !reference.namespace.is_empty() {
        path = format!("{path}/namespaces/{}", escape(&reference.namespace));
    }
    if reference.name.is_empty() {
        format!("{path}/{plural}")
    } else {
        format!("{path}/{plural}/{}", escape(&reference.name))
    }
}

/// Built-in kinds leave their `apiVersion` and `kind` out of a list.
pub(crate) fn state_kind(item: &mut Json, of: &ObjectRef) {
    if item.is_object() {
        (item["apiVersion"], item["kind"]) =
            (of.api_version.as_str().into(), of.kind.as_str().into());
    }
}

/// Whether a write has failed because someone has changed or deleted the object since it was read as `live`.
fn is_outdated(live: &Json, error: &Error) -> bool {
    error.is_conflict() || !live.is_null() && error.is_404()
}

impl Session {
    /// Reads an object. `None` only if the API itself says that there is none.
    pub async fn get(&self, reference: &ObjectRef) -> Result<Option<Json>, Error> {
        let Some((served, plural)) = self.locate(reference).await? else {
            return Ok(None);
        };
        if let Some(object) = self.listed(&served, &plural).await {
            return Ok(Some(object));
        }
        let (action, path) = (format!("read {reference}"), path(&served, &plural));
        match self
            .exchange(&action, Method::GET, &path, None, "metadata")
            .await
        {
            Err(error) if error.is_missing(&plural, &reference.name) => Ok(None),
            // The path of a kind whose CRD was deleted answers with a bare 404, as a proxy would.
            Err(error) if error.is_404() && self.is_no_longer_served(&served).await => {
                Box::pin(self.get(reference)).await
            }
            answer => answer.map(Some),
        }
    }

    /// Reads a collection.
    pub async fn list(&self, collection: &ObjectRef) -> Result<Vec<Json>, Error> {
        self.select(collection, "").await
    }

    /// Reads the objects of a collection that have these labels, and its name if it has one.
    pub async fn select(&self, collection: &ObjectRef, labels: &str) -> Result<Vec<Json>, Error> {
        let name = if collection.name.is_empty() {
            String::new()
        } else {
            format!("metadata.name={}", collection.name)
        };
        let selectors = [("labelSelector", labels), ("fieldSelector", &name)]
            .into_iter()
            .filter(|(_, it)| !it.is_empty());
        let query = selectors
            .map(|(key, selector)| format!("{key}={}", escape(selector)))
            .collect::<Vec<_>>()
            .join("&");
        let all = ObjectRef {
            name: String::new(),
            ..collection.clone()
        };
        let path = path(&all, &self.plural(collection).await?)
            + if query.is_empty() { "" } else { "?" }
            + &query;
        let mut list = self
            .exchange(
                &format!("list {collection}"),
                Method::GET,
                &path,
                None,
                "items",
            )
            .await?;
        let mut items: Vec<Json> = serde_json::from_value(list["items"].take()).unwrap_or_default();
        items
            .iter_mut()
            .for_each(|item| state_kind(item, collection));
        Ok(items)
    }

    /// Asks a pod's own HTTPS server, through the API server. `None` if there is no such pod.
    pub async fn ask_pod(
        &self,
        pod: &ObjectRef,
        port: u16,
        route: &str,
    ) -> Result<Option<Json>, Error> {
        let path = format!(
            "{}/https:{}:{port}/proxy{route}",
            path(&kinds::POD.all(&pod.namespace), "pods"),
            escape(&pod.name)
        );
        match self
            .send(&format!("ask {pod}"), Method::GET, &path, None)
            .await
        {
            Err(error) if error.is_missing("pods", &pod.name) => Ok(None),
            answer => Ok(Some(serde_json::from_slice(&answer?).unwrap_or_default())),
        }
    }

    /// Applies `desired` server-side, and returns the object. If that is no longer `live`, or is gone, the
    /// error is a conflict.
    pub(crate) async fn apply(
        &self,
        reference: &ObjectRef,
        desired: &Json,
        live: &Json,
    ) -> Result<Json, Error> {
        let mut body = fields::stated(desired);
        for precondition in ["uid", "resourceVersion"] {
            body["metadata"][precondition] = live["metadata"][precondition].clone();
        }
        self.server_side_apply(reference, &body).await
    }

    /// Lets `change` edit an object of someone else's, and starts again if they write or delete it in between.
    /// `change` gets null if there is none. Leaving the object as it is writes nothing. If `change` sets
    /// it to null, it is returned for the caller to delete.
    pub async fn edit<E: From<Error>>(
        &self,
        reference: &ObjectRef,
        mut change: impl FnMut(&mut Json) -> Result<(), E>,
    ) -> Result<Option<Json>, E> {
        let mut attempts = 1..CONFLICT_ATTEMPTS;
        loop {
            let live = self.get(reference).await?.unwrap_or_default();
            let mut next = live.clone();
            change(&mut next)?;
            let written = match (&live, &next) {
                _ if next == live => return Ok(None),
                (Json::Null, _) => self.create(reference, &next).await.map(drop),
                (_, Json::Null) => return Ok(Some(live)),
                _ => self
                    .write(
                        Method::PUT,
                        reference,
                        "",
                        Payload::json(&fields::stated(&next)),
                    )
                    .await
                    .map(drop),
            };
            match written {
                Err(error) if is_outdated(&live, &error) && attempts.next().is_some() => {}
                written => return Ok(written.map(|()| None)?),
            }
        }
    }

    /// As [`Session::edit`], for a change that cannot fail and leaves a missing object missing.
    pub async fn amend(
        &self,
        reference: &ObjectRef,
        mut change: impl FnMut(&mut Json),
    ) -> Result<(), Error> {
        let edit = |object: &mut Json| {
            if !object.is_null() {
                change(object);
            }
            Ok(())
        };
        self.edit(reference, edit).await.map(drop)
    }

    /// Merges `metadata` into that of `live`, and returns the object. If `live` is out of date, the
    /// error is a conflict.
    pub async fn patch_metadata(
        &self,
        reference: &ObjectRef,
        live: &Json,
        mut metadata: Json,
    ) -> Result<Json, Error> {
        metadata["resourceVersion"] = live.at("/metadata/resourceVersion").clone();
        let patch = json!({"metadata": metadata});
        self.write(
            Method::PATCH,
            reference,
            "",
            Payload {
                media_type: "application/merge-patch+json",
                body: &patch,
            },
        )
        .await
    }

    /// Merges into an object's status what `status` gives for the object, and starts again if its controller writes in
    /// between. `status` gives `None` if nothing is to change.
    pub async fn patch_status(
        &self,
        reference: &ObjectRef,
        status: impl Fn(&Json) -> Option<Json>,
    ) -> Result<(), Error> {
        let path = format!(
            "{}/status?fieldManager={MANAGER}",
            path(reference, &self.plural(reference).await?)
        );
        let (action, mut attempts) = (
            format!("write the status of {reference}"),
            1..CONFLICT_ATTEMPTS,
        );
        while let Some(live) = self.get(reference).await?
            && let Some(status) = status(&live)
        {
            let payload = Payload {
                media_type: "application/merge-patch+json",
                body: &json!({"metadata": {"resourceVersion": live.at("/metadata/resourceVersion")}, "status": status}),
            };
            match self
                .send(&action, Method::PATCH, &path, Some(payload))
                .await
            {
                Err(error) if is_outdated(&live, &error) && attempts.next().is_some() => {}
                patched => return patched.map(drop),
            }
        }
        Ok(())
    }

    /// Makes an object under a name that is known to be free, because it is random or this run has just freed it.
    /// An object that harmony has applied there comes from an attempt whose answer was lost, and is returned.
    pub async fn create_under_free_name(
        &self,
        reference: &ObjectRef,
        desired: &Json,
    ) -> Result<Json, Error> {
        match self.create(reference, desired).await {
            Err(error) if error.is_conflict() => {
                let found = self.get(reference).await?;
                found
                    .filter(|object| !fields::applied(object).is_null())
                    .ok_or(error)
            }
            created => created,
        }
    }

    /// Makes an object, and its namespace if that is missing. If it exists, the error is a conflict. So it is if the
    /// answer to an earlier attempt was lost.
    pub(crate) async fn create(
        &self,
        reference: &ObjectRef,
        desired: &Json,
    ) -> Result<Json, Error> {
        let mut body = fields::stated(desired);
        body["metadata"]["resourceVersion"] = NOT_YET_STORED.into();
        let namespace = kinds::NAMESPACE.named("", &reference.namespace);
        let is_settled =
            |it: &Result<Json, Error>| !it.as_ref().is_err_and(Error::is_namespace_terminating);
        let attempt = || self.server_side_apply(reference, &body);
        match self
            .poll(
                &format!("the end of {namespace}"),
                FAILURE_GRACE,
                attempt,
                is_settled,
            )
            .await
        {
            Err(mut error) if error.is_namespace_terminating() => {
                let found = self.afterwards().get(&namespace).await.unwrap_or_default();
                if let ErrorKind::Refused(status) = &mut *error.kind {
                    let lines = found.iter().flat_map(hindrances);
                    status
                        .message
                        .extend(lines.map(|it| format!("\n{}: {}", it.kind, it.message)));
                }
                Err(error)
            }
            Err(error) if error.is_missing("namespaces", &reference.namespace) => {
                self.create_namespace(&reference.namespace).await?;
                self.server_side_apply(reference, &body).await
            }
            created => created,
        }
    }

    /// Asks whether the server would create the object once the existing one of its name is deleted. The server validates
    /// and admits a new object before it looks at the name, and until the deletion the old one counts against a quota.
    pub(crate) async fn dry_run_create(
        &self,
        reference: &ObjectRef,
        desired: &Json,
    ) -> Result<(), Error> {
        let collection = ObjectRef {
            name: String::new(),
            ..reference.clone()
        };
        let path = format!(
            "{}?dryRun=All",
            path(&collection, &self.plural(reference).await?)
        );
        let body = fields::stated(desired);
        match self
            .send(
                &format!("write {reference}"),
                Method::POST,
                &path,
                Some(Payload::json(&body)),
            )
            .await
        {
            Err(error) if !error.is_conflict() && !error.is_about("exceeded quota") => Err(error),
            _ => Ok(()),
        }
    }

    async fn server_side_apply(&self, reference: &ObjectRef, body: &Json) -> Result<Json, Error> {
        self.write(
            Method::PATCH,
            reference,
            "&force=true",
            Payload {
                media_type: "application/apply-patch+yaml",
                body,
            },
        )
        .await
    }

    async fn write(
        &self,
        method: Method,
        to: &ObjectRef,
        options: &str,
        payload: Payload<'_>,
    ) -> Result<Json, Error> {
        let path = format!(
            "{}?fieldManager={MANAGER}{options}",
            path(to, &self.plural(to).await?)
        );
        tracing::info!(cluster = self.cluster_name(), "writing {to}");
        self.exchange(
            &format!("write {to}"),
            method,
            &path,
            Some(payload),
            "metadata",
        )
        .await
    }

    pub(crate) async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let namespace = kinds::NAMESPACE.named("", name);
        let path = format!("/api/v1/namespaces?fieldManager={MANAGER}");
        let action = format!("create the missing {namespace}");
        match self
            .send(
                &action,
                Method::POST,
                &path,
                Some(Payload::json(&namespace.skeleton())),
            )
            .await
        {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Starts deleting the object, if it is still exactly `live`. With `dependents_first`, it stays
    /// until what it owns is gone.
    pub(crate) async fn delete(
        &self,
        reference: &ObjectRef,
        live: &Json,
        dependents_first: bool,
    ) -> Result<Deletion, Error> {
        let Some((served, plural)) = self.locate(reference).await? else {
            return Ok(Deletion::Done);
        };
        let policy = if dependents_first {
            "Foreground"
        } else {
            "Background"
        };
        let preconditions =
            json!({"uid": live.uid(), "resourceVersion": live.at("/metadata/resourceVersion")});
        let options = json!({"propagationPolicy": policy, "preconditions": preconditions});
        tracing::info!(cluster = self.cluster_name(), "deleting {reference}");
        let (action, path) = (format!("delete {reference}"), path(&served, &plural));
        let payload = Some(Payload::json(&options));
        match self
            .exchange(&action, Method::DELETE, &path, payload, "kind")
            .await
        {
            Err(error) if error.is_conflict() => Ok(Deletion::Outdated),
            Err(error) if error.is_missing(&plural, &reference.name) => Ok(Deletion::Done),
            Ok(answer) if answer.is_terminating() => Ok(Deletion::Begun),
            answer => answer.map(|_| Deletion::Done),
        }
    }
}
