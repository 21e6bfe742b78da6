//! Implements `lakemend sql`, which sends statements to a gateway.

use super::Failure;
use super::client::{Client, Target};
use super::shell::{Shell, ShellOptions, Statements};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    statements: Statements,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    pub options: ShellOptions,
}

pub async fn run(Arguments { statements, target, options }: Arguments) -> Result<(), Failure> {
    let input = statements.read()?;
    let secret = |name: &str| std::env::var(name).ok().filter(|secret| !secret.is_empty());
    let (password, token) = (secret("LAKEMEND_PASSWORD"), secret("LAKEMEND_TOKEN"));
    let client = Client::connect(&target, options.timeout, password.as_deref(), token.as_deref()).await?;
    Shell { client, options }.run(input).await
}
