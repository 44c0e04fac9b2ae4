//! The gRPC services.

mod convert;
mod guard;
mod service;

pub(crate) use guard::install_panic_hook;

use crate::{CancellationToken, Provider};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

#[allow(missing_docs, clippy::all, reason = "generated")]
mod wire {
    tonic::include_proto!("tfplugin6");
}

#[allow(missing_docs, clippy::all, reason = "generated")]
mod controller {
    tonic::include_proto!("plugin");
}

/// What the CLIs' own SDK allows; tonic's default of 4 MiB is less than a large manifest.
const MAX_MESSAGE: usize = 256 << 20;

/// The services of one provider process. Cancelling `stop` interrupts their work; they cancel `shutdown` when
/// the CLI is done.
pub(crate) fn routes<P: Provider>(stop: CancellationToken, shutdown: CancellationToken) -> Routes {
    let provider = wire::provider_server::ProviderServer::new(service::Service::<P>::new(stop))
        .max_decoding_message_size(MAX_MESSAGE);
    Routes::new(provider).add_service(
        controller::grpc_controller_server::GrpcControllerServer::new(Controller(shutdown)),
    )
}

struct Controller(CancellationToken);

#[tonic::async_trait]
impl controller::grpc_controller_server::GrpcController for Controller {
    async fn shutdown(
        &self,
        _: Request<controller::Nothing>,
    ) -> Result<Response<controller::Nothing>, Status> {
        self.0.cancel();
        Ok(Response::new(controller::Nothing {}))
    }
}
