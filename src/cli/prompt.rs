//! Reads statements at an interactive prompt, with help and completion.

use rustyline::config::CompletionType;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{Config, Editor};

use super::completion::SqlCompleter;
use super::shell::Shell;
use super::{Failure, print_stderr, script};

const HELP: &str = "\
End each statement with a semicolon.
  MSCK REPAIR TABLE t SYNC PARTITIONS DRY RUN;    preview a repair
  MSCK REPAIR TABLE t [WHERE dt >= '2026-01-01']; register new directories
  MSCK REPAIR DATABASE db SYNC PARTITIONS;        add and drop, in each table
  CALL sys.undo_repair(run_id => '...');          reverse a run
  SELECT * FROM system.repair.runs;               read the history
  SHOW DATABASES; USE db; SHOW TABLES;            look around
  DESCRIBE t; SHOW PARTITIONS t;                  look at a table
Tab completes keywords and names. Ctrl-C cancels a statement.
Ctrl-D, exit or quit leaves.";

pub async fn run(shell: &mut Shell) -> Result<(), Failure> {
    let broken = |error: ReadlineError| Failure::usage(format!("cannot read from the terminal: {error}"));
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut editor = Editor::<SqlCompleter, DefaultHistory>::with_config(config).map_err(broken)?;
    let history = std::env::home_dir().map(|home| home.join(".lakemend_history"));
    // Errors are ignored, because the file does not exist at first and the prompt works without it.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    print_stderr("End each statement with a semicolon. Type help for help, and Ctrl-D to leave.");
    let mut text = String::new();
    loop {
        editor.set_helper(Some(SqlCompleter { client: shell.client.clone(), earlier_lines: text.clone() }));
        let prompt = if text.is_empty() { "lakemend> " } else { "       -> " };
        match tokio::task::block_in_place(|| editor.readline(prompt)) {
            Ok(line) => match line.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
                "exit" | "quit" | "\\q" if text.is_empty() => return Ok(()),
                "help" | "?" | "\\?" | "\\h" if text.is_empty() => print_stderr(HELP),
                _ => text.extend([&line, "\n"]),
            },
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        }
        if script::split(&text).last().is_none_or(|last| last.ends_in_semicolon) {
            let entered = std::mem::take(&mut text);
            let _ = editor.add_history_entry(entered.trim());
            let _ = history.as_ref().map(|path| editor.append_history(path));
            if let Err(failure) = shell.run_script(None, &entered).await {
                failure.report(shell.options.format);
            }
        }
    }
}
