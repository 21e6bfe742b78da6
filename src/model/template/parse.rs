//! Parses the text of a path template.

use super::{FIELDS, Part, PathTemplate, TEMPLATE_OPTION};
use crate::error::{Result, bail, err};
use crate::model::{ColumnType, PartitionKey};

/// The text before each field in a value of the form `2026-01-02 03:04:05`.
const ISO_SEPARATORS: [&str; 6] = ["", "-", "-", " ", ":", ":"];
const DATE_FIELDS: usize = 3;
const MAX_LEVELS: usize = 32;

/// Returns the names of the keys in a template, in the order of their first use.
pub fn template_keys(text: &str) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for key in text.split("${").skip(1).filter_map(|rest| rest.split([':', '}']).next()) {
        if !keys.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            keys.push(key.to_owned());
        }
    }
    keys
}

fn push_text(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(last)) => last.push_str(text),
        _ if text.is_empty() => {}
        _ => parts.push(Part::Text(text.to_owned())),
    }
}

/// Adds the parts of a format such as `%Y/%m/%d`.
pub(super) fn push_format(parts: &mut Vec<Part>, key: usize, format: &str) -> Result<()> {
    let mut pieces = format.split('%');
    push_text(parts, pieces.next().unwrap_or_default());
    for piece in pieces {
        let Some(field) = FIELDS.iter().position(|(letter, ..)| piece.starts_with(*letter)) else {
            let letter: String = piece.chars().take(1).collect();
            bail!(Invalid, "%{letter} is no field of a time. Use %Y, %m, %d, %H, %M or %S.");
        };
        parts.push(Part::Field { key, field });
        push_text(parts, &piece[1..]);
    }
    Ok(())
}

fn parts_of(mut text: &str, keys: &[PartitionKey]) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("${") {
        push_text(&mut parts, before);
        let (inside, after) = rest.split_once('}').ok_or_else(|| err!(Invalid, "a ${{ is never closed"))?;
        let (name, format) = inside.split_once(':').map_or((inside, None), |(name, format)| (name, Some(format)));
        let exact = keys.iter().position(|key| key.name == name);
        let Some(key) = exact.or_else(|| keys.iter().position(|key| key.name.eq_ignore_ascii_case(name))) else {
            let known: Vec<&str> = keys.iter().map(|key| key.name.as_str()).collect();
            bail!(Invalid, "{name} is not a partition key. The keys are ({}).", known.join(", "));
        };
        match format {
            Some(format) => push_format(&mut parts, key, format)?,
            None => parts.push(Part::Value(key)),
        }
        text = after;
    }
    push_text(&mut parts, text);
    Ok(parts)
}

fn into_levels(parts: Vec<Part>) -> Result<Vec<Vec<Part>>> {
    let (mut levels, mut level) = (Vec::new(), Vec::new());
    for part in parts {
        let Part::Text(text) = part else {
            level.push(part);
            continue;
        };
        for (at, name) in text.split('/').enumerate() {
            levels.extend((at > 0).then(|| std::mem::take(&mut level)));
            push_text(&mut level, name);
        }
    }
    levels.push(level);
    if levels.len() > MAX_LEVELS {
        bail!(Invalid, "it has more than {MAX_LEVELS} levels, the limit");
    }
    for level in &levels {
        if level.is_empty() || matches!(&level[..], [Part::Text(name)] if name == "." || name == "..") {
            bail!(Invalid, "a level is empty, . or ..");
        }
        for (at, _) in level.iter().enumerate().filter(|(_, part)| part.width().is_none()) {
            let after = &level[at + 1..];
            if after.iter().any(|part| part.width().is_none()) && !matches!(after[0], Part::Text(_)) {
                bail!(Invalid, "two keys have nothing between them that would show where the first ends");
            }
        }
    }
    Ok(levels)
}

/// Returns how a key's value is put together from its fields, which is not at all if the template has its whole value.
fn value_format(parts: &[Part], at: usize, key: &PartitionKey) -> Result<Vec<Part>> {
    let uses = |wanted: Part| parts.iter().filter(|part| **part == wanted).count();
    let (whole, name) = (uses(Part::Value(at)), &key.name);
    let fields: Vec<usize> = (0..FIELDS.len()).map(|field| uses(Part::Field { key: at, field })).collect();
    let count = fields.iter().rposition(|uses| *uses > 0).map_or(0, |last| last + 1);
    match whole + fields.iter().max().unwrap_or(&0) {
        0 => bail!(Invalid, "it leaves out the key {name}. Add ${{{name}}}."),
        1 => {}
        _ => bail!(Invalid, "it has the key {name} more than once"),
    }
    if let Some(missing) = fields[..count].iter().position(|uses| *uses == 0) {
        bail!(Invalid, "the time of {name} lacks %{}", FIELDS[missing].0);
    }
    let is_timestamp = matches!(key.column_type, ColumnType::Timestamp(_) | ColumnType::TimestampTz(_));
    let fits = match key.column_type {
        ColumnType::Date => count == DATE_FIELDS,
        _ if is_timestamp => count >= DATE_FIELDS,
        _ => key.is_text() || count == 1,
    };
    if count > 0 && !fits {
        bail!(Invalid, "the fields of {name} do not make a {}. Declare it as STRING.", key.column_type);
    }
    // Engines read a time of day only if it has its seconds.
    let written = if count > DATE_FIELDS || (is_timestamp && count > 0) { FIELDS.len() } else { count };
    let mut format = Vec::new();
    for (field, separator) in ISO_SEPARATORS.into_iter().enumerate().take(written) {
        push_text(&mut format, separator);
        if field < count {
            format.push(Part::Field { key: at, field });
        } else {
            push_text(&mut format, "00");
        }
    }
    Ok(format)
}

impl PathTemplate {
    pub fn parse(text: &str, keys: &[PartitionKey]) -> Result<Self> {
        let parse = || {
            if text.starts_with('/') || text.contains("://") {
                bail!(Invalid, "it must be a path under the table's root, such as ${{dt:%Y/%m/%d}}");
            }
            let parts = parts_of(text.trim_end_matches('/'), keys)?;
            let value_formats = keys.iter().enumerate().map(|(at, key)| value_format(&parts, at, key));
            let (value_formats, levels) = (value_formats.collect::<Result<_>>()?, into_levels(parts)?);
            let text_of = |part: &Part| match part {
                Part::Text(text) => text.clone(),
                Part::Value(key) => format!("${{{}}}", keys[*key].name),
                Part::Field { field, .. } => format!("%{}", FIELDS[*field].0),
            };
            let level_texts = levels.iter().map(|level| level.iter().map(text_of).collect()).collect();
            Ok(Self { levels, level_texts, value_formats })
        };
        parse().map_err(|error| {
            error.context(format!("{TEMPLATE_OPTION} '{}' is not valid", crate::text::printable(text)))
        })
    }
}
