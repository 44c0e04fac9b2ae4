//! The owner's Secrets in a single cluster.
//!
//! The operator makes the password and the CA, so the connection Secret can be written only after the Cluster. It is
//! therefore not among the resource's `objects`: it belongs to the Cluster, and is deleted with that.

use super::{ClusterRun, PostgresCluster};
use crate::authority;
use crate::connection::{Endpoints, escape};
use crate::database::{Database, is_ours};
use crate::health::Healthy;
use crate::render::owned_by;
use base64::prelude::{BASE64_STANDARD, Engine};
use harmony_engine::Action;
use harmony_kubernetes::backend::{Error, Live};
use harmony_kubernetes::{Object, Session};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Diagnostic, async_trait};

/// The operator makes its Secrets as soon as it sees a Cluster. This matters only with `wait = false`.
const OPERATOR_DELAY: Duration = Duration::from_secs(5);

/// The operator's two Secrets and the connection Secret. There are none if the credentials may not read them.
pub async fn read(session: &Session, database: &Database) -> Result<Live, Diagnostic> {
    let names = database.names();
    Ok(Live::fetch_if_allowed(
        session,
        vec![names.authority, names.application, names.connection],
    )
    .await?)
}

/// The connection Secret's `data`, if the operator's Secrets are there to make it from.
fn data(database: &Database, secrets: &Live) -> Option<Json> {
    let names = database.names();
    let password = secrets.get(&names.application).secret_text("password")?;
    let certificate = authority::certificate(secrets.get(&names.authority))?;
    Some(Endpoints::new(database, []).data(
        database,
        &database.owner_login(),
        &password,
        &certificate,
    ))
}

/// Whether a Secret of someone else's has the connection Secret's name. That of a deleted Cluster is about to go.
fn is_name_taken(database: &Database, secret: &Json) -> bool {
    let owner = secret.item("/metadata/ownerReferences", "kind", crate::CLUSTER.name);
    !secret.is_null() && owner["name"] != *database.name.to_string()
}

pub fn name_taken(database: &Database, secrets: &Live) -> Option<Diagnostic> {
    let reference = database.names().connection;
    let detail = "It is left as it is, so the database has no connection Secret. Rename or delete it, and apply.";
    is_name_taken(database, secrets.get(&reference))
        .then(|| Diagnostic::warning(format!("{reference} is not this database's"), detail))
}

/// What [`WriteSecrets`] would change. A Cluster that was only imported has had no write yet, and so has no drift.
pub fn drift(database: &Database, cluster: &Json, secrets: &Live) -> Option<String> {
    let names = database.names();
    let wanted = data(database, secrets).filter(|_| is_ours(cluster))?;
    let secret = secrets.get(&names.connection);
    if !database.password.is_on(secrets.get(&names.application)) {
        Some(format!(
            "{} does not have the password that is asked for.",
            names.application
        ))
    } else if is_name_taken(database, secret)
        || secret["data"] == wanted && secret.is_owned_by(cluster)
    {
        None
    } else {
        Some(format!(
            "{} is missing, or does not have the values in force.",
            names.connection
        ))
    }
}

/// Gives the operator's Secret another password, also within its URIs.
fn set_password(secret: &mut Json, password: &str) {
    let Some(old) = secret.secret_text("password").filter(|old| old != password) else {
        return;
    };
    let keys = Vec::from_iter(
        secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone()),
    );
    for key in &keys {
        let text = secret.secret_text(key).unwrap_or_default();
        let (old_escaped, escaped) = (escape(&old), escape(password));
        let text = match &**key {
            "password" => password.to_owned(),
            "pgpass" => {
                let fields: Vec<_> = text.splitn(5, ':').take(4).collect();
                format!(
                    "{}:{}\n",
                    fields.join(":"),
                    password.replace('\\', "\\\\").replace(':', "\\:")
                )
            }
            "uri" | "fqdn-uri" => {
                text.replacen(&format!(":{old_escaped}@"), &format!(":{escaped}@"), 1)
            }
            "jdbc-uri" | "fqdn-jdbc-uri" => text.replacen(
                &format!("password={old_escaped}"),
                &format!("password={escaped}"),
                1,
            ),
            _ => continue,
        };
        secret["data"][key] = BASE64_STANDARD.encode(text).into();
    }
}

/// Makes the operator's CA last, since copies of its certificate would otherwise expire within 90 days.
fn extend_authority(secret: &mut Json, cluster: &Json) {
    let certificate = authority::certificate(secret)
        .filter(|it| authority::is_short_lived(it) && secret.is_owned_by(cluster));
    let extended =
        certificate.and_then(|it| authority::extended(&it, &secret.secret_text("ca.key")?));
    if let Some(certificate) = extended {
        secret["data"]["ca.crt"] = BASE64_STANDARD.encode(certificate).into();
    }
}

/// Sets the owner's password, extends the CA and writes the connection Secret.
pub struct WriteSecrets;

#[async_trait]
impl Action<PostgresCluster> for WriteSecrets {
    async fn perform(self: Box<Self>, run: &mut ClusterRun<'_>) -> Result<(), Diagnostic> {
        match write(run).await {
            Err(Error::Request(error))
                if error.is_forbidden()
                    && run.args.resource.database.password.is_on(&Json::Null) =>
            {
                let summary = format!(
                    "{} has no connection Secret",
                    run.args.resource.database.address()
                );
                run.warner()(Diagnostic::warning(summary, error.to_string()));
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }
}

async fn write(run: &ClusterRun<'_>) -> Result<(), Error> {
    let (database, session) = (&run.args.resource.database, &run.site().backend()?.session);
    let (names, login) = (database.names(), database.owner_login());
    let cluster = run.live().get(&names.cluster);
    let delay = if run.wait() {
        Duration::ZERO
    } else {
        OPERATOR_DELAY
    };
    let Some(application) = session.await_object(&names.application, delay).await? else {
        return Ok(());
    };
    let password = login.choose(run, &[&application])?;
    session.conceal(&password);
    let is_new_password = application.secret_text("password").as_ref() != Some(&password);
    if is_new_password || !login.password.is_on(&application) {
        let rotate = |secret: &mut Json| {
            set_password(secret, &password);
            login.password.put_on(secret);
        };
        session.amend(&names.application, rotate).await?;
    }
    session
        .amend(&names.authority, |secret| extend_authority(secret, cluster))
        .await?;

    let Some(data) = data(database, &read(session, database).await?) else {
        return Ok(());
    };
    let fill = |secret: &mut Json| {
        if !is_name_taken(database, secret) {
            if secret.is_null() {
                *secret = names.connection.skeleton();
                secret["type"] = "kubernetes.io/basic-auth".into();
            }
            secret["metadata"]["ownerReferences"] = owned_by(cluster);
            secret["data"] = data.clone();
        }
        Ok::<_, Error>(())
    };
    session.edit(&names.connection, fill).await?;
    if is_new_password && run.wait() {
        // No status says when the primary has the password. This wait gives it some seconds.
        session
            .wait(vec![Box::new(Healthy::new(names.cluster))])
            .await?;
    }
    Ok(())
}
