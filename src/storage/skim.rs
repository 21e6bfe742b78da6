//! Takes the keys out of an S3 or OSS listing before OpenDAL reads it.
//!
//! A walk needs only names, and in a profile OpenDAL's decoding of each entry was most of a repair's CPU time.
//! OpenDAL still gets the rest of the reply, and so still decides whether the listing goes on.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

#[derive(Debug, PartialEq, Eq)]
pub struct Skimmed {
    /// Of objects and of common prefixes.
    pub keys: Vec<String>,
    /// The reply without them.
    pub rest: String,
}

/// `None` for anything but the plain form, which OpenDAL then reads in full.
pub fn skim(body: &[u8]) -> Option<Skimmed> {
    let text = std::str::from_utf8(body).ok().filter(|text| !text.starts_with('\u{FEFF}'))?;
    let (mut reader, mut copied_to, mut says_if_truncated) = (Reader::from_str(text), 0, false);
    let mut skimmed = Skimmed { keys: Vec::with_capacity(1000), rest: String::new() };
    loop {
        let start = usize::try_from(reader.buffer_position()).ok()?;
        let field: &[u8] = match reader.read_event().ok()? {
            Event::Start(tag) if tag.name().as_ref() == b"Contents" => b"Key",
            Event::Start(tag) if tag.name().as_ref() == b"CommonPrefixes" => b"Prefix",
            Event::Start(tag) => {
                says_if_truncated |= tag.name().as_ref() == b"IsTruncated";
                continue;
            }
            Event::Eof => break,
            _ => continue,
        };
        skimmed.keys.push(only_field(&mut reader, field)?);
        skimmed.rest.push_str(text.get(copied_to..start)?);
        copied_to = usize::try_from(reader.buffer_position()).ok()?;
    }
    skimmed.rest.push_str(text.get(copied_to..)?);
    // Without that element, OpenDAL would take a reply with no entries for the last.
    says_if_truncated.then_some(skimmed)
}

/// Reads to the end of the current element, and gives the text of its one child with this name.
fn only_field(reader: &mut Reader<&[u8]>, name: &[u8]) -> Option<String> {
    let mut found = None;
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) if tag.name().as_ref() == name => {
                let raw = reader
                    .read_text(tag.name())
                    .ok()?
                    .decode()
                    .ok()
                    .filter(|raw| !raw.contains('<') && found.is_none())?;
                found = Some(unescape(&raw).ok()?.into_owned());
            }
            Event::Start(tag) => _ = reader.read_to_end(tag.name()).ok()?,
            Event::End(_) => return found,
            Event::Eof => return None,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_out_exactly_and_the_rest_stays() {
        let body = "<L><Prefix>t/</Prefix><Contents><Owner><Key>no</Key></Owner><Key>t/a&amp;&#x9; </Key></Contents>\n\
                    <CommonPrefixes><Prefix>t/é/</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated></L>";
        let skimmed = skim(body.as_bytes()).unwrap();
        assert_eq!(skimmed.keys, ["t/a&\t ", "t/é/"]);
        assert_eq!(skimmed.rest, "<L><Prefix>t/</Prefix>\n<IsTruncated>true</IsTruncated></L>");
    }

    #[test]
    fn unusual_replies_are_left_to_opendal() {
        for entries in
            ["<Contents><Key><![CDATA[a]]></Key></Contents>", "<Contents></Contents>", "<Contents><Key>a</Key>"]
        {
            assert_eq!(skim(format!("<L><IsTruncated>false</IsTruncated>{entries}").as_bytes()), None);
        }
        assert_eq!(skim(b"<L><Contents><Key>a</Key></Contents></L>"), None);
    }
}
