//! Takes the keys out of an S3 or OSS listing before OpenDAL reads it.
//!
//! A walk needs only names, and in a profile OpenDAL's decoding of each entry was most of a repair's CPU time.
//! OpenDAL still gets the rest of the reply, and so still decides whether the listing goes on.

use quick_xml::escape::unescape;

#[derive(Debug, PartialEq, Eq)]
pub struct Skimmed {
    /// Of objects and of common prefixes.
    pub keys: Vec<String>,
    /// The reply without them.
    pub rest: String,
}

/// How each kind of entry opens, names itself, and closes.
const ENTRIES: [[&str; 4]; 2] = [
    ["<Contents>", "<Key>", "</Key>", "</Contents>"],
    ["<CommonPrefixes>", "<Prefix>", "</Prefix>", "</CommonPrefixes>"],
];

/// `None` for anything but the plain form, which OpenDAL then reads in full. With no comment or CDATA section,
/// every `<` starts a tag, so tags can be searched for.
pub fn skim(body: &[u8]) -> Option<Skimmed> {
    let mut text = std::str::from_utf8(body).ok().filter(|text| !text.contains("<!"))?;
    let mut skimmed = Skimmed { keys: Vec::with_capacity(1000), rest: String::new() };
    while let Some(at) = text.find('<') {
        let entry = ENTRIES.iter().find_map(|[open, tags @ ..]| Some((text[at..].strip_prefix(open)?, tags)));
        let Some((inside, [open_name, close_name, close])) = entry else {
            skimmed.rest.push_str(&text[..=at]);
            text = &text[at + 1..];
            continue;
        };
        skimmed.rest.push_str(&text[..at]);
        let named = inside.trim_start().strip_prefix(open_name)?;
        let (name, after) = named.split_at(named.find('<')?);
        text = after.strip_prefix(close_name)?;
        while !text.starts_with(close) {
            text = &text[1 + text.get(1..)?.find('<')?..];
        }
        text = &text[close.len()..];
        skimmed.keys.push(unescape(name).ok()?.into_owned());
    }
    skimmed.rest.push_str(text);
    // Without the first, OpenDAL would take a reply with no entries for the last. The others are entries in another form.
    let rest = &skimmed.rest;
    (rest.contains("<IsTruncated>") && !rest.contains("Contents") && !rest.contains("CommonPrefixes"))
        .then_some(skimmed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_out_exactly_and_the_rest_stays() {
        let body = "<L><Prefix>t/</Prefix><Contents><Key>t/a&amp;&#x9; </Key><Owner><Key>no</Key></Owner></Contents>\n\
                    <CommonPrefixes><Prefix>t/é/</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated></L>";
        let skimmed = skim(body.as_bytes()).unwrap();
        assert_eq!(skimmed.keys, ["t/a&\t ", "t/é/"]);
        assert_eq!(skimmed.rest, "<L><Prefix>t/</Prefix>\n<IsTruncated>true</IsTruncated></L>");
    }

    #[test]
    fn unusual_replies_are_left_to_opendal() {
        for entries in [
            "<Contents><Key><![CDATA[a]]></Key></Contents>",
            "<Contents></Contents>",
            "<Contents a='1'><Key>a</Key></Contents>",
            "<Contents><Key>a</Key>",
        ] {
            assert_eq!(skim(format!("<L><IsTruncated>false</IsTruncated>{entries}").as_bytes()), None);
        }
        assert_eq!(skim(b"<L><Contents><Key>a</Key></Contents></L>"), None);
    }
}
