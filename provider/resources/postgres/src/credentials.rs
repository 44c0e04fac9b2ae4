//! The ephemeral resource `harmony_postgres_credentials`.

use super::failover::{parse_id, role::Role};
use super::{Names, PORT, ca_certificate, render, service_host};
use futures::stream::{FuturesUnordered, StreamExt};
use harmony_kubernetes::backend::{Address, Clusters};
use harmony_kubernetes::{Object, Session};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};

/// A lost site that has returned says that it is the primary too, so the others get this long to name a later one.
const OTHER_SITES_WAIT: Duration = Duration::from_secs(3);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// How the application signs in to a `harmony_postgres_cluster` or `harmony_postgres_failover`, without putting the
/// password in plan or state.
#[derive(Model)]
pub struct PostgresCredentials {
    /// The resource's `id`. That is unknown until it exists, which makes the CLI wait for the apply.
    id: String,
}

#[derive(Model)]
pub struct Outputs {
    /// The application's user.
    user: String,
    /// Its password.
    #[tf(sensitive)]
    password: String,
    /// Its database.
    database: String,
    /// The host from outside if it is exposed, and otherwise within the cluster. With several sites, the primary's.
    host: String,
    /// The port on that host.
    port: u16,
    /// The CA to verify the server with, in PEM.
    ca_certificate: String,
    /// A libpq URI for that host, with the password.
    #[tf(sensitive)]
    uri: String,
    /// The same for pods in the primary's cluster.
    #[tf(sensitive)]
    internal_uri: String,
}

fn outputs(address: &Address, [cluster, application, authority]: [Json; 3]) -> Option<Outputs> {
    let (user, password) = (
        application.secret_text("username")?,
        application.secret_text("password")?,
    );
    let database = super::database::Database::import(&cluster)["database"]
        .as_str()
        .unwrap_or("app")
        .to_owned();
    let uri = |host: &str, port: u16, options: &str| {
        let [user, password, database] =
            [&user, &password, &database].map(|part| utf8_percent_encode(part, ESCAPED));
        format!(
            "postgresql://{user}:{password}@{host}:{port}/{database}?sslmode=verify-full{options}"
        )
    };
    let (internal, public) = (
        service_host(address, "rw"),
        render::public_address(&cluster),
    );
    let (host, port) = public.unwrap_or((&internal, PORT));
    let (uri, internal_uri) = (
        uri(
            host,
            port,
            if public.is_some() {
                "&sslnegotiation=direct"
            } else {
                ""
            },
        ),
        uri(&internal, PORT, ""),
    );
    Some(Outputs {
        host: host.to_owned(),
        port,
        uri,
        internal_uri,
        ca_certificate: ca_certificate(&authority)?,
        user,
        password,
        database,
    })
}

/// What one site says.
struct Answer {
    cluster: String,
    /// Its epoch, if it takes writes.
    epoch: Option<u32>,
    is_standby: bool,
    outputs: Outputs,
}

async fn read_site(session: Session, address: &Address) -> Result<Answer, Diagnostic> {
    let names = Names::at(address);
    let found = tokio::try_join!(
        session.get(&names.cluster),
        session.get(&names.application),
        session.get(&names.authority)
    );
    let objects = <[_; 3]>::from(found?).map(Option::unwrap_or_default);
    let is_primary = objects[0].at("/spec/replica").is_null()
        || Role::of(&objects[0]).writes(objects[0].text("/spec/replica/self"));
    let missing = || {
        let detail = format!(
            "{} or {} does not exist yet.",
            names.application, names.authority
        );
        Diagnostic::error(
            format!(
                "No credentials for {address} on cluster {:?}",
                session.cluster_name()
            ),
            detail,
        )
        .at("id")
    };
    let epoch = (is_primary && !objects[0].is_null()).then(|| Role::of(&objects[0]).epoch);
    Ok(Answer {
        cluster: session.cluster_name().to_owned(),
        epoch,
        is_standby: !is_primary,
        outputs: outputs(address, objects).ok_or_else(missing)?,
    })
}

#[async_trait]
impl DataSource for PostgresCredentials {
    const NAME: &'static str = "harmony_postgres_credentials";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    /// The password is the same at every site, so a plan can go on while the primary is out of reach.
    async fn read(cx: &Context<Clusters>, Self { id }: Self) -> Result<Outputs, Diagnostic> {
        let (clusters, address) = &parse_id(&id).map_err(|error| error.at("id"))?;
        let names: Vec<_> = if clusters.is_empty() {
            vec![None]
        } else {
            clusters.iter().map(|name| Some(&**name)).collect()
        };
        let read = async |name| {
            read_site(cx.provider.require(name).await?.reading(&cx.stop), address).await
        };
        let mut answers: FuturesUnordered<_> = names.into_iter().map(read).collect();
        let mut best: Result<Answer, _> = Err(Diagnostic::bug("An id names at least one cluster."));
        loop {
            let time_limit = if matches!(best, Ok(Answer { epoch: Some(_), .. })) {
                OTHER_SITES_WAIT
            } else {
                Duration::MAX
            };
            let Ok(Some(answer)) = tokio::time::timeout(time_limit, answers.next()).await else {
                break;
            };
            if best
                .as_ref()
                .ok()
                .is_none_or(|best| answer.as_ref().is_ok_and(|other| other.epoch > best.epoch))
            {
                best = answer;
            }
        }
        let best = best?;
        if best.is_standby || best.epoch.is_none() && clusters.len() > 1 {
            let summary = format!(
                "The site of {address} on cluster {:?} is not the primary",
                best.cluster
            );
            let detail = format!(
                "No site that takes writes has answered. The password is the same at every site, but `host` and the URIs lead to {}, which takes no writes.",
                best.outputs.host
            );
            cx.warn(Diagnostic::warning(summary, detail).at("id"));
        }
        Ok(best.outputs)
    }
}
