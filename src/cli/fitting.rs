//! Draws rows within the width of a terminal.

use comfy_table::{ContentArrangement, Table};

/// The borders of Arrow's tables, which piped output has too.
const BORDERS: &str = "||--+-++|    ++++++";
/// No column is made narrower than this, so that no number or time is broken. Rows are drawn as records instead.
const MIN_WRAPPED_WIDTH: u16 = 28;
/// Longer text is left for the terminal to wrap, because the library takes quadratic time over it.
const MAX_WRAPPED_BYTES: usize = 2000;

/// A column's name and its cells, with `None` for NULL.
pub struct TextColumn {
    pub name: String,
    pub cells: Vec<Option<String>>,
}

impl TextColumn {
    fn is_empty(&self) -> bool {
        self.cells.iter().all(Option::is_none)
    }

    fn is_constant(&self) -> bool {
        self.cells.iter().all(|cell| *cell == self.cells[0])
    }

    fn text(&self, row: usize) -> &str {
        self.cells[row].as_deref().unwrap_or_default()
    }
}

fn table_of(columns: &[TextColumn]) -> Table {
    let mut table = Table::new();
    table.load_preset(BORDERS).set_header(columns.iter().map(|column| &column.name));
    table.add_rows((0..columns[0].cells.len()).map(|row| columns.iter().map(move |column| column.text(row))));
    table
}

/// Returns whether the table fits, if each column is wrapped at `limit`.
fn fits(table: &Table, limit: u16, width: u16) -> bool {
    let widths = table.column_max_content_widths().into_iter();
    widths.map(|content| usize::from(content.min(limit)) + " | ".len()).sum::<usize>() < usize::from(width)
}

fn wrapped(mut table: Table, width: u16) -> String {
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width).trim_fmt()
}

/// Draws a line for each pair of a name and a value.
fn record<'a>(fields: impl Iterator<Item = [&'a str; 2]>, width: u16) -> String {
    let (fields, mut table) = (fields.collect::<Vec<_>>(), Table::new());
    if fields.iter().any(|[_, value]| value.len() > MAX_WRAPPED_BYTES) {
        return fields.iter().map(|[name, value]| format!(" {name}  {value}")).collect::<Vec<_>>().join("\n");
    }
    table.load_preset(comfy_table::presets::NOTHING).add_rows(fields);
    wrapped(table, width)
}

/// If the table is too wide, its constant columns are given once above it, and its empty ones are only named.
pub fn draw(columns: Vec<TextColumn>, width: u16) -> String {
    let (rows, whole) = (columns[0].cells.len(), table_of(&columns));
    if fits(&whole, u16::MAX, width) {
        return whole.to_string();
    }
    let (mut folded, mut shown): (Vec<_>, Vec<_>) = columns.into_iter().partition(TextColumn::is_constant);
    // Rows that are all alike keep one column, which shows how many they are.
    if shown.is_empty() && rows > 1 {
        shown.push(folded.remove(0));
    }
    let empty: Vec<&str> = folded.iter().filter(|it| it.is_empty()).map(|it| it.name.as_str()).collect();
    let empty = empty.join(", ");
    let constant = folded.iter().filter(|it| !it.is_empty()).map(|it| [it.name.as_str(), it.text(0)]);
    let label = if rows == 0 { "(no rows)" } else { "(empty)" };
    let above = constant.chain((!empty.is_empty()).then_some([label, &empty]));
    let mut parts: Vec<String> = (!folded.is_empty()).then(|| record(above, width)).into_iter().collect();
    if !shown.is_empty() {
        let table = table_of(&shown);
        let has_long_text =
            shown.iter().flat_map(|it| it.cells.iter().flatten()).any(|it| it.len() > MAX_WRAPPED_BYTES);
        if !has_long_text && fits(&table, MIN_WRAPPED_WIDTH, width) {
            parts.push(wrapped(table, width));
        } else {
            let of_row = |row: usize| record(shown.iter().map(|it| [it.name.as_str(), it.text(row)]), width);
            parts.extend((0..rows).map(|row| format!("-- row {}\n{}", row + 1, of_row(row))));
        }
    }
    parts.join("\n")
}
