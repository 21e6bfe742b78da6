//! Infers a table's partition keys from its paths, and its format and columns from a sample of its files.

mod choose;
mod compare;
mod csv;
mod files;
mod folders;
mod json;
mod types;

pub use compare::{Difference, differences, why_columns_have_no_names};
use files::Expected;
pub use files::FileColumns;
use folders::Level;
pub use types::{declared_type, merge_column};

use crate::catalog::paimon::{
    ESCAPE_OPTION, HEADER_OPTION, NULL_TEXT_OPTION, SEPARATOR_OPTION, file_format, normalize_format_options,
};
use crate::error::{Result, bail, err};
use crate::model::format::ON_BAD_VALUE_OPTION;
use crate::model::{
    Column, ColumnType, Conventions, DirectoryKind, FORMAT_OPTION, HIVE_NULL_NAME, KEEP_PATHS_OPTION, Layout,
    NULL_NAME_OPTION, Options, PartitionKey, SkipReason, TEMPLATE_OPTION, VALUE_ONLY_OPTION, partition_name,
    template_keys,
};
use crate::table::TableStorage;
use crate::text::printable;

/// The end of the name of a CSV file's field that has the name of a partition key.
const IN_FILE_SUFFIX: &str = "_in_file";

/// The kind of catalog that the table is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Embedded,
    OtherPaimon,
    Hive,
}

pub struct Inference<'a> {
    /// The storage under the table's location.
    pub storage: &'a TableStorage,
    /// The options and the partition keys that the statement gave. Nothing that is inferred overrides them.
    pub options: &'a Options,
    pub keys: Vec<String>,
    pub target: Target,
    /// Whether directories that are not named `key=value` may become partitions.
    pub finds_templates: bool,
}

#[derive(Default)]
pub struct Inferred {
    pub columns: Vec<Column>,
    pub keys: Vec<String>,
    /// The options to add to the statement's.
    pub options: Options,
    /// The path from the location to the table's root, which is empty unless all the files lie in one directory below.
    pub below: String,
    /// A sentence for each choice that the user should know of.
    pub notes: Vec<String>,
}

impl Inferred {
    fn set(&mut self, key: &str, value: impl Into<String>) {
        self.options.insert(key.to_owned(), value.into());
    }
}

fn text_layout(keys: &[String], conventions: Conventions) -> Layout {
    let keys = keys.iter().map(|name| PartitionKey::new(name, ColumnType::STRING, conventions)).collect();
    Layout { conventions, keys, value_only: false, null_name: HIVE_NULL_NAME.to_owned(), template: None }
}

impl Inference<'_> {
    pub async fn run(self) -> Result<Inferred> {
        if self.options.contains_key(VALUE_ONLY_OPTION) {
            bail!(Invalid, "columns cannot be inferred for a table with {VALUE_ONLY_OPTION}");
        }
        let (declared, mut inferred) = (self.declared_csv_options()?, Inferred::default());
        let levels = self.levels(&mut inferred).await?;
        let (keys, template) = self.keys_and_template(&levels, str::to_owned);
        let options = template.iter().map(|text| (TEMPLATE_OPTION.to_owned(), text.clone())).collect();
        let layout = text_layout(&keys, Conventions::HIVE).with_template(&options)?;

        let chosen = choose::files(self.storage, &layout, &inferred.below).await?;
        let files = chosen.read(self.storage, &self.expected(&declared)?).await?;
        let Some(first) = files.first() else {
            bail!(Refused, "found no file with rows under {} to take the columns from", self.storage.at("").location);
        };
        if let Some(other) = files.iter().find(|file| file.format != first.format) {
            bail!(
                Refused,
                "it has files of several formats: {} is {}, and {} is {}",
                first.location,
                first.format,
                other.location,
                other.format
            );
        }
        inferred.set(FORMAT_OPTION, first.format);
        let columns = if first.is_by_position() {
            self.csv_columns(&files, &declared, &mut inferred)?
        } else {
            merge_by_name(&files)?
        };
        if levels.contains(&Level::Unnamed) {
            check_one_table(&files)?;
            inferred.notes.push(
                "Some of its folders say nothing of what they hold, so their key is named partition_N.".to_owned(),
            );
        }

        let is_taken = |name: &str| columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        let (keys, template) = self
            .keys_and_template(&levels, |key| if is_taken(key) { format!("partition_{key}") } else { key.to_owned() });
        for column in columns {
            let is_key = keys.iter().any(|key| key.to_lowercase() == column.name.to_lowercase());
            let name = if is_key { format!("{}{IN_FILE_SUFFIX}", column.name) } else { column.name };
            let column = Column::new(name, declared_type(&column.column_type, self.target == Target::Hive));
            inferred.columns.extend(Some(column).filter(|_| !is_key || first.is_by_position()));
        }
        if let Some(template) = template.filter(|_| !levels.is_empty()) {
            inferred.notes.push(format!("Its paths are read by the template {}.", printable(&template)));
            inferred.set(TEMPLATE_OPTION, template);
        } else if layout.template.is_none() {
            self.note_spellings(&keys, &chosen.partitions, &mut inferred);
        }
        if let Some(nested) = chosen.first_nested() {
            inferred.notes.push(format!(
                "Files in subdirectories, such as {nested}, are read by lakemend and Athena, and not by every engine."
            ));
        }
        Ok(Inferred { keys, ..inferred })
    }

    /// Returns the statement's options with those of CSV under Paimon's names, which it may have given under others.
    fn declared_csv_options(&self) -> Result<Options> {
        let mut options = self.options.clone();
        options.entry(FORMAT_OPTION.to_owned()).or_insert_with(|| "csv".to_owned());
        normalize_format_options(options)
    }

    fn expected(&self, declared: &Options) -> Result<Expected> {
        let known = Expected::of(&file_format(declared)?);
        if known.format == Some("text") {
            bail!(Invalid, "columns can be inferred only from Parquet, ORC, Avro, JSON and CSV");
        }
        Ok(Expected {
            format: known.format.filter(|_| self.options.contains_key(FORMAT_OPTION)),
            separator: known.separator.filter(|_| declared.contains_key(SEPARATOR_OPTION)),
            escape: known.escape.filter(|_| declared.contains_key(ESCAPE_OPTION)),
            ..known
        })
    }

    /// Returns the levels of the table's directories, or none if the statement has said what they are.
    async fn levels(&self, inferred: &mut Inferred) -> Result<Vec<Level>> {
        if !self.keys.is_empty() || self.options.contains_key(TEMPLATE_OPTION) {
            return folders::check_root(&*self.storage.root).await.map(|()| Vec::new());
        }
        let levels = folders::levels(&*self.storage.root).await?;
        let (keys, template) = folders::template(&levels, str::to_owned);
        if levels.iter().all(|level| matches!(level, Level::Key(_))) || (self.finds_templates && !keys.is_empty()) {
            return Ok(levels);
        }
        if self.finds_templates {
            inferred
                .notes
                .push(format!("Its files are all in {}, so that is the table's location.", printable(&template)));
            inferred.below = template;
        } else if !keys.is_empty() {
            inferred.notes.push(format!(
                "To partition it by its folders, create it with '{TEMPLATE_OPTION}' = '{}'.",
                printable(&template)
            ));
        }
        Ok(Vec::new())
    }

    fn keys_and_template(&self, levels: &[Level], rename: impl Fn(&str) -> String) -> (Vec<String>, Option<String>) {
        if levels.is_empty() {
            let template = self.options.get(TEMPLATE_OPTION).cloned();
            let of_template = template.as_deref().filter(|_| self.keys.is_empty()).map(template_keys);
            return (of_template.unwrap_or_else(|| self.keys.clone()), template);
        }
        let (keys, template) = folders::template(levels, rename);
        (keys, levels.iter().any(|level| !matches!(level, Level::Key(_))).then_some(template))
    }

    fn csv_columns(&self, files: &[FileColumns], declared: &Options, inferred: &mut Inferred) -> Result<Vec<Column>> {
        let styles: Vec<_> = files.iter().filter_map(|file| Some((file, file.csv?))).collect();
        let (first, style) = styles[0];
        if let Some((other, _)) =
            styles.iter().find(|(_, it)| (it.separator, it.escape) != (style.separator, style.escape))
        {
            bail!(Refused, "{} and {} are CSV with different separators or escapes", first.location, other.location);
        }
        let (columns, has_header, is_certain) = csv::merge(files, declared.get(HEADER_OPTION).map(|it| it == "true"))?;
        if !has_header && !declared.contains_key(HEADER_OPTION) {
            inferred
                .notes
                .push("Its first lines look like rows, so its columns are named col0, col1 and so on.".to_owned());
        } else if !is_certain {
            inferred.notes.push(
                "Its first line was taken for a header, and could also be a row. Check that it is a header.".to_owned(),
            );
        }
        let mut options = vec![
            (SEPARATOR_OPTION, char::from(style.separator).to_string()),
            (ESCAPE_OPTION, char::from(style.escape).to_string()),
            (HEADER_OPTION, has_header.to_string()),
        ];
        options.extend((!declared.contains_key("csv.mode")).then(|| (ON_BAD_VALUE_OPTION, "fail".to_owned())));
        options.extend(styles.iter().any(|(_, it)| it.has_hive_nulls).then(|| (NULL_TEXT_OPTION, r"\N".to_owned())));
        if self.target == Target::Hive {
            inferred.notes.push(
                "Hive, Trino and Athena read the columns of CSV as text. lakemend and Spark have their types."
                    .to_owned(),
            );
            if styles.iter().any(|(_, it)| it.has_line_break_in_value) {
                inferred.notes.push("Some values have line breaks, which only lakemend and Spark read.".to_owned());
                options.push(("multiLine", "true".to_owned()));
            }
        }
        options
            .into_iter()
            .filter(|(key, _)| !declared.contains_key(*key))
            .for_each(|(key, value)| inferred.set(key, value));
        Ok(columns)
    }

    /// Sets the options that a table of Paimon needs for directories that are named as Hive or pyarrow names them.
    fn note_spellings(&self, keys: &[String], paths: &[String], inferred: &mut Inferred) {
        if self.target == Target::Hive {
            return;
        }
        let layout = text_layout(keys, Conventions::PAIMON);
        let is_misspelled = |(level, name): (usize, &str)| {
            matches!(
                layout.classify(level, name),
                DirectoryKind::Unusable(SkipReason::BadEscape | SkipReason::KeyCase, _)
            )
        };
        let misspelled = paths.iter().find(|path| !keys.is_empty() && path.split('/').enumerate().any(is_misspelled));
        if let Some(path) =
            misspelled.filter(|_| self.target == Target::Embedded && !self.options.contains_key(KEEP_PATHS_OPTION))
        {
            inferred.notes.push(format!("Paimon would not find a directory such as {}.", printable(path)));
            inferred.set(KEEP_PATHS_OPTION, "true");
        }
        if paths.iter().any(|path| partition_name::split(path).any(|(_, value)| value == HIVE_NULL_NAME)) {
            inferred.set(NULL_NAME_OPTION, HIVE_NULL_NAME);
        }
    }
}

fn merge_by_name(files: &[FileColumns]) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for file in files {
        for column in &file.columns {
            // Two columns of one file may differ only in their letter case.
            let is_own =
                |known: &Column| known.name != column.name && file.columns.iter().any(|it| it.name == known.name);
            match types::position_of(&columns, &column.name).filter(|at| !is_own(&columns[*at])) {
                None => columns.push(column.clone()),
                Some(at) => merge_column(&mut columns[at], column, file.typing)
                    .map_err(|it| err!(Refused, "{it}, {}", file.location))?,
            }
        }
    }
    Ok(columns)
}

/// Folders with names of their own, such as `orders` and `customers`, may each be a table.
fn check_one_table(files: &[FileColumns]) -> Result<()> {
    let names = |file: &FileColumns| {
        file.columns.iter().map(|it| it.name.to_lowercase()).collect::<std::collections::BTreeSet<_>>()
    };
    match files.iter().find(|file| names(file) != names(&files[0])) {
        Some(other) => bail!(
            Refused,
            "its folders may be several tables, because {} and {} have different columns. Discover the tables under it, \
             or give it a {TEMPLATE_OPTION}",
            files[0].location,
            other.location
        ),
        None => Ok(()),
    }
}
