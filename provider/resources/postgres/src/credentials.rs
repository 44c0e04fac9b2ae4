//! The ephemeral resource `harmony_postgres_credentials`.

use crate::database::{Database, SqlName};
use crate::names::service_host;
use crate::{Names, PORT, authority, connection, primary, render};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, Clusters};
use serde_json::Value as Json;
use tfplugin::{Context, DataSource, Diagnostic, Model, Parsed, async_trait};

/// How the application signs in to a `harmony_postgres_cluster` or `harmony_postgres_failover`, without putting the
/// password in plan or state.
#[derive(Model)]
pub struct PostgresCredentials {
    /// The resource's `id`. That is unknown until it exists, which makes the CLI wait for the apply.
    id: String,
    /// The name of one of its `role` blocks. Default: its `owner`.
    role: Option<Parsed<SqlName>>,
}

#[derive(Model)]
pub struct Outputs {
    /// The role's name.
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

fn outputs(address: &Address, cluster: &Json, login: &Json, authority: &Json) -> Option<Outputs> {
    let (user, password) = (
        login.secret_text("username")?,
        login.secret_text("password")?,
    );
    let database = login
        .secret_text("dbname")
        .unwrap_or_else(|| Database::name_in(cluster).to_owned());
    let uri = |host: &str, port: u16, options: &str| {
        connection::uri(
            &user,
            &password,
            &format!("{host}:{port}"),
            &database,
            options,
        )
    };
    let (internal, public) = (service_host(address, "rw"), render::public_address(cluster));
    let internal_uri = uri(&internal, PORT, "sslmode=verify-full");
    let public_uri =
        public.map(|(host, port)| uri(host, port, "sslmode=verify-full&sslnegotiation=direct"));
    let (host, port) = public.unwrap_or((&internal, PORT));
    Some(Outputs {
        host: host.to_owned(),
        port,
        uri: public_uri.unwrap_or_else(|| internal_uri.clone()),
        internal_uri,
        ca_certificate: authority::certificate(authority)?,
        user,
        password,
        database,
    })
}

#[async_trait]
impl DataSource for PostgresCredentials {
    const NAME: &'static str = "harmony_postgres_credentials";
    type Provider = Clusters;
    type Args = Self;
    type Outputs = Outputs;

    /// The password is the same at every site, so a plan can go on while the primary is out of reach.
    async fn read(cx: &Context<Clusters>, Self { id, role }: Self) -> Result<Outputs, Diagnostic> {
        let site = primary::find(cx, &id).await?;
        let (address, session) = (&site.address, site.connection.reading(&cx.stop));
        let (names, cluster) = (Names::at(address), session.cluster_name());
        let secret = match role.filter(|role| role.as_str() != Database::owner_in(&site.cluster)) {
            Some(role) => names.role(&role),
            None => names.application,
        };
        let (login, authority) =
            tokio::try_join!(session.get(&secret), session.get(&names.authority))?;
        let outputs = outputs(
            address,
            &site.cluster,
            &login.unwrap_or_default(),
            &authority.unwrap_or_default(),
        );
        let outputs = outputs.ok_or_else(|| {
            let detail = format!("{secret} or {} does not exist yet.", names.authority);
            Diagnostic::error(
                format!("No credentials for {address} on cluster {cluster:?}"),
                detail,
            )
            .at("id")
        })?;
        if site.is_standby {
            let summary =
                format!("The site of {address} on cluster {cluster:?} is not the primary");
            let detail = format!(
                "No site that takes writes has answered. The password is the same at every site, but `host` and the URIs lead to {}, which takes no writes.",
                outputs.host
            );
            cx.warn(Diagnostic::warning(summary, detail).at("id"));
        }
        Ok(outputs)
    }
}
