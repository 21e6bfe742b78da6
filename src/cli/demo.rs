//! Implements `lakemend demo`, which makes a table drift from its catalog and repairs it over a real connection.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;

use super::client::{Client, Target};
use super::serve::{Signals, start_logging};
use super::shell::{Shell, ShellOptions};
use super::{Failure, print_stdout};
use crate::config::{Flags, LakeFlags, LogFormat, Settings};
use crate::error::{Error, Result, err};
use crate::server::ServerBuilder;

const COUNT: &str = "SELECT dt, count(*) AS events FROM events GROUP BY dt ORDER BY dt";

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep serving the lake afterwards, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// Where to serve it; port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
}

/// Writes a Parquet file as another tool would, without telling the catalog.
fn write_events(directory: &Path, count: i64) -> Result<()> {
    let write = || -> Result<_, Box<dyn std::error::Error>> {
        let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..count)) as ArrayRef)])?;
        std::fs::create_dir_all(directory)?;
        let mut writer =
            ArrowWriter::try_new(std::fs::File::create(directory.join("part-0.parquet"))?, batch.schema(), None)?;
        writer.write(&batch)?;
        Ok(writer.close()?)
    };
    write().map(drop).map_err(|error| err!(Unavailable, "cannot write under {}: {error}", directory.display()))
}

async fn show(shell: &mut Shell, story: &str, statement: &str) -> Result<(), Failure> {
    print_stdout(&format!("\n{story}\n> {statement}"));
    shell.execute(statement).await
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    start_logging(LogFormat::Text, "warn");
    let scratch = tempfile::Builder::new().prefix("lakemend-demo-").tempdir();
    let scratch = scratch.map_err(|error| Error::io("cannot make a temporary directory", &error))?;
    let lake = LakeFlags { data_dir: Some(scratch.path().to_owned()), ..LakeFlags::default() };
    let flags = Flags { listen: Some(arguments.listen), lake, ..Flags::default() };
    let mut signals = Signals::listen()?;
    let server = ServerBuilder::new(Settings::from_flags(flags).map_err(Failure::usage)?)?.start().await?;
    let client = Client::connect(&Target { url: server.url.clone(), ..Target::default() }, None, None, None).await?;
    let mut shell = Shell { client, options: ShellOptions::default() };

    let table = scratch.path().join("warehouse/default.db/events");
    show(
        &mut shell,
        "A table with two registered days.",
        "CREATE TABLE events (id BIGINT, dt STRING) PARTITIONED BY (dt)",
    )
    .await?;
    write_events(&table.join("dt=2026-01-01"), 100)?;
    write_events(&table.join("dt=2026-01-02"), 200)?;
    shell.execute("ALTER TABLE events ADD PARTITION (dt = '2026-01-01') PARTITION (dt = '2026-01-02')").await?;

    std::fs::remove_dir_all(table.join("dt=2026-01-01")).map_err(|error| Error::io("cannot remove a day", &error))?;
    for (directory, count) in [("dt=2026-01-03", 300), ("dt=2026-01-04", 400), ("DT=2026-01-05", 500)] {
        write_events(&table.join(directory), count)?;
    }
    show(
        &mut shell,
        "Other tools have since removed the first day and written three more. Queries do not see those.",
        COUNT,
    )
    .await?;
    show(
        &mut shell,
        "The repair reports what it changed, and what it could not use.",
        "MSCK REPAIR TABLE events SYNC PARTITIONS",
    )
    .await?;
    show(&mut shell, "Now they do.", COUNT).await?;
    shell.client.close().await;

    if arguments.serve {
        print_stdout(&format!("\nlistening on {}", server.url));
        print_stdout(&format!("  lakemend sql --url {} 'SHOW PARTITIONS events'", server.url));
        print_stdout(&format!("  {}?useEncryption=false", server.url.replace("grpc:", "jdbc:arrow-flight-sql:")));
        print_stdout(&format!("The table is in {}. Ctrl-C stops the server and removes it.", table.display()));
        signals.next().await;
        signals.shut_down(server).await;
    }
    Ok(())
}
