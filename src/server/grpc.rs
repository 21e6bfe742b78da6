//! Serves Flight SQL, health checks and reflection over gRPC.

use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::middleware::map_response;
use futures::{StreamExt, stream};
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic_health::server::HealthReporter;

use super::tls::Tls;
use crate::error::{Result, err};
use crate::flight::{self, FlightSqlService};

/// Where connections come from.
pub enum Incoming {
    Plain(TcpListener),
    Tls(TcpListener, Tls),
    InProcess(DuplexStream),
}

pub fn serve(
    flight: FlightServiceServer<FlightSqlService>,
    health: &HealthReporter,
    incoming: Incoming,
    closing: CancellationToken,
) -> Result<JoinHandle<Result<(), tonic::transport::Error>>> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(flight::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let broken = |error: tonic_reflection::server::Error| err!(Internal, "cannot set up reflection: {error}");
    let health = tonic_health::server::HealthService::from_health_reporter(health.clone());
    let router = tonic::transport::Server::builder()
        // Keepalive pings detect clients that have vanished, so that their queries stop.
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .add_routes(
            tonic::service::Routes::new(flight)
                .into_axum_router()
                .layer(map_response(flight::explain_size_limit))
                .into(),
        )
        .add_service(tonic_health::pb::health_server::HealthServer::new(health))
        .add_service(reflection().build_v1().map_err(broken)?)
        .add_service(reflection().build_v1alpha().map_err(broken)?);
    let closing = closing.cancelled_owned();
    Ok(match incoming {
        Incoming::Plain(listener) => {
            // axum's accept pauses after an error. tonic's own would spin while the process has no file descriptor left.
            let incoming = stream::unfold(listener, |mut listener| async move {
                let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
                let _ = stream.set_nodelay(true);
                Some((Ok::<_, std::io::Error>(stream), listener))
            });
            tokio::spawn(router.serve_with_incoming_shutdown(incoming, closing))
        }
        Incoming::Tls(listener, tls) => {
            let incoming = stream::unfold(tls.accept(listener).connections, |mut connections| async move {
                connections.recv().await.map(|(stream, _)| (Ok::<_, std::io::Error>(stream), connections))
            });
            tokio::spawn(router.serve_with_incoming_shutdown(incoming, closing))
        }
        Incoming::InProcess(connection) => {
            // The server would stop at the end of its stream of connections.
            let incoming = stream::iter([Ok::<_, std::io::Error>(connection)]).chain(stream::pending());
            tokio::spawn(router.serve_with_incoming_shutdown(incoming, closing))
        }
    })
}
