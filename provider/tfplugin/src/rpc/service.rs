//! The Provider service. Failures travel as diagnostics, never as gRPC statuses.

use super::convert::{self, decode};
use super::guard::guard;
use super::wire;
use crate::handler::{Instance, LookupHandler, checked};
use crate::{
    CancellationToken, Catalog, Context, Decoder, Diagnostic, Model, Provider, Step, Value, codec,
};
use futures::stream::{BoxStream, StreamExt};
use prost::Message;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use tonic::{Request, Response, Status};
use tracing::Instrument;

type Reply<T> = Result<Response<T>, Status>;
type Lookups<P> = BTreeMap<&'static str, Box<dyn LookupHandler<P>>>;

const CAPABILITIES: wire::Capabilities = wire::Capabilities {
    plan_destroy: true,
    schema_call_optional: true,
    move_resource_state: true,
};

pub(super) struct Service<P> {
    catalog: Arc<Catalog<P>>,
    stop: CancellationToken,
    /// Replaced by each ConfigureProvider, so that in debug mode one Ctrl-C does not stop later commands.
    run: Mutex<Option<(Arc<P>, CancellationToken)>>,
}

fn find<'a, H: ?Sized>(
    handlers: &'a BTreeMap<&'static str, Box<H>>,
    name: &str,
) -> Result<&'a H, Diagnostic> {
    let missing = || Diagnostic::error("Unknown type", format!("This provider has no {name:?}."));
    handlers.get(name).map(AsRef::as_ref).ok_or_else(missing)
}

async fn verdict(
    check: impl FnOnce() -> Result<Vec<Diagnostic>, Diagnostic>,
) -> Vec<wire::Diagnostic> {
    guard(async { check() })
        .await
        .unwrap_or_else(|error| vec![error])
        .into_iter()
        .map(Into::into)
        .collect()
}

async fn validate_lookup<P>(
    handlers: &Lookups<P>,
    request: &wire::TypedConfig,
) -> Reply<wire::Verdict> {
    let check = || {
        let handler = find(handlers, &request.type_name)?;
        Ok(handler.validate(&decode(request.config.as_ref(), &handler.block().ty())?))
    };
    Ok(Response::new(wire::Verdict {
        diagnostics: verdict(check).await,
    }))
}

impl<P: Provider> Service<P> {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            catalog: Arc::new(P::catalog()),
            stop,
            run: Mutex::new(None),
        }
    }

    /// The same service for a task that outlives its request, with the provider as it is configured now.
    fn detached(&self) -> Self {
        Self {
            catalog: self.catalog.clone(),
            stop: self.stop.clone(),
            run: Mutex::new(self.current_run()),
        }
    }

    fn current_run(&self) -> Option<(Arc<P>, CancellationToken)> {
        crate::lock(&self.run).clone()
    }

    /// Runs an operation that needs the configured provider, and gathers its warnings and its error.
    async fn operate<T, F: Future<Output = Result<T, Diagnostic>>>(
        &self,
        rpc: &'static str,
        type_name: &str,
        operation: impl FnOnce(Arc<Context<P>>) -> F,
    ) -> (Option<T>, Vec<wire::Diagnostic>) {
        let Some((provider, stop)) = self.current_run() else {
            return (
                None,
                vec![Diagnostic::bug(format!("The CLI asked to {rpc} before configuring.")).into()],
            );
        };
        let cx = Arc::new(Context::new(provider, stop));
        let span = tracing::info_span!("rpc", rpc, r#type = type_name);
        let outcome = guard(operation(cx.clone())).instrument(span).await;
        let mut diagnostics = std::mem::take(&mut *crate::lock(&cx.warnings));
        let result = outcome.map_err(|error| diagnostics.push(error)).ok();
        (result, diagnostics.into_iter().map(Into::into).collect())
    }

    async fn look_up(
        &self,
        handlers: &Lookups<P>,
        request: &wire::TypedConfig,
    ) -> (Option<wire::Encoded>, Vec<wire::Diagnostic>) {
        self.operate("look up", &request.type_name, |cx| async move {
            let handler = find(handlers, &request.type_name)?;
            let config = decode(request.config.as_ref(), &handler.block().ty())?;
            Ok((&handler.read(&cx, config).await?).into())
        })
        .await
    }

    /// The identity of an instance, if its type has one and it is known.
    fn identity(&self, type_name: &str, state: &Value) -> Option<wire::Identity> {
        Some((&self.catalog.lists.get(type_name)?.identity(state)?).into())
    }

    fn functions(&self) -> HashMap<String, wire::Function> {
        self.catalog
            .functions
            .iter()
            .map(|(name, f)| (name.to_string(), convert::function(f.as_ref())))
            .collect()
    }
}

#[tonic::async_trait]
impl<P: Provider> wire::provider_server::Provider for Service<P> {
    type ListResourceStream =
        futures::stream::Iter<std::vec::IntoIter<Result<wire::ListEvent, Status>>>;
    type InvokeActionStream = BoxStream<'static, Result<wire::ActionEvent, Status>>;

    async fn get_metadata(&self, _: Request<wire::Nothing>) -> Reply<wire::Metadata> {
        fn names<H>(handlers: &BTreeMap<&str, H>) -> Vec<wire::metadata::Named> {
            handlers
                .keys()
                .map(|name| wire::metadata::Named {
                    name: name.to_string(),
                })
                .collect()
        }
        Ok(Response::new(wire::Metadata {
            capabilities: Some(CAPABILITIES),
            resources: names(&self.catalog.resources),
            data_sources: names(&self.catalog.data_sources),
            ephemeral_resources: names(&self.catalog.ephemerals),
            list_resources: names(&self.catalog.lists),
            functions: names(&self.catalog.functions),
            actions: names(&self.catalog.actions),
        }))
    }

    async fn get_provider_schema(&self, _: Request<wire::Nothing>) -> Reply<wire::Schemas> {
        let lookups = |handlers: &Lookups<P>| {
            handlers
                .iter()
                .map(|(name, handler)| (name.to_string(), convert::schema(0, handler.block())))
                .collect()
        };
        let (resources, lists) = (self.catalog.resources.iter(), self.catalog.lists.iter());
        Ok(Response::new(wire::Schemas {
            capabilities: Some(CAPABILITIES),
            provider: Some(convert::schema(0, &P::Config::block())),
            resources: resources
                .map(|(name, r)| (name.to_string(), convert::schema(r.version(), r.block())))
                .collect(),
            list_resources: lists
                .map(|(name, list)| (name.to_string(), convert::schema(0, &list.filter_block())))
                .collect(),
            data_sources: lookups(&self.catalog.data_sources),
            ephemeral_resources: lookups(&self.catalog.ephemerals),
            actions: (self.catalog.actions.iter())
                .map(|(name, action)| {
                    let schema = Some(convert::schema(0, action.block()));
                    (name.to_string(), wire::ActionSchema { schema })
                })
                .collect(),
            functions: self.functions(),
        }))
    }

    async fn get_functions(&self, _: Request<wire::Nothing>) -> Reply<wire::Functions> {
        Ok(Response::new(wire::Functions {
            functions: self.functions(),
        }))
    }

    async fn validate_provider_config(
        &self,
        request: Request<wire::ProviderConfig>,
    ) -> Reply<wire::ProviderVerdict> {
        let config = request.get_ref().config.as_ref();
        let check =
            || Ok(Decoder::check::<P::Config>(&decode(config, &P::Config::block().ty())?).1);
        Ok(Response::new(wire::ProviderVerdict {
            diagnostics: verdict(check).await,
        }))
    }

    async fn configure_provider(&self, request: Request<wire::Configure>) -> Reply<wire::Verdict> {
        let configure = || {
            let config = decode(request.get_ref().config.as_ref(), &P::Config::block().ty())?;
            let provider = Arc::new(P::configure(checked(&config)?)?);
            *crate::lock(&self.run) = Some((provider, self.stop.child_token()));
            Ok(Vec::new())
        };
        Ok(Response::new(wire::Verdict {
            diagnostics: verdict(configure).await,
        }))
    }

    async fn stop_provider(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        if let Some((_, stop)) = self.current_run() {
            tracing::info!("interrupted");
            stop.cancel();
        }
        Ok(Response::new(wire::Nothing {}))
    }

    async fn validate_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.get_ref();
        let check = || {
            let handler = find(&self.catalog.resources, &request.type_name)?;
            let mut config = decode(request.config.as_ref(), &handler.block().ty())?;
            let mut diagnostics = handler.validate(&config);
            if !wire::typed_config::Client::decode(&*request.client)
                .is_ok_and(|client| client.write_only_allowed)
            {
                handler.block().walk(&mut config, &mut |attribute, value, path| {
                    if attribute.write_only && !matches!(value, Value::Null | Value::Unknown) {
                        let detail = "It would store the value. Use OpenTofu or Terraform 1.11 or newer.";
                        diagnostics.push(Diagnostic::error("This CLI has no write-only arguments", detail).at(path));
                    }
                });
            }
            Ok(diagnostics)
        };
        Ok(Response::new(wire::Verdict {
            diagnostics: verdict(check).await,
        }))
    }

    async fn upgrade_resource_state(
        &self,
        request: Request<wire::Upgrade>,
    ) -> Reply<wire::StateReply> {
        let wire::Upgrade {
            type_name,
            version,
            stored,
        } = request.into_inner();
        let upgrade = async {
            find(&self.catalog.resources, &type_name)?
                .upgrade(version, stored.unwrap_or_default().json)
        };
        Ok(Response::new(match guard(upgrade).await {
            Ok(state) => wire::StateReply {
                state: Some((&state).into()),
                diagnostics: Vec::new(),
            },
            Err(error) => wire::StateReply {
                state: None,
                diagnostics: vec![error.into()],
            },
        }))
    }

    async fn read_resource(&self, request: Request<wire::Read>) -> Reply<wire::ReadReply> {
        let request = request.get_ref();
        let read = |cx: Arc<Context<P>>| async move {
            let handler = find(&self.catalog.resources, &request.type_name)?;
            let value = decode(request.state.as_ref(), &handler.block().ty())?;
            handler
                .read(
                    &cx,
                    Instance {
                        value,
                        private: request.private.clone(),
                    },
                )
                .await
        };
        Ok(Response::new(
            match self.operate("read", &request.type_name, read).await {
                (Some(Instance { value, private }), diagnostics) => wire::ReadReply {
                    identity: self.identity(&request.type_name, &value),
                    state: Some((&value).into()),
                    private,
                    diagnostics,
                },
                (None, diagnostics) => wire::ReadReply {
                    identity: None,
                    state: request.state.clone(),
                    private: request.private.clone(),
                    diagnostics,
                },
            },
        ))
    }

    async fn plan_resource_change(&self, request: Request<wire::Change>) -> Reply<wire::PlanReply> {
        let request = request.get_ref();
        let plan = |cx: Arc<Context<P>>| async move {
            let handler = find(&self.catalog.resources, &request.type_name)?;
            let ty = handler.block().ty();
            let prior = Instance {
                value: decode(request.prior.as_ref(), &ty)?,
                private: request.private.clone(),
            };
            handler
                .plan(&cx, &prior, decode(request.config.as_ref(), &ty)?)
                .await
        };
        let (planned, diagnostics) = self.operate("plan", &request.type_name, plan).await;
        let (planned, replace) = planned.unwrap_or_default();
        Ok(Response::new(wire::PlanReply {
            identity: self.identity(&request.type_name, &planned),
            planned: Some((&planned).into()),
            replace: replace.into_iter().map(Into::into).collect(),
            private: request.private.clone(),
            diagnostics,
        }))
    }

    async fn apply_resource_change(
        &self,
        request: Request<wire::Change>,
    ) -> Reply<wire::ApplyReply> {
        let request = request.get_ref();
        let mut state = None;
        let slot = &mut state;
        let apply = |cx: Arc<Context<P>>| async move {
            let handler = find(&self.catalog.resources, &request.type_name)?;
            let ty = handler.block().ty();
            let (plan, config) = (
                decode(request.next.as_ref(), &ty)?,
                decode(request.config.as_ref(), &ty)?,
            );
            let prior = Instance {
                value: decode(request.prior.as_ref(), &ty)?,
                private: request.private.clone(),
            };
            handler.apply(&cx, slot.insert(prior), plan, config).await
        };
        let (_, diagnostics) = self.operate("apply", &request.type_name, apply).await;
        Ok(Response::new(match state {
            Some(Instance { value, private }) => wire::ApplyReply {
                identity: self.identity(&request.type_name, &value),
                state: Some((&value).into()),
                private,
                diagnostics,
            },
            None => wire::ApplyReply {
                identity: None,
                state: request.prior.clone(),
                private: request.private.clone(),
                diagnostics,
            },
        }))
    }

    async fn import_resource_state(
        &self,
        request: Request<wire::Import>,
    ) -> Reply<wire::ImportReply> {
        let wire::Import {
            type_name,
            id,
            identity,
        } = request.get_ref();
        let import = |cx: Arc<Context<P>>| async move {
            let Instance { value, private } =
                match identity.as_ref().and_then(|it| it.data.as_ref()) {
                    Some(identity) if id.is_empty() => {
                        let handler = find(&self.catalog.lists, type_name)?;
                        let identity = decode(Some(identity), &handler.identity_block().ty())?;
                        handler.import(&cx, &identity).await?
                    }
                    _ => {
                        find(&self.catalog.resources, type_name)?
                            .import(&cx, id)
                            .await?
                    }
                };
            Ok(wire::import_reply::Instance {
                identity: self.identity(type_name, &value),
                type_name: type_name.clone(),
                state: Some((&value).into()),
                private,
            })
        };
        let (instance, diagnostics) = self.operate("import", type_name, import).await;
        Ok(Response::new(wire::ImportReply {
            instances: instance.into_iter().collect(),
            diagnostics,
        }))
    }

    async fn move_resource_state(&self, request: Request<wire::Move>) -> Reply<wire::MoveReply> {
        let request = request.into_inner();
        let convert = async {
            let handler = find(&self.catalog.resources, &request.type_name)?;
            let json = request.source_state.unwrap_or_default().json;
            // The same type, from this provider under another source address.
            if request.source_type_name == request.type_name {
                return Ok(Instance {
                    value: handler.upgrade(request.source_version, json)?,
                    private: request.source_private,
                });
            }
            handler.move_state(&crate::SourceState {
                provider: request.source_provider,
                type_name: request.source_type_name,
                attributes: serde_json::from_slice(&json)
                    .map_err(|_| codec::Error::Malformed("JSON"))?,
            })
        };
        Ok(Response::new(match guard(convert).await {
            Ok(Instance { value, private }) => wire::MoveReply {
                identity: self.identity(&request.type_name, &value),
                state: Some((&value).into()),
                private,
                diagnostics: Vec::new(),
            },
            Err(error) => wire::MoveReply {
                diagnostics: vec![error.into()],
                ..Default::default()
            },
        }))
    }

    async fn get_resource_identity_schemas(
        &self,
        _: Request<wire::Nothing>,
    ) -> Reply<wire::IdentitySchemas> {
        let schemas = self.catalog.lists.iter().map(|(name, list)| {
            (
                name.to_string(),
                convert::identity_schema(&list.identity_block()),
            )
        });
        Ok(Response::new(wire::IdentitySchemas {
            schemas: schemas.collect(),
        }))
    }

    async fn upgrade_resource_identity(
        &self,
        request: Request<wire::Upgrade>,
    ) -> Reply<wire::IdentityReply> {
        let wire::Upgrade {
            type_name,
            version,
            stored,
        } = request.into_inner();
        let upgrade = async {
            if version > convert::IDENTITY_VERSION {
                return Err(Diagnostic::error(
                    "The state is newer than this provider",
                    format!(
                        "This {type_name} has identity format {version}. Upgrade the provider."
                    ),
                ));
            }
            let ty = find(&self.catalog.lists, &type_name)?.identity_block().ty();
            Ok(codec::json::decode(&stored.unwrap_or_default().json, &ty)?)
        };
        let outcome = guard(upgrade).await;
        Ok(Response::new(wire::IdentityReply {
            identity: outcome.as_ref().ok().map(Into::into),
            diagnostics: Vec::from_iter(outcome.err().map(Into::into)),
        }))
    }

    async fn validate_list_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.get_ref();
        let check = || {
            let handler = find(&self.catalog.lists, &request.type_name)?;
            handler.validate(&decode(
                request.config.as_ref(),
                &handler.filter_block().ty(),
            )?)?;
            Ok(Vec::new())
        };
        Ok(Response::new(wire::Verdict {
            diagnostics: verdict(check).await,
        }))
    }

    async fn list_resource(&self, request: Request<wire::List>) -> Reply<Self::ListResourceStream> {
        let request = request.get_ref();
        let list = |cx: Arc<Context<P>>| async move {
            let handler = find(&self.catalog.lists, &request.type_name)?;
            let filter = decode(request.config.as_ref(), &handler.filter_block().ty())?;
            let limit = usize::try_from(request.limit).unwrap_or(usize::MAX);
            handler
                .list(&cx, &filter, limit, request.include_resource)
                .await
        };
        let (results, diagnostics) = self.operate("list", &request.type_name, list).await;
        let event = |(listed, state): (crate::Listed, Option<Value>)| wire::ListEvent {
            identity: Some((&listed.identity).into()),
            display_name: listed.display_name,
            state: state.as_ref().map(Into::into),
            diagnostics: Vec::new(),
        };
        let mut events: Vec<_> = results.into_iter().flatten().map(event).collect();
        // The CLI stops reading at its limit, so the diagnostics go with the first result.
        match events.first_mut() {
            Some(first) => first.diagnostics = diagnostics,
            None if diagnostics.is_empty() => {}
            None => events.push(wire::ListEvent {
                diagnostics,
                ..Default::default()
            }),
        }
        let events = Vec::from_iter(events.into_iter().map(Ok));
        Ok(Response::new(futures::stream::iter(events)))
    }

    async fn validate_data_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        validate_lookup(&self.catalog.data_sources, request.get_ref()).await
    }

    async fn read_data_source(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::StateReply> {
        let (state, diagnostics) = self
            .look_up(&self.catalog.data_sources, request.get_ref())
            .await;
        Ok(Response::new(wire::StateReply { state, diagnostics }))
    }

    async fn validate_ephemeral_resource_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        validate_lookup(&self.catalog.ephemerals, request.get_ref()).await
    }

    async fn open_ephemeral_resource(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::OpenReply> {
        let (result, diagnostics) = self
            .look_up(&self.catalog.ephemerals, request.get_ref())
            .await;
        Ok(Response::new(wire::OpenReply {
            result,
            diagnostics,
        }))
    }

    // A look-up holds no lease, so there is nothing to renew or release.
    async fn renew_ephemeral_resource(&self, _: Request<wire::Nothing>) -> Reply<wire::Verdict> {
        Ok(Response::new(wire::Verdict::default()))
    }

    async fn close_ephemeral_resource(&self, _: Request<wire::Nothing>) -> Reply<wire::Verdict> {
        Ok(Response::new(wire::Verdict::default()))
    }

    async fn validate_action_config(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<wire::Verdict> {
        let request = request.get_ref();
        let check = || {
            let handler = find(&self.catalog.actions, &request.type_name)?;
            Ok(handler.validate(&decode(request.config.as_ref(), &handler.block().ty())?))
        };
        Ok(Response::new(wire::Verdict {
            diagnostics: verdict(check).await,
        }))
    }

    async fn plan_action(&self, request: Request<wire::TypedConfig>) -> Reply<wire::Verdict> {
        self.validate_action_config(request).await
    }

    async fn invoke_action(
        &self,
        request: Request<wire::TypedConfig>,
    ) -> Reply<Self::InvokeActionStream> {
        use wire::action_event::{Kind, Progress};
        let (service, request) = (self.detached(), request.into_inner());
        let (sender, events) = futures::channel::mpsc::unbounded();
        // A send fails only once the CLI has gone.
        let send = move |kind| drop(sender.unbounded_send(wire::ActionEvent { kind: Some(kind) }));
        tokio::spawn(async move {
            let (send_progress, name) = (send.clone(), &request.type_name);
            let progress =
                Arc::new(move |message| send_progress(Kind::Progress(Progress { message })));
            let invoke = async |cx: Arc<Context<P>>| {
                let handler = find(&service.catalog.actions, name)?;
                let config = decode(request.config.as_ref(), &handler.block().ty())?;
                handler.invoke(&cx, &config, progress).await
            };
            let (_, diagnostics) = service.operate("invoke", name, invoke).await;
            send(Kind::Completed(wire::Verdict { diagnostics }));
        });
        Ok(Response::new(events.map(Ok).boxed()))
    }

    async fn call_function(&self, request: Request<wire::Call>) -> Reply<wire::CallReply> {
        let wire::Call { name, arguments } = request.get_ref();
        let call = async {
            let handler = find(&self.catalog.functions, name)?;
            let parameters = handler.block().attributes.iter().enumerate();
            let named =
                parameters.map(|(i, p)| Ok((p.name.to_owned(), decode(arguments.get(i), &p.ty)?)));
            handler.call(&Value::Map(named.collect::<Result<_, Diagnostic>>()?))
        };
        Ok(Response::new(match guard(call).await {
            Ok(result) => wire::CallReply {
                result: Some((&result).into()),
                error: None,
            },
            Err(error) => {
                let blamed = |parameter: &str| matches!(error.path.0.first(), Some(Step::Attribute(a)) if a == parameter);
                let handler = self.catalog.functions.get(name.as_str());
                let position =
                    handler.and_then(|f| f.block().attributes.iter().position(|p| blamed(p.name)));
                // The CLI ends the sentence itself.
                let text = format!("{}: {}", error.summary, error.detail.trim_end_matches('.'));
                let error = wire::call_reply::Error {
                    text,
                    argument: position.map(|position| position as i64),
                };
                wire::CallReply {
                    result: None,
                    error: Some(error),
                }
            }
        }))
    }
}
