//! Runs one statement, a script or an interactive prompt, for `lakemend sql` and `lakemend run`.

use std::io::{ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::builder::BoolishValueParser;
use futures::{FutureExt, TryStreamExt};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::signal::unix::SignalKind;

use super::client::Client;
use super::output::{Format, Printer, json_line};
use super::progress::{show_progress, summary};
use super::serve::listen;
use super::{Failure, print_stderr, prompt, script};
use crate::error::Error;
use crate::progress::ProgressReport;
use crate::text::{counted, decode_file};

#[derive(clap::Args)]
pub struct Statements {
    /// With none, statements are read from a prompt, or from standard input
    statement: Option<String>,
    /// Run the statements of a file, and stop at the first that fails; - is standard input
    #[arg(short, long, env = "LAKEMEND_FILE", conflicts_with = "statement")]
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ShellOptions {
    /// How to print rows
    #[arg(long, env = "LAKEMEND_FORMAT", default_value = "table", ignore_case = true)]
    pub format: Format,
    /// On a terminal, print every column of a table and wrap no text
    #[arg(long, env = "LAKEMEND_WIDE", value_parser = BoolishValueParser::new())]
    wide: bool,
    /// Cancel a statement that takes longer, such as 30s or 5m
    #[arg(long, env = "LAKEMEND_TIMEOUT", value_name = "TIME", value_parser = crate::config::parse_duration)]
    pub timeout: Option<Duration>,
}

pub enum Input {
    /// `name` is that of the script's file, if it has one.
    Script {
        name: Option<String>,
        text: String,
    },
    Prompt,
}

pub struct Shell {
    pub client: Client,
    pub options: ShellOptions,
}

impl Statements {
    pub fn read(self) -> Result<Input, Failure> {
        let from_input = (!std::io::stdin().is_terminal()).then(|| PathBuf::from("-"));
        Ok(match (self.statement, self.file.or(from_input)) {
            (Some(statement), _) if script::split(&statement).is_empty() => {
                return Err(Failure::usage("the statement is empty"));
            }
            (Some(statement), _) => Input::Script { name: None, text: crate::text::without_bom(&statement).to_owned() },
            (None, Some(path)) => Input::Script { name: Some(path.display().to_string()), text: read_script(&path)? },
            (None, None) => Input::Prompt,
        })
    }
}

fn read_script(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
    decode_file(&bytes).ok_or_else(|| Failure::usage(format!("{} is not UTF-8. Save it as UTF-8.", path.display())))
}

/// Completes at Ctrl-C or at the deadline, whichever comes first.
async fn interrupted(deadline: Option<Instant>) {
    let time_out = async {
        match deadline {
            Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        () = time_out => {}
    }
}

impl Shell {
    /// Runs the input to its end, and closes the session.
    pub async fn run(mut self, input: Input) -> Result<(), Failure> {
        let outcome = match input {
            Input::Script { name, text } => self.run_script(name.as_deref(), &text).await,
            Input::Prompt => prompt::run(&mut self).await,
        };
        self.client.close().await;
        outcome
    }

    /// Writes a remark to standard error, as JSON if the rows are.
    fn remark(&self, message: &str, run_id: Option<&str>) {
        match self.options.format {
            Format::Json => print_stderr(&json_line(&json!({"message": message, "run_id": run_id}).to_string())),
            Format::Table | Format::Csv => print_stderr(&crate::text::printable(message)),
        }
    }

    pub async fn run_script(&mut self, name: Option<&str>, text: &str) -> Result<(), Failure> {
        let pieces = script::split(text);
        if let (Some(name), true) = (name, pieces.is_empty()) {
            self.remark(&format!("{name} holds no statement"), None);
        }
        // A statement that ends before its cancel is sent must still be the last.
        let mut interrupts = listen(SignalKind::interrupt())?;
        for piece in pieces {
            let place = name
                .map(|name| format!("{}, line {}: ", if name == "-" { "standard input" } else { name }, piece.line));
            let locate =
                |failure: Failure| Failure { message: place.unwrap_or_default() + &failure.message, ..failure };
            if interrupts.recv().now_or_never().is_some() {
                return Err(locate(Failure::failed("stopped by Ctrl-C before this statement")));
            }
            self.execute(piece.text).await.map_err(locate)?;
        }
        Ok(())
    }

    pub async fn execute(&mut self, statement: &str) -> Result<(), Failure> {
        let started = Instant::now();
        let deadline = self.options.timeout.map(|timeout| started + timeout);
        let timed_out = |failure: Failure| match deadline.filter(|deadline| Instant::now() >= *deadline) {
            Some(_) => {
                Failure { message: format!("the statement timed out (--timeout): {}", failure.message), ..failure }
            }
            None => failure,
        };
        // The bar draws nothing unless standard error is a terminal.
        let (bar, mut progress) = (ProgressBar::new(0), ProgressReport::default());
        let run = self.client.run(statement, interrupted(deadline), |now| {
            show_progress(&bar, now);
            progress = now.clone();
        });
        // The wait for a cancel is limited, because a server that has stopped answering never confirms it.
        let give_up = async {
            interrupted(deadline).await;
            interrupted(Some(Instant::now() + Duration::from_secs(60))).await;
        };
        let info = tokio::select! {
            info = run => info,
            () = give_up => Err(Failure::failed("stopped waiting for the cancel. system.repair.runs says how a run ended.")),
        };
        bar.finish_and_clear();
        let info = info.map_err(|failure| Failure { run_id: progress.run_id.clone(), ..timed_out(failure) })?;
        // The deadline applies only to a query, which runs as it is fetched. Any other statement has already run.
        let rows = tokio::select! {
            rows = self.print(&info) => rows?,
            () = interrupted(deadline.filter(|_| info.total_records < 0)) => return Err(timed_out(Failure::failed("it was cancelled"))),
        };
        let seconds = started.elapsed().as_secs_f64();
        match (&progress.run_id, rows) {
            (Some(run_id), _) => {
                self.remark(&format!("{} in {seconds:.2} s (run id {run_id})", summary(&progress)), Some(run_id));
            }
            _ if !std::io::stderr().is_terminal() => {}
            (None, Some(rows)) => self.remark(&format!("{} in {seconds:.2} s", counted(rows, "row", "rows")), None),
            (None, None) => self.remark(&format!("done in {seconds:.2} s"), None),
        }
        Ok(())
    }

    /// Prints the result and returns its row count, or `None` if the statement has no columns.
    async fn print(&mut self, info: &arrow_flight::FlightInfo) -> Result<Option<usize>, Failure> {
        let schema = Arc::new(info.clone().try_decode_schema().map_err(Error::from)?);
        if schema.fields().is_empty() {
            return Ok(None);
        }
        let mut batches = self.client.fetch(info).await?;
        let out = std::io::stdout();
        let (to_terminal, mut rows) = (out.is_terminal(), 0);
        let width = terminal_size::terminal_size_of(&out).filter(|_| !self.options.wide).map(|(width, _)| width.0);
        let mut printer = Printer::new(std::io::BufWriter::new(out), self.options.format, schema, to_terminal, width);
        let mut printed = Ok(());
        while printed.is_ok()
            && let Some(batch) = batches.try_next().await.map_err(|error| self.client.stream_failure(error))?
        {
            rows += batch.num_rows();
            printed = printer.print(&batch);
        }
        match printed.and_then(|()| printer.finish()) {
            // A broken pipe is no failure: a reader such as `head` may stop early.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::io("cannot write the rows", &error).into())
            }
            _ => Ok(Some(rows)),
        }
    }
}
