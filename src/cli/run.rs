//! Implements `lakemend run`, which runs statements with no server.
//!
//! It starts the gateway within the process and is its only client, so a statement does just what it does on a server.

use tokio::signal::unix::SignalKind;

use super::Failure;
use super::client::Client;
use super::output::Format;
use super::serve::{listen, start_logging};
use super::shell::{Input, Shell, ShellOptions, Statements};
use crate::config::{LakeFlags, LogFormat, Settings};
use crate::server::ServerBuilder;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    statements: Statements,
    #[command(flatten)]
    lake: LakeFlags,
    #[command(flatten)]
    pub options: ShellOptions,
}

pub async fn run(Arguments { statements, lake, options }: Arguments) -> Result<(), Failure> {
    let input = statements.read()?;
    let settings = Settings::load_without_server(lake).map_err(Failure::usage)?;
    start_logging(if options.format == Format::Json { LogFormat::Json } else { LogFormat::Text }, "warn");
    let mut server = ServerBuilder::new(settings).map_err(Failure::usage)?.start().await?;
    let connection = server.connection.take().ok_or_else(|| Failure::failed("the gateway gave no connection"))?;
    let shell = Shell { client: Client::over(connection, &server.url).await?, options };
    // A prompt waits in a call that no signal ends, so there SIGTERM keeps its usual effect.
    let outcome = if matches!(input, Input::Prompt) {
        shell.run(input).await
    } else {
        let mut terminate = listen(SignalKind::terminate())?;
        tokio::select! {
            outcome = shell.run(input) => outcome,
            _ = terminate.recv() => Err(Failure::failed("stopped by SIGTERM. system.repair.runs says how a run ended.")),
        }
    };
    server.shut_down().await;
    outcome
}
