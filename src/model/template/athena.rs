//! Makes a path template of the options of Athena's partition projection.

use super::parse::push_format;
use super::{ATHENA_TEMPLATE_OPTION, PathTemplate};
use crate::model::{Location, Options, PATH_OPTION, PartitionKey, RelativeLocation};

const JAVA_FIELDS: [(&str, &str); 6] =
    [("yyyy", "%Y"), ("MM", "%m"), ("dd", "%d"), ("HH", "%H"), ("mm", "%M"), ("ss", "%S")];

/// Returns `None` if the options ask for no template, or for one that cannot be followed.
pub fn template(options: &Options, keys: &[PartitionKey]) -> Option<PathTemplate> {
    let option = |key: &str| options.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value);
    let spread = |key: &PartitionKey| option(&format!("projection.{}.format", key.name)).filter(|it| it.contains('/'));
    let mut text = if let Some(absolute) = option(ATHENA_TEMPLATE_OPTION) {
        let root = Location::parse(options.get(PATH_OPTION)?).ok()?;
        let RelativeLocation::Inside(path) = root.relative(absolute) else { return None };
        path
    } else {
        keys.iter().find_map(spread)?;
        keys.iter().map(|key| format!("{}${{{}}}", key.prefix, key.name)).collect::<Vec<_>>().join("/")
    };
    let mut formats = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        if let Some(pattern) = spread(key) {
            let format = format_of(pattern)?;
            text = text.replace(&format!("${{{}}}", key.name), &format!("${{{}:{format}}}", key.name));
            formats.extend(key.is_text().then_some((at, format)));
        }
    }
    let mut template = PathTemplate::parse(&text, keys).ok()?;
    // In Athena such a key has its value as the path spells it, and the same queries must find it here.
    for (key, format) in formats {
        template.value_formats[key].clear();
        push_format(&mut template.value_formats[key], key, &format).ok()?;
    }
    Some(template)
}

/// Translates a date pattern of Java, in which quotes surround plain text.
fn format_of(pattern: &str) -> Option<String> {
    let translate = |(at, piece): (usize, &str)| {
        if at % 2 == 1 {
            return Some(piece.to_owned());
        }
        let left = JAVA_FIELDS.iter().fold(piece.to_owned(), |text, (java, _)| text.replace(java, ""));
        let format = JAVA_FIELDS.iter().fold(piece.to_owned(), |text, (java, ours)| text.replace(java, ours));
        (!left.contains(char::is_alphabetic)).then_some(format)
    };
    pattern.split('\'').enumerate().map(translate).collect::<Option<String>>().filter(|_| !pattern.contains(['%', '}']))
}
